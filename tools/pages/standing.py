"""For the top of a run's page: the answers that it has had, the call that it failed on, and the text that is coming."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...engine import Run
from ...engine.records import Records, Unfinished, models, outer_key, view_of
from ...projections import LoopState
from .iterations import Call, Iteration

_RECENT = 50  # events


class Answer(NamedTuple):
    event: models.Answered
    question: str


def recent_answers(records: Records, runs: Sequence[Run]) -> Iterator[Answer]:
    """Those that the step in progress has been given, in each run that is not finished."""
    for run in runs:
        answers: list[Answer] = []
        asked: dict[str, str] = {}
        is_open = run.status != "finished" and (view_of(run).open_step.resolved or view_of(run).open_step.calls)
        for event in records.stored_events(run.id, run.seq, max(0, run.seq - _RECENT)) if is_open else ():
            if isinstance(event, models.Asked):
                asked[event.question] = event.text
            elif isinstance(event, models.Answered):
                answers.append(Answer(event, asked.get(event.question, "")))
            elif isinstance(event, models.Step):
                answers = []
        yield from answers[-3:]


def failed_call(last: Iteration) -> Call | None:
    """The one whose failure the phase let through, or else the last to fail in its step; or the cause inside that."""
    if not last.steps:
        return None
    step = last.steps[-1]
    failure = next((event for event, *_ in step.moments[::-1] if isinstance(event, models.Failed)), None)
    failed = [call for call in step.calls.values() if call.attempts[-1].went_wrong]
    call = next(
        (call for call in failed if failure and call.first.key in failure.escaped), failed[-1] if failed else None
    )
    while call and (inner := [each for each in failed if outer_key(each.first.within) == call.first.key]):
        call = inner[-1]
    return call


def streaming(view: LoopState, outputs: Sequence[Unfinished]) -> list[Unfinished]:
    """What the calls in flight have emitted so far. Nothing is on record yet of one that is free."""
    calls = view.open_step.calls
    latest = {output.call: output for output in outputs if output.step == view.steps}
    return [output for key, output in latest.items() if key not in calls or calls[key].status == "open"][-3:]
