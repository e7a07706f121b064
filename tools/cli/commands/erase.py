"""`loopledger erase`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from ....engine import BadInput, Damaged, Ledger, StorageFailed, Tombstone
from ....engine.records import Choice, Records
from ...wording import count, erasure, one_line
from ..options import DEFAULT_DB, Db, Json, known_ids, writing
from ..terminal import emit, note, say
from ..tombstones import tombstone_object
from ..typed_values import tags_of


def command(
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="The runs' ids.", autocompletion=known_ids)
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with all these tags.")] = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only runs whose last event is before this date or time (UTC).")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who erases. By default, your user name.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason, which stays.", show_default=False)] = "",
    forks: Annotated[bool, typer.Option("--forks", help="Also erase the forks of these runs.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="First end the runs that have not finished.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Remove finished runs and every copy of their data, for good. Each leaves a tombstone."""
    tags = tags_of(tag)
    if len(tags) < len(set(tag or ())):
        raise BadInput("a run has one value for each tag, so give each --tag's key once.")
    with writing(db) as ledger:
        records, choice = Records(ledger), Choice(run_ids or None, tags, before, forks, cancel)
        for earlier in filter(None, map(records.tombstone, run_ids or ())):
            note(one_line(f"Run {earlier.id!r} was already {erasure(earlier)}."))
        if not yes:
            if shown := records.to_erase(choice):
                _confirm(ledger, shown)
            choice = Choice([each.id for each in shown], cancel=cancel)  # and no newer match
        known = set(records.erased_ids())
        try:
            erased = ledger.erase(**choice._asdict(), by=by, why=why)
        except StorageFailed:  # if only their bytes are left, the next try will not name the runs
            if gone := [*filter(None, (records.tombstone(id) for id in records.erased_ids() if id not in known))]:
                _report(gone, as_json)
            raise
    _report(erased, as_json)


def _report(erased: Sequence[Tombstone], as_json: bool) -> None:
    for each in erased:
        emit(tombstone_object(each)) if as_json else say(one_line(f"erased  {each.id}"))
    note(f"Erased {_totals(erased)}." if erased else "There was no run to erase.", *_copies(erased))


def _confirm(ledger: Ledger, shown: Sequence[Tombstone]) -> None:
    width = max(cell_len(one_line(each.id)) for each in shown)
    lines = (f"  {set_cell_size(one_line(each.id), width)}  {_about(ledger, each.id)}" for each in shown)
    note(f"This will erase {_totals(shown)}, for good:", *lines, *_copies(shown))
    if not sys.stdin.isatty():
        raise BadInput("nothing was erased. To go ahead, add --yes.")
    print("Erase? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was erased.")


def _about(ledger: Ledger, run_id: str) -> str:
    try:
        run = ledger.get(run_id)
    except Damaged:
        return "damaged"
    parts = [run.loop, run.status, f"began {run.started.astimezone():%Y-%m-%d}", *map("=".join, run.tags.items())]
    parts += [f"child of {run.caller}"] if run.caller else [f"fork of {run.parent.run_id}"] if run.parent else []
    return one_line(" · ".join(parts))


def _totals(runs: Sequence[Tombstone]) -> str:
    events, memories = sum(each.events for each in runs), sum(each.memories for each in runs)
    with_memories = f" and {memories:,} {'memory' if memories == 1 else 'memories'}" * bool(memories)
    return f"{count(len(runs), 'run')}, with {count(events, 'event')}{with_memories}"


def _copies(runs: Sequence[Tombstone]) -> list[str]:
    holders = sorted({id for each in runs for id in each.recalled_by})
    heading = ["These runs stay, and hold copies of memories that they recalled:"] * bool(holders)
    return heading + [f"  {one_line(id)}" for id in holders]
