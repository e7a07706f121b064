"""The life of a run in one process: taking it up, having it stepped and letting it go."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ...events.errors import BadInput, LedgerError, RunHeld
from ...events.lifecycle import WAITS
from ...events.models import Event, Paused, Queued, new_resumed
from ...events.values.masking import Secrets
from ...projections import LoopState
from ...projections.endings import CANCEL
from ..calls.live_recorder import LiveRecorder
from ..calls.live_runtime import LiveRuntime
from ..calls.scope import Branch
from ..calls.supplied import learn_live_secrets
from ..drivers import BLOCKING, Awaiting, Driver
from ..journal import Journal, check_not_cut, holding, take_hold
from ..loop import Loop, check_is_loop
from ..run import Run
from ..store import RunStore
from ..threads import wake
from .children import Children
from .control import honour_request
from .definition import check_loop, definition_of, typed_reader
from .finished import check_same_terms
from .readiness import can_move
from .revision import revision
from .source import check_not_loading
from .start import Start, check_count, check_same_start, first_event
from .stepping import OnStep, Stepper

S = TypeVar("S", bound=BaseModel)
_POLLS = 0.01, 0.25  # seconds between looks at a run that is waited for: at first, and at most


class Runner(Generic[S]):
    recorder_class = LiveRecorder

    def __init__(
        self,
        store: RunStore,
        loop: Loop[S],
        run_id: str,
        deps: Any,
        *,
        awaiting: bool,
        caller: "Runner[Any] | None" = None,
    ) -> None:
        check_not_loading()
        check_is_loop(loop)
        self.deps = deps
        self.io: Driver = Awaiting(store.threads, self.interrupt) if awaiting else BLOCKING
        self._store, self._log, self._loop, self._id, self._caller = store, store.log, loop, run_id, caller
        self._home: asyncio.AbstractEventLoop | None = (
            asyncio.get_running_loop() if awaiting else caller and caller._home
        )
        self._secrets: Secrets = caller._secrets if caller else Secrets()
        self._journal: Journal | None = None
        self._stepper: Stepper[S] | None = None
        self._last_step: int | None = None
        self._stopping: type[Paused | Queued] | None = None
        self._interrupted: Future[None] | None = None

    def let_go(self) -> None:
        """Leave the run ready for another runner, once its calls in flight have finished. Safe from any thread."""
        self._stopping = self._stopping or Queued

    def interrupt(self) -> None:
        """Pause as soon as can be, cancelling whatever is awaited. Safe from any thread."""
        self._stopping = self._stopping or Paused
        wake(self._interruption())
        if self._stepper:
            self._stepper.interrupt()

    def _interruption(self) -> Future[None]:
        self._interrupted = self._interrupted or Future()
        return self._interrupted

    async def run(
        self,
        start: Start,
        steps: int | None = None,
        on_step: OnStep | None = None,
        *,
        wait: bool = False,
        gate: Callable[[Journal], Awaitable[bool]] | None = None,
    ) -> Run[S]:
        """`gate` is asked, once the run is held, whether to go on with it."""
        check_count("steps", steps)
        view = await self._take_turn(start, steps, on_step, gate)
        while wait and view.status in WAITS and not self._stopping:
            view = await self._wait(view, on_step)
        if self._interrupted and self._interrupted.done():
            raise asyncio.CancelledError
        return Run(view, self._store, typed_reader(self._loop, view))

    async def _wait(self, view: LoopState, on_step: OnStep | None) -> LoopState:
        """Until it has had another turn here, or has come to rest under another runner."""
        delay = _POLLS[0]
        while not self._stopping:
            await self.io.pause(self._interruption(), delay)
            delay = min(delay * 1.5, _POLLS[1])
            view, is_free = await self.io.offload(self._look_at, view)
            if view.status in ("finished", "failed", "paused"):
                break
            with suppress(RunHeld):
                if is_free and not self._stopping:
                    return await self._take_turn(Start(), None, on_step, self._is_not_at_rest)
        return view

    def _look_at(self, view: LoopState) -> tuple[LoopState, bool]:
        last = self._log.events.last(self._id)
        view = view if last and last.seq == view.seq else self._store.load(self._id)
        return view, can_move(self._store, view) and not self._log.holds.held(self._id)

    async def _is_not_at_rest(self, journal: Journal) -> bool:
        return journal.view.status not in ("finished", "failed", "paused")

    async def _take_turn(
        self, start: Start, steps: int | None, on_step: OnStep | None, gate: Callable[[Journal], Awaitable[bool]] | None
    ) -> LoopState:
        io = self.io
        await io.offload(take_hold, self._log, self._id)
        self._journal = self._stepper = None
        try:
            if gate:
                self._journal = await io.offload(self._store.journal, self._id)
            if not (gate and self._journal) or await gate(self._journal):
                journal, state = await io.offload(self._take_up, start, steps != 0)
                await io.commit(journal)
                if state is not None:
                    self._last_step = self._last_step if steps is None else journal.view.steps + steps
                    await self._drive(journal, state, on_step)
        finally:
            await io.offload(self._leave)
        assert self._journal
        return self._journal.view

    def _take_up(self, start: Start, going: bool) -> tuple[Journal, S | None]:
        """Begin the run or resume it. There is a state if there is anything to do."""
        store = self._store
        if not (self._journal or store.exists(self._id)):
            check_not_cut(self._log, self._id, 0)
            started, state = first_event(self._log, self._id, self._loop, start, self._secrets)
            journal = Journal(self._log, self._id, LoopState())
            journal.add(started)
            if not going:
                journal.add(Queued() if start.queued else Paused())
            self._journal = journal
            return journal, state if going else None
        self._journal = journal = self._journal or store.journal(self._id)
        view = journal.view
        if not start.caller:
            check_same_start(store, view, self._loop, start)
            if view.status == "finished":
                check_same_terms(store, view, definition_of(self._loop), start.stop)
        elif view.caller != start.caller:
            raise BadInput(f"a child needs the id {self._id!r}, which another run has.")
        check_loop(view, self._loop)
        if view.status == "finished" or not going:
            return journal, None
        revised, state = revision(self._log, view, self._loop, start.stop, self._secrets)
        if not (revised or can_move(store, view)):
            return journal, None
        if self._log.holds.requested(self._id) == "pause":  # left for a runner that is gone
            self._log.holds.request(self._id, None)
        if view.had_secrets:
            learn_live_secrets(self._secrets)
        if revised:
            journal.add(revised)
        journal.add(new_resumed())
        return journal, state

    async def _drive(self, journal: Journal, state: S, on_step: OnStep | None) -> None:
        runtime = LiveRuntime(
            journal, self._store, self._secrets, self.deps, self._home, self._requested, self._is_left_alone
        )
        children = Children(self._store, journal.view, self._run_child, self._requested)
        self._stepper = stepper = Stepper(self.io, self._loop, state, runtime, children, self.recorder_class)
        try:
            await stepper.drive(self._last_step, on_step)
        except (KeyboardInterrupt, asyncio.CancelledError):
            stepper.close()
            await self.io.offload(self._pause_after_interruption, journal)
            raise
        except Exception:
            if not journal.failure and journal.view.status == "running":  # `on_step` or `dream` raised, not a phase
                journal.add(Paused())
            raise
        finally:
            stepper.close()

    async def _run_child(self, loop: Loop[Any], run_id: str, start: Start, branch: Branch) -> None:
        child = Runner(self._store, loop, run_id, self.deps, awaiting=branch.io is not BLOCKING, caller=self)
        child.recorder_class = self.recorder_class
        await child.run(start)

    def _is_left_alone(self) -> bool:
        """True if it is plain at once that neither this runner nor a caller's has been told to stop."""
        if self._stopping or not (caller := self._caller):
            return not self._stopping
        return caller._is_left_alone() and self._log.holds.is_undisturbed(caller._id, files=False)

    def _requested(self) -> Event | None:
        """The halt that someone has asked for, if any. Whatever stops a caller stops its child."""
        request = self._log.holds.requested(self._id)
        if request or self._stopping:
            return (
                CANCEL.event() if request == "cancel" else Paused() if request else self._stopping and self._stopping()
            )
        caller = self._caller
        event = caller._requested() if caller and caller._journal and not caller._journal.view.ending else None
        return event and (Queued() if isinstance(event, Queued) else Paused())

    def _pause_after_interruption(self, journal: Journal) -> None:
        """It may have struck in the middle of a write, so only the log knows what happened."""
        with suppress(LedgerError):
            journal.close()
        self._journal = self._store.journal(self._id)
        if self._journal.view.status == "running":
            self._journal.write(Paused())

    def _leave(self) -> None:
        journal = self._journal
        try:
            if journal:
                journal.close()
        finally:
            self._log.holds.release(self._id)
        if journal:
            with suppress(LedgerError):
                self._tell_others(journal.view)

    def _tell_others(self, view: LoopState) -> None:
        """A request made while this runner was on its way out found the run held, and nobody else will see it."""
        request = view.status != "finished" and self._log.holds.requested(self._id)
        if request == "cancel" or (request and view.status in ("ready", *WAITS)):
            with holding(self._log, self._id):
                self._journal = self._store.journal(self._id)
                honour_request(self._store, self._journal)
        if view.caller and not self._caller:
            self._log.schedule.nudge(view.caller[0])
