"""`loopledger fork`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, cast

import typer

from ....engine import BadInput, Ledger, Spend
from ....engine.records import Records, decode, models
from ...wording import arguments_text, count, money, one_line
from ..hints import next_step
from ..json_objects import run_object, spend_object
from ..limits import Limits
from ..options import DEFAULT_DB, At, Db, Json, RunId, writing
from ..terminal import emit, note, say
from ..typed_values import assignment, tags_of, value_of


def command(
    limits: Limits,
    run_id: RunId,
    new_id: Annotated[str, typer.Option("--id", metavar="NEW", help="The fork's id.")],
    at: At = None,
    before: Annotated[
        str | None, typer.Option(metavar="PHASE", help="Part before this phase's last turn, and run it again.")
    ] = None,
    iteration: Annotated[int | None, typer.Option(metavar="N", help="With --before: its turn in this one.")] = None,
    redo: Annotated[
        list[str] | None, typer.Option(metavar="NAME|SEQ|failed", help="Make these calls again. Repeatable.")
    ] = None,
    results: Annotated[
        list[str] | None,
        typer.Option("--result", metavar="SEQ=JSON", help="Replace a call's result; also SEQ=@FILE. Repeatable."),
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="PATH=JSON", help="Change a field or a part of one; also PATH=@FILE. Repeatable."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Add or change a tag.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Make a paused run that shares another's past.

    It may have other limits, state fields or a seed. This is how a finished run goes on. With --before, --redo or
    --result it runs a part again, and is served every other call from the record, at no cost.
    """
    for seq, times in Counter(pair.partition("=")[0] for pair in results or ()).most_common(1):
        if times > 1:
            raise BadInput(f"--result names {seq!r:.40} {times} times, and a call can be given only one result.")
    with writing(db) as ledger:
        parent = ledger.get(run_id, at)
        run = ledger.fork(
            run_id,
            new_id,
            at=at,
            stop=limits.rules(parent.stop, parent.pareto.directions),
            state=dict(assignment(pair, parent.state) for pair in fields or ()),
            seed=seed,
            tags=tags_of(tag),
            before=before,
            iteration=iteration,
            redo=[int(each) if each.isdecimal() else each for each in redo] if redo else None,
            results=dict(_result(ledger, run_id, pair) for pair in results or ()),
        )
        rerun = _rerun(ledger, new_id, run.seq)
        if as_json:
            again = rerun and {"calls": rerun.calls} | spend_object(Spend.exactly(rerun.nanos, rerun.tokens))
            emit(run_object(run) | {"redo": again})
        else:
            place = f"Run {run.id!r} is a fork of {run_id!r} at event {run.seq - 1}"
            say(f"{place}, before {run.phase!r} in iteration {run.iterations + 1}." if rerun else f"{place}.")
            say(*(_outlook(ledger, rerun) if rerun else ()), *next_step(ledger, run, db))
        ending = Records(ledger).end_due(run)
    if ending:
        note(f"Without higher limits it will end at once as {ending.reason}. {ending.explanation}")
    if rerun and parent.reason in (rule.reason for rule in parent.stop if rule.kind in ("budget", "timeout")):
        note(
            f"Run {run_id!r} ended as {parent.reason}. Served calls use none of that limit, so the fork goes further. "
            f"To have it stop at the same place, fork with --max-iterations {max(parent.iterations, 1)}."
        )
    if fields and not rerun and at is None and parent.reason:
        note("To run a phase again with this change, and pay only for what is new, fork with --before PHASE.")


def _rerun(ledger: Ledger, run_id: str, seq: int) -> models.Rerun | None:
    event = next(ledger.events(run_id, seq - 1))
    return event.rerun if isinstance(event, models.Forked) else None


def _outlook(ledger: Ledger, rerun: models.Rerun) -> Iterator[str]:
    again, cost = count(rerun.calls, "call"), money(Spend.exactly(rerun.nanos, rerun.tokens))
    if rerun.calls:
        yield f"It will redo {again}, which cost {cost} the first time."
    for seq, _ in rerun.results:
        yield one_line(f"It replaces the result of {_call_at(ledger, rerun.source.run_id, seq)}, at event {seq}.")
    others = "Other calls" if rerun.calls or rerun.results else "Calls"
    yield f"{others} that are the same as before get their recorded results, at no cost. Only new ones are paid for."


def _call_at(ledger: Ledger, run_id: str, seq: int) -> str:
    """With its arguments, so that a seq from another run shows as the mistake that it is."""
    event = cast(models.CallEvent, next(ledger.events(run_id, seq - 1)))
    first = Records(ledger).view(run_id, seq).open_step.calls[event.key].first
    arguments = cast(models.CallEvent, next(ledger.events(run_id, first - 1))).arguments
    return f"{event.name}({arguments_text(arguments, 200)})"


def _result(ledger: Ledger, run_id: str, pair: str) -> tuple[int, Any]:
    seq, equals, typed = pair.partition("=")
    if not (equals and seq.isdecimal() and len(seq) < 19):
        raise BadInput(f"--result takes SEQ=JSON or SEQ=@FILE, with a seq that `calls` shows, not {pair!r:.80}.")
    old = None
    with suppress(StopIteration):
        old = decode(getattr(next(ledger.events(run_id, max(0, int(seq) - 1))), "result", None))
    return int(seq), value_of(typed, old, f"--result {seq}")
