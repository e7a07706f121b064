"""`loopledger replay`."""

from typing import Annotated

import typer

from ....engine import BadInput, Damaged, Ledger, Replay
from ...wording import count
from ..errors import FAILED, described
from ..loop_loader import LoopLoader
from ..many_runs import ExitStatus, readable_runs
from ..options import DEFAULT_DB, AnyRunId, Db, Json, reading
from ..terminal import emit, say
from ..views import verdict


def command(
    run_id: AnyRunId = None,
    loop: Annotated[
        str | None, typer.Option(metavar="REF", help="The loop's code. Without an id, only its runs are replayed.")
    ] = None,
    start: Annotated[
        int | None, typer.Option("--from", metavar="SEQ", help="Begin at this event, as after a change of code.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Check that today's code does what a run, or every run, recorded.

    Every call is answered from the log, so nothing is spent and nothing is written.
    """
    if start is not None and run_id is None:
        raise BadInput("--from is an event of one run: give that run's id too.")
    outcome, loops, held = ExitStatus(), LoopLoader(), 0
    with reading(db) as ledger:
        if run_id is None:
            ids = [run.id for run in reversed(loops.only_of(loop, readable_runs(ledger, outcome)))]
        else:
            ids = [run_id]
        if not ids and not outcome.status:  # a check of nothing must not pass
            raise BadInput(f"there is no run{f' of {loop}' if loop else ''} to replay.")
        for each in ids:
            with outcome.reporting_errors():
                report = _replay(ledger, loops, each, loop, start)
                held += report.ok
                outcome.worsen(0 if report.ok else FAILED)
                detail = count(report.steps, "step") if report.ok else f"at event {report.seq}: {report.problem}"
                emit(report) if as_json else say(verdict(each, report.ok, detail))
    if run_id is None and not as_json:
        say(f"{held:,} of {count(len(ids), 'run')} replayed as recorded.")
    raise typer.Exit(outcome.status)


def _replay(ledger: Ledger, loops: LoopLoader, run_id: str, named: str | None, start: int | None) -> Replay:
    try:
        run = ledger.get(run_id)
    except Damaged as damage:
        return Replay(run_id, False, 0, damage.seq, problem=f"The record is damaged: {damage.why}.")
    try:
        return ledger.replay(loops.of(ledger, run, named), run_id, start=start)
    except SystemExit as leaving:  # or a phase's `sys.exit(0)` would pass for a check that holds
        raise BadInput(f"the replay of run {run_id!r} was stopped by {described(leaving)}") from None
