"""One run through a phase, or through a called function: where calls and waits are counted, ordered and stopped."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from random import Random
from typing import Any, NamedTuple, TypeVar

from ...events.errors import BadInput
from ...events.lifecycle import KIND_OF
from ...events.models import Event
from ..drivers import Driver
from ..threads import call_on, running_loop, wake
from . import timers
from .identity import digest_of, inside
from .order import Record, Sequencer, Ticket
from .runtime import Runtime

T = TypeVar("T")
current_scope: ContextVar["Scope | None"] = ContextVar("scope", default=None)


class Halt(asyncio.CancelledError):
    """Takes control out of a phase, with the event to write in place of its step. With none, the phase has to wait.

    It is no `Exception`, and swallowing it changes nothing. To async code it is a cancellation.
    """

    def __init__(self, event: Event | None = None) -> None:
        super().__init__(KIND_OF[type(event)] if event else "waiting")
        self.event = event


class Parked(NamedTuple):
    waits: frozenset[str]
    woken: Future[None]


_COLLECTIONS: dict[str, Any] = {"counts": dict, "parked": dict} | dict.fromkeys(
    ["waiting_on", "work", "handovers", "_sleepers"], set
)


def _nothing(_: object) -> bool:
    return False


class Scope:
    # Most steps make no call, so a scope has nothing of its own until it needs it.
    within = ""  # for a called function: its call's key, `#`, and how often that has been retried
    function = ""
    outer: "Scope | None" = None
    context: Any = None  # the phase's
    output: Any = None  # what a called function has emitted
    stopping: BaseException | None = None
    closed = False
    order: Sequencer | None = None
    blocking_calls = 0  # in other threads
    is_resolved: Callable[[str], bool] = staticmethod(_nothing)
    on_park: Callable[["Scope"], object] = staticmethod(_nothing)
    event_loop: asyncio.AbstractEventLoop | None = None  # on which its own code runs, if that is async
    _task: asyncio.Task[Any] | None = None
    _cancelled_task = False
    counts: dict[str, int]
    waiting_on: set[str]  # when it stopped
    parked: dict[Ticket, Parked]
    work: set[asyncio.Task[Any]]  # the tasks that see its awaited calls through
    handovers: set[asyncio.Future[None]]
    _sleepers: set[Future[None]]

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.step, self.thread = runtime, runtime.view.steps, threading.get_ident()

    def inner(self, within: str, function: str) -> "Scope":
        scope = Scope(self.runtime)
        scope.outer, scope.within, scope.function, scope.context = self, within, function, self.context
        scope.is_resolved, scope.on_park = self.is_resolved, self.on_park
        return scope

    def and_outer(self) -> list["Scope"]:
        return [self, *self.outer.and_outer()] if self.outer else [self]

    def __getattr__(self, name: str) -> Any:
        if name not in _COLLECTIONS:
            raise AttributeError(name)
        return vars(self).setdefault(name, _COLLECTIONS[name]())

    @cached_property
    def random(self) -> Random:
        return Random(int(digest_of(self.runtime.view.seed, self.step, *filter(None, [self.within])), 16))

    def numbered(self, name: str) -> str:
        if self.within:
            name = inside(name, self.within)
        with self.runtime.lock:
            self.counts[name] = count = self.counts.get(name, 0) + 1
            return f"{name}.{count}"

    def check(self) -> None:
        if self.stopping:
            raise self.stopping
        if self.closed:
            whose = f"the call to {self.function}" if self.outer else "its step"
            raise BadInput(
                f"this ctx was used after {whose} was over. Await a task, or join a thread, before returning."
            )
        if os.getpid() != self.runtime.pid:
            raise BadInput("a ctx works only in the process that runs its phase. Return the value, and use it there.")

    def stop(self, why: BaseException) -> BaseException:
        """Start nothing more, and cancel the async code. The first reason stands, even if the exception is caught."""
        with self.runtime.lock:
            if self.stopping or self.closed:
                return self.stopping or why
            self.stopping = why
            self.waiting_on.update(*(parked.waits for parked in list(self.parked.values())))
        self._wake_sleepers()
        if order := self.order:
            call_on(order.loop, order.freeze)
        if task := self._task:
            call_on(task.get_loop(), self._cancel_task)
        elif order:
            call_on(order.loop, self._cancel_handovers)
        return why

    def halt(self, why: BaseException) -> BaseException:
        """Stop the phase, and the calls that this is within."""
        if self.outer:
            self.outer.halt(why)
        return self.stop(why)

    def suspend(self, waits: Iterable[str]) -> BaseException:
        self.waiting_on.update(waits)
        return self.stop(Halt())

    def cut_off(self, why: BaseException) -> None:
        """Stop, and cancel the calls in flight too."""
        self.stop(why)
        for task in list(self.work):
            call_on(task.get_loop(), task.cancel)

    def close(self) -> None:
        self.closed = True
        if "_sleepers" in vars(self):
            self._wake_sleepers()

    def release(self) -> None:
        """After its step. This breaks the cycles that it is part of, and so spares the garbage collector."""
        self.is_resolved = self.on_park = _nothing
        self.order = None

    async def pause(self, io: Driver, until: Future[None], seconds: float | None = None) -> None:
        self._sleepers.add(until)
        try:
            self.check()
            await io.pause(until, seconds)
        finally:
            self._sleepers.discard(until)
        self.check()

    def sequencer(self) -> Sequencer:
        """Plain code may start one event loop after another, and each goes on from the marks of the one before."""
        order, runtime = self.order, self.runtime
        if order is None or order.loop is not running_loop():
            step = runtime.view.open_step
            marks = () if order else runtime.recorded_marks(self.within)
            record = Record(marks, step.outdated, not step.has_failed, runtime.replaying)
            order = self.order = Sequencer(record, partial(runtime.note, self.within), self._on_idle, self._keep_timer)
        return order

    async def run(self, awaitable: Awaitable[T]) -> T:
        """Await the phase or the function, and then the calls that it left in flight, since those are paid for."""
        task = self._task = asyncio.current_task()
        self.event_loop, self.thread, completed = running_loop(), threading.get_ident(), False
        if not self.outer:
            order = self.sequencer()
            timers.intercept(order.loop)
            timers.keeper.set(order)
        try:
            if self.stopping:
                getattr(awaitable, "close", bool)()
                raise self.stopping
            result = await awaitable
            completed = True
            return result
        finally:
            self._task = None
            if task and self._cancelled_task:
                task.uncancel()
            self.close()
            if self.order:
                self.order.freeze(completed=completed)
                self._cancel_handovers()
                await self._finish_work()

    async def _finish_work(self) -> None:
        while self.work:
            try:
                await asyncio.wait(list(self.work))
            except asyncio.CancelledError:
                for task in self.work:
                    task.cancel()

    def wake_resolved(self) -> bool:
        resolved = [each for each in list(self.parked.values()) if any(map(self.is_resolved, each.waits))]
        for parked in resolved:
            wake(parked.woken)
        return bool(resolved)

    def _on_idle(self) -> None:
        if self.parked and not (self.blocking_calls or self.wake_resolved()):
            self.suspend(())

    def _keep_timer(self, key: str, seconds: float, timer: timers.Timer) -> None:
        timer.fire_after(lambda: self.context._sleep_as(key, seconds))

    def _cancel_task(self) -> None:
        if self._task and self._task is not asyncio.current_task():
            self._cancelled_task = self._task.cancel()

    def _cancel_handovers(self) -> None:
        for handed in list(self.handovers):
            with suppress(RuntimeError):  # its event loop has closed
                handed.cancel()

    def _wake_sleepers(self) -> None:
        for sleeper in list(self._sleepers):
            wake(sleeper)


class Branch(NamedTuple):
    """Where one call or wait is seen through. It has a ticket if it is awaited."""

    scope: Scope
    io: Driver
    ticket: Ticket | None = None

    def check(self) -> None:
        """A called function may have swallowed the cancellation with which the phase gave it up."""
        if self.ticket and self.ticket.state == "dropped":
            raise asyncio.CancelledError
        self.scope.check()

    async def park(self, waits: Iterable[str]) -> None:
        """Until one of these is resolved. Plain code cannot wait, so its scope is suspended."""
        scope, ticket = self.scope, self.ticket
        if not (ticket and scope.order) or (scope.stopping and ticket.state != "dropped"):
            raise scope.suspend(waits)
        self.check()
        scope.parked[ticket] = parked = Parked(frozenset(waits), Future())
        scope.order.set_parked(ticket, True)
        scope.on_park(scope)
        try:
            await scope.pause(self.io, parked.woken)
        finally:
            del scope.parked[ticket]
            scope.order.set_parked(ticket, False)


class Outcome(NamedTuple):
    """What a call or a wait gives its branch."""

    value: Any = None
    error: BaseException | None = None
    took: float | None = None  # in seconds, if it is from the record
    seq: int = 0  # of the event that resolved a wait
