"""Runs awaitables for the runner, and blocking work for async code. The runner itself always blocks."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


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


async def outcome_of(future: Future[T]) -> T:
    """Await a thread's future without ever cancelling it, and with its exception as it is."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()
    if isinstance(error := future.exception(), StopIteration):
        raise RuntimeError("the function raised StopIteration") from error
    return future.result()


class Awaiter:
    """Awaits on the event loop that called `arun`, or else on one of its own, which also works inside a notebook."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._own: Future[None] | None = None
        self._making = threading.Lock()
        self._cancelled = False
        self.tasks: set[asyncio.Task[Any]] = set()

    @property
    def is_current(self) -> bool:
        return self._loop is not None and asyncio._get_running_loop() is self._loop  # pyright: ignore[reportPrivateUsage]

    def wait(self, awaitable: Awaitable[T]) -> T:
        with self._making:
            if self._loop is None:
                self._loop = own = asyncio.new_event_loop()
                self._own = in_thread(lambda: _serve(own))
        loop, done = self._loop, Future[T]()

        async def run() -> None:
            try:
                done.set_result(await awaitable)
            except BaseException as error:  # a KeyboardInterrupt out of a task would stop the whole event loop
                done.set_exception(error)

        def finished(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            if not done.done():  # cancelled before it began
                getattr(awaitable, "close", bool)()
                done.set_exception(asyncio.CancelledError())

        def start() -> None:
            task = loop.create_task(run())
            self.tasks.add(task)
            task.add_done_callback(finished)
            if self._cancelled:
                task.cancel()

        loop.call_soon_threadsafe(start)
        return done.result()

    def cancel(self) -> None:
        """Cancel the phase and its calls, now and from now on. Safe from any thread."""
        self._cancelled = True
        if self._loop:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self.tasks])

    def close(self) -> None:
        if self._loop and self._own:
            self._loop.call_soon_threadsafe(self._loop.stop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which cancels what is left, and closes the loop
        while True:
            with suppress(KeyboardInterrupt, SystemExit):  # the task that raised it hands it to the phase too
                return loop.run_forever()
