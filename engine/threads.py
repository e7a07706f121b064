"""Crossing between threads and event loops."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_background: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """A thread of its own, since a pool can fill up with work that waits for work still queued. It may be abandoned."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def wake(future: "Future[None] | asyncio.Future[None]") -> None:
    try:  # noqa: SIM105, as `suppress` takes longer than all the rest
        future.set_result(None)
    except (InvalidStateError, asyncio.InvalidStateError):
        pass


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """At once if that loop is running here, and else as soon as it can."""
    if running_loop() is loop:
        callback(*args)
    else:
        with suppress(RuntimeError):  # it has closed
            loop.call_soon_threadsafe(callback, *args)


def when_done(future: "Future[Any] | asyncio.Future[Any]") -> asyncio.Future[None]:
    """Cancelling this leaves the other future alone."""
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    future.add_done_callback(partial(_tell, done))
    return done


def _tell(done: asyncio.Future[None], _: object) -> None:
    call_on(done.get_loop(), wake, done)


def result_of(future: Future[T]) -> T:
    if isinstance(error := future.exception(), StopIteration):
        raise RuntimeError("the function raised StopIteration") from error
    return future.result()


_Outcome = tuple[Any, BaseException | None]


async def caught(awaitable: Awaitable[Any]) -> _Outcome:
    """For a task, out of which a `KeyboardInterrupt` would stop the whole event loop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def outcome_of(task: asyncio.Task[_Outcome], awaitable: Awaitable[T]) -> T:
    """Of a task of `caught(awaitable)` that is done."""
    if task.cancelled():  # before it began
        getattr(awaitable, "close", bool)()
    result, error = task.result()
    if error is not None:
        raise error
    return result


def on_loop(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> Future[T]:
    """Await it in a task of its own, which sees the caller's context variables."""
    done: Future[T] = Future()

    def ended(task: asyncio.Task[_Outcome]) -> None:
        _tasks.discard(task)
        try:
            done.set_result(outcome_of(task, awaitable))
        except BaseException as error:
            done.set_exception(error)

    def start() -> None:
        _tasks.add(task := loop.create_task(caught(awaitable)))
        task.add_done_callback(ended)

    start() if running_loop() is loop else loop.call_soon_threadsafe(start)
    return done


_tasks: set[asyncio.Task[_Outcome]] = set()  # an event loop keeps only weak references to them


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()  # pyright: ignore[reportPrivateUsage]


def background_loop() -> asyncio.AbstractEventLoop:
    """Where plain code has things awaited. It lasts as long as the process, as the clients that are bound to it may.

    Code that is itself running there, and so blocks it, gets another.
    """
    with _starting:
        here = running_loop()
        place = _background.index(here) + 1 if here in _background else 0
        if place == len(_background):
            _background.append(loop := asyncio.new_event_loop())
            threading.Thread(target=_serve, args=(loop,), name="loopledger-loop", daemon=True).start()
        return _background[place]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # the task that raised it hands it to the phase too
            loop.run_forever()


def _in_child() -> None:
    global _starting
    _starting = threading.Lock()
    _inherited.extend(_background)
    _background.clear()


_inherited: list[asyncio.AbstractEventLoop] = []  # kept, since closing them would disturb the parent's
os.register_at_fork(after_in_child=_in_child)
