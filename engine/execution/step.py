"""Runs one phase and works out its step event. The runner writes that event; a replay compares it with the record."""

from inspect import isawaitable
from typing import Any, TypeVar

from pydantic import BaseModel

from ..calls.recorder import CallRecorder
from ..context import Context
from ..loop import Loop
from ..run import Run
from .live_state import LiveState

S = TypeVar("S", bound=BaseModel)


def perform(loop: Loop[S], state: LiveState[S], run: Run[S], recorder: CallRecorder, deps: Any) -> dict[str, Any]:
    view = recorder.view
    context = Context(run, recorder, deps)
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

    fields: dict[str, Any] = context._made  # pyright: ignore[reportPrivateUsage]
    table = view.definition.phases
    first = next(iter(table))
    if "finish" in fields:
        fields["next"] = first
    if fields.setdefault("next", table[view.phase][0]) == first:
        fields["closes"] = True
    if changes := state.advance(returned, view.state):
        fields["changes"] = changes
    if calls:
        fields["calls"] = calls
    if recorder.readings:
        fields["readings"] = recorder.readings
    if "memories" in fields:
        fields["bank"] = view.bank
    if calls or recorder.readings:
        recorder.reset()
    return fields
