"""Runs one phase and works out its step event. The runner writes that event; a replay compares it with the record."""

from inspect import isawaitable
from typing import Any, TypeVar

from pydantic import BaseModel

from .context import Context
from .door import Door
from .loop import Loop
from .run import Run
from .state import LiveState

S = TypeVar("S", bound=BaseModel)


def perform(loop: Loop[S], state: LiveState[S], run: Run[S], door: Door, deps: Any) -> dict[str, Any]:
    view = door.view
    context = Context(run, door, deps)
    try:
        returned = loop.phases[view.phase](state.value, context)
        if type(returned) is not dict and isawaitable(returned):
            returned = door.awaiter.wait(returned)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise  # at once, without waiting for calls in flight
        door.close()
        if door.leaving is None or door.leaving is error:
            raise
        returned = None
    calls = door.close() if door.used else 0
    if door.leaving:
        raise door.leaving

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
    if door.readings:
        fields["readings"] = door.readings
    if "memories" in fields:
        fields["bank"] = view.bank
    if calls or door.readings:
        door.reset()
    return fields
