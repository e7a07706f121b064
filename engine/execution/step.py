"""Runs one phase and works out its step event. The runner writes that event; a replay compares it with the record."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, TypeVar

from pydantic import BaseModel

from ...events.errors import LedgerError
from ...events.models import Embedded, Step, new_step
from ..calls.decisions import unused_money
from ..calls.effect import Effect
from ..calls.embedding import Embedder, joined, text_of
from ..calls.recorder import Recorder
from ..calls.scope import Halt, current_scope
from ..context import Context, Decisions
from ..drivers import Driver
from ..run import Run
from .live_state import LiveState

S = TypeVar("S", bound=BaseModel)
Aside = Callable[..., Awaitable[Any]]  # calls a plain function where it cannot block an event loop


class PhaseCancelled(LedgerError):
    """A `CancelledError` that came out of a phase, though nobody cancelled its run."""


PhaseCancelled.__name__ = "CancelledError"


async def perform(
    io: Driver,
    phase: Callable[..., Any],
    state: LiveState[S],
    run: Run[S],
    recorder: Recorder,
    embedder: Embedder | None,
    aside: Aside | None = None,
) -> Step:
    view, scope, decided = recorder.view, recorder.phase, Decisions()
    context = scope.context = Context(run, recorder, decided, embedder)
    phase = _embedding(phase, embedder, decided) if embedder else phase
    token, returned, error = current_scope.set(scope), None, None
    try:
        returned = await aside(phase, state.value, context) if aside else phase(state.value, context)
        if type(returned) is not dict and isawaitable(returned):
            returned = await io.in_task(scope.run(returned), recorder.runtime.loop_for_plain_code)
    except (KeyboardInterrupt, SystemExit):
        raise  # at once, without waiting for calls in flight
    except BaseException as raised:
        error = raised
    finally:
        current_scope.reset(token)
    scope.close()
    scope.context = None  # which breaks a cycle, and spares the garbage collector
    given_back, unused = None, 0
    if recorder.used:
        await recorder.finish(io)
        recorder.failures.attach_originals()
        given_back = recorder.supplied.given_back
    if scope.stopping:
        raise scope.stopping
    if isinstance(error, asyncio.CancelledError) and not isinstance(error, Halt):
        raise PhaseCancelled(
            "the phase was cancelled from within, as when it awaits a task that it has cancelled"
        ) from error
    if error:
        raise error
    if view.open_step.calls:
        unused = unused_money(view.open_step, recorder.asked if recorder.used else ())
    if recorder.used or scope.order:
        scope.release()
    table = view.definition.phases
    first = next(iter(table))
    following = view.phase if view.ending else first if decided.finish else decided.next or table[view.phase][0]
    return new_step(
        next=following,
        closes=following == first,
        finish=decided.finish,
        changes=state.advance(returned, view.fields, given_back) or None,
        observations=decided.observations or None,
        calls=recorder.calls,
        unused=unused,
        memories=decided.memories or None,
        bank=view.bank if decided.memories else None,
        embedded=decided.embedded,
    )


def _embedding(phase: Callable[..., Any], embedder: Embedder, decided: Decisions) -> Callable[..., Any]:
    """The phase, followed by the calls that embed all that it remembered."""

    def calls(ctx: Context[Any]) -> list[tuple[Effect[..., Embedded], list[str]]]:
        """None that the run cannot pay for: that would end it without this step, and all that the step paid for."""
        due = embedder.calls([text_of(memory) for memory in decided.memories])
        is_limited = due and embedder.has_price
        return [] if is_limited and not embedder.fits([batch for _, batch in due], ctx.remaining) else due

    async def awaited(returning: Awaitable[Any], ctx: Context[Any]) -> Any:
        returned = await returning
        if batches := [await ctx.acall(*call) for call in calls(ctx)]:
            decided.embedded = joined(batches)
        return returned

    def plain(state: Any, ctx: Context[Any]) -> Any:
        if isawaitable(returned := phase(state, ctx)):
            return awaited(returned, ctx)
        if batches := [ctx.call(*call) for call in calls(ctx)]:
            decided.embedded = joined(batches)
        return returned

    return plain
