"""The two ways to drive the engine, which is written once, as coroutines.

They await nothing but a `Driver`. The blocking one never suspends, so plain code runs them with no event loop.
"""

import asyncio
import contextvars
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar, TypeVarTuple

from ..events.storage.log import Log
from .journal import Journal, commit_together
from .threads import call_on, result_of, wake, when_done

T = TypeVar("T")
A = TypeVarTuple("A")
_Asked = tuple[Journal, "asyncio.Future[None]"]  # a commit, and who waits for it
_READERS = 4  # threads of a ledger, besides its one writer


class Driver(Protocol):
    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        """Do what may touch the disk. Like `result` and `commit`, it is seen through even if it is cancelled."""
        ...

    async def result(self, future: Future[T]) -> T: ...

    async def commit(self, journal: Journal) -> None: ...

    async def pause(self, until: Future[None], seconds: float | None = None) -> None: ...


class Blocking:
    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        return work(*args)

    async def result(self, future: Future[T]) -> T:
        return result_of(future)

    async def commit(self, journal: Journal) -> None:
        journal.commit()

    async def pause(self, until: Future[None], seconds: float | None = None) -> None:
        futures.wait([until], seconds)


BLOCKING = Blocking()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as returned:
        return returned.value
    raise AssertionError("a coroutine that was driven by plain code awaited something else")


class LedgerThreads:
    """All the threads that a ledger's async runs need, however many they are. None starts before it is needed."""

    def __init__(self, log: Log) -> None:
        self._log, self._pid = log, 0
        self._asked: dict[asyncio.AbstractEventLoop, list[_Asked]] = {}

    def _start(self) -> None:
        with _making:
            if self._pid != os.getpid():
                self._readers = ThreadPoolExecutor(_READERS, "loopledger-reader")
                self._writer = ThreadPoolExecutor(1, "loopledger-writer")
                self._lock, self._writing = threading.Lock(), False
                self._waiting: list[_Asked] = []
                self._pid = os.getpid()

    def submit(self, work: Callable[[*A], T], *args: *A) -> Future[T]:
        if self._pid != os.getpid():
            self._start()
        return self._readers.submit(contextvars.copy_context().run, work, *args)

    def commit(self, journal: Journal) -> asyncio.Future[None]:
        """All that is asked for in one turn of an event loop, or while the writer is busy, shares one sync."""
        loop = asyncio.get_running_loop()
        if (asked := self._asked.get(loop)) is None:
            asked = self._asked[loop] = []
            loop.call_soon(self._hand_over, loop)
        asked.append((journal, done := loop.create_future()))
        return done

    def _hand_over(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._pid != os.getpid():
            self._start()
        with self._lock:
            self._waiting += self._asked.pop(loop)
            if not self._writing:
                self._writer.submit(self._write)
                self._writing = True

    def _write(self) -> None:
        while True:
            with self._lock:
                batch, self._waiting = self._waiting, []
                if not batch:
                    self._writing = False
                    return
            commit_together(self._log, dict.fromkeys(journal for journal, _ in batch))
            by_loop: defaultdict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = defaultdict(list)
            for _, done in batch:
                by_loop[done.get_loop()].append(done)
            for loop, waiting in by_loop.items():
                call_on(loop, _wake_all, waiting)

    def close(self) -> None:
        """Whatever is submitted afterwards gets new threads, and the ledger's own refusal."""
        if self._pid == os.getpid():
            self._pid = 0
            self._readers.shutdown(wait=False)
            self._writer.shutdown(wait=False)


_making = threading.Lock()


def _wake_all(waiting: list[asyncio.Future[None]]) -> None:
    for done in waiting:
        wake(done)


class Awaiting:
    """With `on_cancel`, a cancellation calls that. Without, it is raised once the work in hand is done."""

    def __init__(self, threads: LedgerThreads, on_cancel: Callable[[], None] | None = None) -> None:
        self._threads, self._on_cancel = threads, on_cancel

    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        return await self.result(self._threads.submit(work, *args))

    async def result(self, future: Future[T]) -> T:
        await self._see_through(lambda: when_done(future))
        return result_of(future)

    async def commit(self, journal: Journal) -> None:
        if journal.committed < journal.view.seq:
            await self._see_through(lambda: self._threads.commit(journal))
        journal.check()

    async def _see_through(self, begin: Callable[[], asyncio.Future[None]]) -> None:
        cancellation = None
        while True:
            try:
                await begin()
                break
            except asyncio.CancelledError as error:
                cancellation = self._on_cancel() if self._on_cancel else error
        if cancellation:
            raise cancellation

    async def pause(self, until: Future[None], seconds: float | None = None) -> None:
        done = when_done(until)
        # In an empty context, so that it does not pass for one of a phase's own timers.
        timer = None if seconds is None else contextvars.Context().run(done.get_loop().call_later, seconds, wake, done)
        try:
            await done
        except asyncio.CancelledError:
            if not self._on_cancel:
                raise
            self._on_cancel()
        finally:
            if timer:
                timer.cancel()
