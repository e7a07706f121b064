"""`loopledger resume`."""

from contextlib import suppress
from typing import Annotated

import typer

from ....engine import BadInput, Ledger, Run, RunHeld
from ....engine.records import Records
from ..confirmation import confirm
from ..job_runner import JobRunner, RunRequest, Wait
from ..limits import Limits
from ..loop_loader import LoopLoader, is_local
from ..many_runs import readable_runs
from ..options import DEFAULT_DB, AnyRunId, Db, Json, writing
from ..shipped import SHIPPED
from ..terminal import note


def command(
    limits: Limits,
    run_id: AnyRunId = None,
    everything: Annotated[bool, typer.Option("--all", help="Take up every run whose process died.")] = False,
    loop: Annotated[
        str | None, typer.Option(metavar="REF", help="The loop's code, in place of the recorded reference.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Trust the commands in a run that began elsewhere.")] = False,
    wait: Wait = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Go on with a run that was paused, failed or died.

    --all takes each interrupted run, oldest first, or with --loop only that loop's. It leaves paused runs, including
    any that a SIGTERM paused.
    """
    if everything == (run_id is not None):
        raise BadInput("give either a run's id or --all.")
    loops = LoopLoader()
    with writing(db) as ledger:
        runner = JobRunner(ledger, db, as_json, limits, wait)

        def take(run: Run) -> None:
            found = loops.of(ledger, run, loop)
            ledger.get(run.id, loop=found)  # refuses another loop
            stop = limits.rules([*run.stop, *found.stop], found.objectives)
            if (loop or run.source) in SHIPPED:
                confirm(ledger, run, yes=yes)
            unasked = is_local(found.source) and not Records(ledger).imported(run)
            runner.take(RunRequest(run.id, found, {"stop": stop}, reference=None if unasked else loop))

        def take_if_free(listed: Run) -> None:
            with runner.outcome.reporting_errors(), suppress(RunHeld):  # another host may be at the same work
                if (run := ledger.get(listed.id)).status == "interrupted":
                    take(run)

        if run_id is None:
            runs = _without_imported_ancestors(
                ledger,
                loops.only_of(
                    loop, [run for run in readable_runs(ledger, runner.outcome, "interrupted") if not run.caller]
                ),
            )
            runner.take_all(runs[::-1], take_if_free) if runs else note("No run is interrupted.")
        elif (run := ledger.get(run_id)).status == "finished":  # which needs none of its code
            with runner.offering_a_fork(run.id):
                Records(ledger).check_same_limits(run, limits.rules(run.stop, run.pareto.directions))
                runner.report(run)
        else:
            take(run)
    raise typer.Exit(runner.outcome.status)


def _without_imported_ancestors(ledger: Ledger, runs: list[Run]) -> list[Run]:
    """An imported fork brings its ancestors as far as the fork point. They look interrupted, but went on elsewhere."""
    records = Records(ledger)
    foreign = {(run.id, run.seq) for run in runs if not records.began_here(run)}
    ancestors = foreign.intersection(records.fork_points() if foreign else ())
    note(*(f"Run {run_id!r} is left: it is here only as the past of a fork." for run_id, _ in sorted(ancestors)))
    return [run for run in runs if (run.id, run.seq) not in ancestors]
