"""Runs every ready run of some loops. Any number of workers can share a ledger: a run's hold decides who has it."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager, suppress
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from ...events.errors import BadInput, LedgerError, RunErased, RunHeld, StorageFailed
from ...events.lifecycle import WAITS
from ...events.models import Failed
from ...events.values.masking import Secrets
from ...projections import LoopState
from ..calls.failure import failure_of
from ..calls.waits import now
from ..drivers import BLOCKING, Awaiting, Driver, run_blocking
from ..journal import Journal, holding
from ..loop import Loop
from ..run import Run
from ..store import RunStore
from ..threads import background_loop, in_thread, on_loop, wake
from .control import honour_request
from .definition import definition_of, typed_reader
from .readiness import can_move
from .runner import Runner
from .start import Start

MOST_DEATHS = 5
_ALONE_AFTER = 2  # deaths, from which a run has its worker to itself until it makes a step
_POLL = 1.0  # seconds between looks at the schedule with no signal, and for runs whose process has died
_RETRY = 0.02  # before another try at a run that someone held
_logger = logging.getLogger("loopledger")


class Worker:
    def __init__(
        self,
        store: RunStore,
        loops: Loop[Any] | Iterable[Loop[Any]],
        concurrency: Any,
        deps: Any,
        deps_for: Callable[[Run[Any]], Any] | None,
        *,
        awaiting: bool,
        on_halt: Callable[[Run[Any]], object] | None = None,
    ) -> None:
        self._loops = _by_name(loops)
        if isinstance(concurrency, bool) or not isinstance(concurrency, int) or concurrency < 1:
            raise BadInput(f"concurrency must be a whole number of 1 or more, not {concurrency!r}")
        if deps is not None and deps_for is not None:
            raise BadInput("give deps= or deps_for=, not both")
        self._store, self._log, self._concurrency, self._awaiting = store, store.log, concurrency, awaiting
        self._deps, self._deps_for, self._on_halt = deps, deps_for, on_halt
        self._io: Driver = Awaiting(store.threads, self._on_cancel) if awaiting else BLOCKING
        self._active: dict[str, Runner[Any] | None] = {}
        self._not_before: dict[str, float] = {}
        self._suspects: list[str] = []  # runs that may be what kills their worker, and wait to run alone
        self._alone: str | None = None
        self._next_search = 0.0  # for the dead
        self._changed: Future[None] = Future()
        self._stopping = self._cancelled = False
        self._error: BaseException | None = None

    def stop(self) -> None:
        """Take no more runs, and leave those in hand ready. Safe from any thread, and from a signal handler."""
        self._stopping = True
        self._let_all_go()
        in_thread(self._wake)  # the thread that a signal interrupts may be holding the future's lock

    def _let_all_go(self) -> None:
        for runner in list(self._active.values()):
            if runner:
                runner.let_go()

    def _on_cancel(self) -> None:
        self._cancelled = True
        if not self._stopping:
            self.stop()

    def _wake(self) -> None:
        wake(self._changed)

    async def work(self, until_idle: bool) -> None:
        await self._io.offload(self._log.holds.check_writable)
        listening = threading.Event()
        listener = in_thread(lambda: self._listen(listening))
        try:
            with _on_sigterm(self.stop):
                try:
                    await self._dispatch(until_idle)
                finally:
                    self.stop()
                    while (changed := self._renewed()) and self._active:
                        await self._io.pause(changed, _POLL)
        finally:
            listening.set()
            await self._io.pause(listener, 2 * _POLL)
        if self._error or self._cancelled:
            raise self._error or asyncio.CancelledError

    def _listen(self, over: threading.Event) -> None:
        listener, seconds = self._log.listener(), 0.1
        try:
            while not over.is_set():
                if heard := listener.wait(seconds):
                    self._wake()
                seconds = 0.1 if heard else min(1.2 * seconds, _POLL / 2)  # an idle worker is slower to notice `over`
        finally:
            listener.close()

    def _renewed(self) -> Future[None]:
        self._changed = Future()
        return self._changed

    async def _dispatch(self, until_idle: bool) -> None:
        while (changed := self._renewed()) and not self._stopping:
            was_idle = not self._active and not self._suspects
            try:
                due, seconds, is_busy = await self._io.offload(self._find, until_idle and was_idle)
            except StorageFailed as error:
                _logger.warning("The worker cannot read the schedule, and will try again: %s", error)
                due, seconds, is_busy = [], _POLL, True
            if self._suspects and not self._active:
                self._alone = self._suspects.pop(0)
                due = [self._alone]
            for run_id in due:
                self._launch(run_id)
            if until_idle and was_idle and not (due or is_busy):
                return
            await self._io.pause(changed, seconds)

    def _find(self, is_last_look: bool) -> tuple[list[str], float, bool]:
        """The runs to take now, how long until the next look, and whether any run is ready or running."""
        names, schedule, clock = list(self._loops), self._log.schedule, time.monotonic()
        room = 0 if self._suspects or self._alone else self._concurrency - len(self._active)
        if room <= 0:
            return [], _POLL, True
        self._not_before = later = {run: at for run, at in list(self._not_before.items()) if at > clock}
        passed_over, running, dead = {*self._active, *later}, list[str](), list[str]()
        if is_last_look or clock >= self._next_search:
            running, self._next_search = schedule.running(names), clock + _POLL
            dead = [run for run in running if run not in passed_over and not self._log.holds.held(run)]
            self._next_search *= len(dead) <= room
        found, moment = schedule.earliest(names, room + len(passed_over) + 1), now()
        if is_last_look and not running:  # one may have been taken between the two queries
            running = schedule.running(names)
        waits = [*((at - moment) / 1e6 for at, _ in found if at > moment), *(at - clock for at in later.values())]
        due = [run for at, run in found if at <= moment]
        taken = [*dead, *(run for run in due if run not in passed_over)][:room]
        return taken, min([_POLL / 10 if is_last_look else _POLL, *waits]), bool(due or running)

    def _launch(self, run_id: str) -> None:
        self._active[run_id] = None
        job = self._job(run_id)
        done = on_loop(asyncio.get_running_loop(), job) if self._awaiting else in_thread(lambda: run_blocking(job))

        def leave(_: object) -> None:
            if (error := done.exception()) and not isinstance(error, asyncio.CancelledError):
                self._error = self._error or error
                self.stop()
            self._alone = None if self._alone == run_id else self._alone
            del self._active[run_id]
            self._wake()

        done.add_done_callback(leave)

    async def _job(self, run_id: str) -> None:
        io = Awaiting(self._store.threads) if self._awaiting else BLOCKING
        began_at: list[int] = []
        try:
            view = await io.offload(self._store.load, run_id)
            loop = self._loops[view.definition.name]
            runner = self._active[run_id] = Runner(self._store, loop, run_id, self._deps, awaiting=self._awaiting)
            async with AsyncExitStack() as stack:

                async def gate(journal: Journal) -> bool:
                    if self._stopping or not await io.offload(self._may_run, journal):
                        return False
                    began_at.append(journal.view.seq)
                    if self._deps_for:
                        run = Run(journal.view, self._store, typed_reader(loop, journal.view))
                        runner.deps = await self._deps_of(run, stack, self._deps_for)
                    return True

                on_step = self._made_a_step if self._alone == run_id else None
                run = await runner.run(Start(), on_step=on_step, gate=gate)
            if began_at and self._on_halt:
                self._on_halt(run)
        except RunHeld:
            self._not_before[run_id] = time.monotonic() + _RETRY
        except RunErased:  # since the schedule was read
            pass
        except StorageFailed as error:
            _logger.warning("Run %r was cut off, and will be tried again: %s", run_id, error)
            self._not_before[run_id] = time.monotonic() + 5 * _POLL
        except (Exception, SystemExit) as error:
            _logger.error("Run %r failed: %s", run_id, Secrets().mask_error(f"{type(error).__name__}: {error}"))
            await io.offload(self._set_aside, run_id, error, began_at)

    async def _made_a_step(self, _: Run[Any]) -> None:
        self._alone = None
        self._wake()

    def _may_run(self, journal: Journal) -> bool:
        """The schedule only says where to look. The run itself, now that it is held, says what to do."""
        view, store = journal.view, self._store
        if view.status not in ("running", "ready", *WAITS):
            self._log.schedule.postpone(view.id, None)
            return False
        if honour_request(store, journal):
            return False
        if not can_move(store, view):
            self._log.schedule.postpone(view.id, view.wake_at)
            return can_move(store, view)
        deaths = self._deaths(view)
        if deaths >= MOST_DEATHS:
            why = f"its process died {deaths} times in phase {view.phase!r} with no step made, so it may be the cause"
            _logger.error("Run %r failed: %s.", view.id, why)
            journal.write(Failed(error=failure_of(LedgerError(why), Secrets())))
        elif deaths >= _ALONE_AFTER and self._alone != view.id and self._concurrency > 1:
            self._suspects.append(view.id)
            self._let_all_go()
        else:
            return True
        return False

    def _deaths(self, view: LoopState) -> int:
        """A step that a child made is progress too."""
        if view.status != "running":
            return 0
        ids = [child.id for child in view.open_step.children.values() if self._store.exists(child.id)]
        children = [child for child in map(self._store.load, ids) if child.status == "running"]
        return min(view.deaths + 1, max(map(self._deaths, children), default=MOST_DEATHS))

    async def _deps_of(self, run: Run[Any], stack: AsyncExitStack, deps_for: Callable[[Run[Any]], Any]) -> Any:
        io = self._io if not self._awaiting else Awaiting(self._store.threads)

        async def awaited(awaitable: Any) -> Any:
            return await (awaitable if self._awaiting else io.result(on_loop(background_loop(), awaitable)))

        deps = deps_for(run) if iscoroutinefunction(deps_for) else await io.offload(deps_for, run)
        deps = await awaited(deps) if isawaitable(deps) else deps
        if hasattr(deps, "__aenter__"):
            entered = await awaited(deps.__aenter__())

            async def leave(*error: Any) -> None:
                await awaited(deps.__aexit__(*error))

            stack.push_async_exit(leave)
            return entered
        return stack.enter_context(deps) if hasattr(deps, "__enter__") else deps

    def _set_aside(self, run_id: str, error: BaseException, began_at: list[int]) -> None:
        """A phase's error is on record already. Any other must not bring the run back again and again."""
        try:
            with holding(self._log, run_id):
                journal = self._store.journal(run_id)
                view = journal.view
                if view.status == "running" or (view.status in ("ready", *WAITS) and began_at in ([], [view.seq])):
                    journal.write(Failed(error=failure_of(error, Secrets())))
            if self._on_halt:
                self._on_halt(Run(view, self._store))
        except RunHeld:
            pass
        except LedgerError:  # it is damaged, or a newer version wrote it
            self._not_before[run_id] = time.monotonic() + 5 * _POLL
            with suppress(LedgerError):
                self._log.schedule.postpone(run_id, None)


def _by_name(loops: Any) -> dict[str, Loop[Any]]:
    given: list[Any] = list(loops) if isinstance(loops, Iterable) else [loops]  # pyright: ignore[reportUnknownArgumentType]
    if not given or not all(isinstance(loop, Loop) for loop in given):
        raise BadInput(f"a worker needs a list of loops, not {loops!r:.60}")
    named: dict[str, Loop[Any]] = {}
    for loop in given:
        definition_of(loop)
        if named.setdefault(loop.name, loop) is not loop:
            raise BadInput(f"two of the worker's loops are named {loop.name!r}, so their runs cannot be told apart")
    return named


@contextmanager
def _on_sigterm(stop: Callable[[], None]) -> Generator[None]:
    """Unless the program has a handler of its own."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda _signal, _frame: stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
