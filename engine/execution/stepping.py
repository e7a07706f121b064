"""Takes the steps of a run that is held and running, until it halts."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from inspect import iscoroutine, iscoroutinefunction
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused
from ...events.models import Closing, Event, Failed, Finished, Paused, Queued, Resumed, Revised
from ...events.values.tree import identical
from ...projections.endings import due, unaffordable
from ...projections.spend import Spend
from ..calls.admission import CHILD, Admission
from ..calls.embedding import Embedder
from ..calls.failure import failure_of
from ..calls.live_recorder import LiveRecorder
from ..calls.live_runtime import LiveRuntime
from ..calls.questions import about_doubt
from ..calls.reruns import Offer, offer_to
from ..calls.scope import Halt
from ..drivers import BLOCKING, Driver
from ..loop import Loop, function_of
from ..run import Run, frozen
from ..threads import on_loop
from . import control
from .children import Children
from .definition import codec_of, typed_reader
from .lessons import with_lessons
from .live_state import LiveState
from .readiness import can_move, halt_for
from .step import perform

S = TypeVar("S", bound=BaseModel)
OnStep = Callable[[Run[Any]], object]


class Stepper(Generic[S]):
    def __init__(
        self, io: Driver, loop: Loop[S], state: S, runtime: LiveRuntime, children: Children, kind: type[LiveRecorder]
    ) -> None:
        self._io, self._loop, self._runtime, self._children, self._recorder_class = io, loop, runtime, children, kind
        self._journal, self._view, self._store = runtime.journal, runtime.view, runtime.store
        self._state = LiveState(codec_of(loop), state, runtime.secrets)
        self._run = Run(self._view, self._store, typed_reader(loop, self._view))
        self._admission = Admission(runtime)
        self._recorder = kind(runtime, self._admission, children)
        self._embedder = Embedder(loop.embed) if loop.embed and kind.embeds else None
        self._thread: ThreadPoolExecutor | None = None
        self._is_aside = False

    def interrupt(self) -> None:
        """Cancel whatever is awaited. A plain phase that has made no call may as well finish. Safe from any thread."""
        if self._recorder.used or not self._is_aside:
            self._recorder.interrupt()

    def close(self) -> None:
        self._recorder.interrupt()
        if self._thread:
            self._thread.shutdown(wait=False)

    async def drive(self, last_step: int | None, on_step: OnStep | None) -> None:
        step = self._view.open_step
        if self._view.rerun_at:
            self._runtime.offer = await self._io.offload(offer_to, self._store, self._view)
        if (step.waits or step.calls) and (waiting := await self._io.offload(self._take_up_step)):
            await self._write(waiting)
            return
        while await self._act_on(await self._take_steps(last_step, on_step)):
            self._read_state()
            self._runtime.matcher.note_earlier_calls()

    def _read_state(self) -> None:
        codec = codec_of(self._loop)
        self._state = LiveState(codec, codec.read(self._view.state), self._runtime.secrets)

    def _set_as_before(self, offer: Offer) -> None:
        """What a fork had set before this step, in the record that is being run again, is set here too."""
        view = self._view
        wanted = offer.changes.get((view.steps, view.phase), {}).items()
        if changes := {
            name: tree for name, tree in wanted if name in view.state and not identical(tree, view.state[name])
        }:
            self._runtime.add(Revised(overrides=view.overrides, changes=changes))
            self._read_state()

    def _take_up_step(self) -> Event | None:
        """Record what has arrived. A call in doubt is asked about first, even if the code no longer makes it."""
        step = self._view.open_step
        self._runtime.collect()
        doubts = [key for key, call in step.calls.items() if call.in_doubt and not step.was_dropped(key)]
        for key in doubts:
            if not any(wait.call == key for wait in step.waits.values()):
                self._runtime.add(about_doubt(self._store, self._view, key))
        return halt_for(self._view, step.waits, []) if doubts else None

    async def _take_steps(self, last_step: int | None, on_step: OnStep | None) -> Event | None:
        """Gives the event with which to halt, or None where the phase has to wait."""
        io, view, runtime = self._io, self._view, self._runtime
        while not (ending := due(view)):
            if not view.ending:
                if not runtime.is_undisturbed(files=False) and (asked := await runtime.request(io, files=False)):
                    return asked
                if last_step is not None and view.steps >= last_step:
                    return Paused()
            if runtime.offer:
                self._set_as_before(runtime.offer)
            self._recorder = recorder = self._recorder_class(runtime, self._admission, self._children)
            phase = function_of(self._loop, view.phase)
            aside = None if io is BLOCKING or iscoroutinefunction(phase) else self._aside
            try:
                step = await perform(io, phase, self._state, self._run, recorder, self._embedder, aside)
                if view.open_step.children or view.open_step.resolved:
                    await self._leave_step()
                runtime.add(step)
            except Halt as halt:
                return halt.event
            except Exception as error:
                if not self._journal.failure:
                    await self._fail(error)
                raise
            self._journal.commit() if io is BLOCKING else await io.commit(self._journal)
            if on_step:
                await self._tell(on_step)
        return ending.event()

    async def _aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Always the same thread, since what a plain phase keeps between steps may be bound to one."""
        self._thread, self._is_aside = self._thread or ThreadPoolExecutor(1, "loopledger-phase"), True
        try:
            return await self._io.result(self._thread.submit(contextvars.copy_context().run, function, *args))
        finally:
            self._is_aside = False

    async def _tell(self, on_step: OnStep) -> None:
        run, io = frozen(self._run), self._io
        told = on_step(run) if io is BLOCKING or iscoroutinefunction(on_step) else await self._aside(on_step, run)
        if told is not None and iscoroutine(told):
            await (io.result(on_loop(self._runtime.loop_for_plain_code(), told)) if io is BLOCKING else told)

    async def _leave_step(self) -> None:
        """A message that no branch got is kept for the next, and children that nobody awaits any longer are ended."""
        step, recorder = self._view.open_step, self._recorder
        for wait, resolution in list(step.resolved.items()):
            if resolution.topic is not None and ".in-" not in wait and not (recorder.used and wait in recorder.asked):
                self._runtime.note("", ("drop", wait, 0))
        if step.children:
            await self._io.offload(control.end_children, self._store, self._journal, self._runtime.add)

    async def _fail(self, error: Exception) -> None:
        view, recorder = self._view, self._recorder
        place = f"phase {view.phase!r} of run {view.id!r}, iteration {view.iterations + 1}"
        if isinstance(error, ValueRefused):
            error.why += f" (in {place})"
        elif type(error) is BadInput:
            error.args = (f"{place}: {error}",)
        escaped, timed_out = recorder.failures.escaped(error) if recorder.used else ([], False)
        self._runtime.forget_notes()
        await self._write(Failed(error=failure_of(error, self._runtime.secrets), escaped=escaped, timed_out=timed_out))
        if not isinstance(error, BadInput):
            error.add_note(f"In {place}. The run is kept: mend the cause and resume it.")

    async def _act_on(self, event: Event | None) -> bool:
        """Write the halt, unless the run can or must go on after all, which it then says."""
        view, io = self._view, self._io
        event = event or await io.offload(self._waiting)
        if (
            isinstance(event, Finished)
            and event.cause == "call"
            and not (view.closed or unaffordable(view, _reserve(event)))
        ):
            event = None  # a call that was in flight has cost less than it reserved
        if event is None:
            self._runtime.add(Queued())
            await self._write(Resumed())
            await io.offload(self._runtime.collect)
            return True
        if isinstance(event, Finished):
            return await self._end(event)
        if isinstance(event, Paused) and view.open_step.children:
            await io.offload(control.pause_children, self._store, view)
        await self._write(event)
        return False

    def _waiting(self) -> Event | None:
        """None if something that the phase waits for has come by now."""
        view, scope, step = self._view, self._recorder.phase, self._view.open_step
        self._runtime.collect()
        keys = {wait.removeprefix(CHILD) for wait in scope.waiting_on if wait.startswith(CHILD)}
        waits = {wait for wait in scope.waiting_on if not wait.startswith(CHILD)}
        for key in keys.intersection(view.spending.children) - self._recorder.asked:  # it only holds a reserve
            control.release_child(self._store, view, key, self._runtime.add)
        if not waits.issubset(step.waits) or not keys.issubset(view.spending.children):
            return None
        children = [self._store.load(step.children[key].id) for key in sorted(keys)]
        if any(can_move(self._store, child) for child in children):
            return None
        if scope.order and not scope.order.has_followed_record:  # it has halted before reaching its other waits
            waits.update(step.waits)
        return halt_for(view, waits, children)

    async def _end(self, finished: Finished) -> bool:
        view, io = self._view, self._io
        if view.open_step.children and finished.cause != "call":
            await io.offload(control.end_children, self._store, self._journal, self._runtime.add)
        elif view.open_step.children:  # they hold no reserve, and what they give back must not make the call fit
            await io.offload(control.cancel_children, self._store, view)
        if view.ending and finished.cause != "cancel":
            reason, cause, why, nanos, tokens = view.ending
            why += "" if view.closed else f" Its closing phase was cut short. {finished.explanation}"
            finished = Finished(reason=reason, cause=cause, explanation=why, nanos=nanos, tokens=tokens)
        elif view.definition.closing and not view.ending and finished.cause != "cancel":
            await self._write(Closing.model_validate(finished.stored()))
            return True
        if self._loop.dream:
            finished = await io.offload(
                with_lessons, self._store, view, self._loop.dream, self._runtime.secrets, finished, self._embedder
            )
        await self._write(finished)
        return False

    async def _write(self, event: Event) -> None:
        self._runtime.add(event)
        await self._io.commit(self._journal)


def _reserve(finished: Finished) -> Spend:
    return Spend.exactly(finished.nanos, finished.tokens)
