"""`loopledger list`."""

from typing import Annotated, get_args

import typer

from ....engine import BadInput, Run
from ....engine.records import Records, dollars, lifecycle, view_of
from ...wording import figure, loop_text
from ..errors import print_error
from ..json_objects import run_object
from ..many_runs import ExitStatus, readable_runs
from ..options import DEFAULT_DB, Db, Json, reading
from ..terminal import emit, note, say, table
from ..tombstones import tombstone_object, tombstone_table
from ..typed_values import tags_of
from ..views import end_of

_ROWS = 50
_STATUSES = ", ".join(get_args(lifecycle.Status))


def command(
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help=f"One of {_STATUSES}.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with all these tags.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=2**62, help=f"The newest N. The table has {_ROWS} by default.")
    ] = None,
    erased: Annotated[bool, typer.Option("--erased", help="List the erased runs instead.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the runs, newest first.

    Spent is what each run's own calls cost. A run that cannot be read is named, and the exit status is then 1.
    """
    outcome, capped = ExitStatus(), limit is None and not as_json
    if erased:
        if status or tag:
            raise BadInput("an erased run has neither a status nor tags, so --erased goes with neither.")
        _list_erased(db, limit, as_json, outcome)
        raise typer.Exit(outcome.status)
    with reading(db) as ledger:
        runs = readable_runs(ledger, outcome, status, tags_of(tag), _ROWS + 1 if capped else limit)
        if as_json:
            for run in runs:
                emit(run_object(run))
        elif runs:
            rows = [_row(run) for run in (runs[:_ROWS] if capped else runs)]
            headings = [name for name in rows[0] if any(row[name] for row in rows)]
            say(table(headings, ([row[name] for name in headings] for row in rows), right=headings[3:-1]))
        else:
            note("No run matches." if status or tag else "There are no runs.")
    if capped and len(runs) > _ROWS:
        note(f"These are the newest {_ROWS}. --limit N shows more, and --json all.")
    raise typer.Exit(outcome.status)


def _list_erased(db: str, limit: int | None, as_json: bool, outcome: ExitStatus) -> None:
    with reading(db) as ledger:
        found = [*Records(ledger).tombstones(lambda error: outcome.worsen(print_error(error)))][::-1][:limit]
    if as_json:
        for each in found:
            emit(tombstone_object(each))
    else:
        say(tombstone_table(found)) if found else note("No run has been erased.")


def _row(run: Run) -> dict[str, object]:
    """Spent is what the run's own calls cost, so that the column adds up to what was paid."""
    spending, children = view_of(run).spending, run.spent - run.inherited - run.paid
    return {
        "Id": run.id,
        "Loop": loop_text(run.loop, run.version),
        "Status": end_of(run),
        "Iterations": f"{run.iterations:,}",
        "Best": figure(run.best.score) if run.best else "-",
        "Spent": dollars(run.paid.nanos) + " + unknown" * (spending.unknown > spending.unknown_elsewhere),
        "Inherited": f"({dollars(run.inherited.nanos)})" if run.inherited.nanos else "",
        "By children": f"({dollars(children.nanos)})" if children.nanos else "",
        "Began": f"{run.started.astimezone():%b %d %H:%M}",
    }
