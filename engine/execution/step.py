"""Runs one phase and works out its step event. The runner writes that event; a replay compares it with the record."""

from inspect import isawaitable
from typing import Any, TypeVar

from pydantic import BaseModel

from ...events.models import Step
from ..calls.recorder import CallRecorder
from ..context import Context, Decisions
from ..loop import Loop
from ..run import Run
from .live_state import LiveState

S = TypeVar("S", bound=BaseModel)


def perform(loop: Loop[S], state: LiveState[S], run: Run[S], recorder: CallRecorder, deps: Any) -> Step:
    view = recorder.view
    decided = Decisions()
    context = Context(run, recorder, decided, deps)
    try:
        returned = loop.phases[view.phase](state.value, context)
        if type(returned) is not dict and isawaitable(returned):
            returned = recorder.awaiter.wait(returned)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise  # at once, without waiting for calls in flight
        recorder.close()
        if recorder.halting is None or recorder.halting is error:
            raise
        returned = None
    calls = recorder.close() if recorder.used else 0
    if recorder.halting:
        raise recorder.halting

    table = view.definition.phases
    first = next(iter(table))
    following = first if decided.finish else decided.next or table[view.phase][0]
    step = Step(
        next=following,
        closes=following == first,
        finish=decided.finish,
        changes=state.advance(returned, view.state, recorder.supplied.given_back) or None,
        observations=decided.observations or None,
        calls=calls,
        readings=recorder.readings or None,
        memories=decided.memories or None,
        bank=view.bank if decided.memories else None,
    )
    if calls or recorder.readings:
        recorder.reset()
    return step
