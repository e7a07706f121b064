"""The two ways to drive the engine, which is written once, as coroutines.

They await nothing but a `Driver`. The blocking one never suspends, so plain code runs them with no event loop.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeVar, TypeVarTuple

from ..events.storage.log import Log
from .batches import Batches
from .journal import Journal, commit_together
from .threads import caught, on_loop, outcome_of, result_of, wake, when_done

T = TypeVar("T")
A = TypeVarTuple("A")
_LoopToUse = Callable[[], asyncio.AbstractEventLoop]
_READERS = 4  # threads of a ledger, besides its one writer


class Driver(Protocol):
    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        """Do what may touch the disk. Like `result` and `commit`, it is seen through even if it is cancelled."""
        ...

    async def result(self, future: Future[T]) -> T: ...

    async def in_task(self, awaitable: Awaitable[T], loop: _LoopToUse) -> T:
        """Await it in a task of its own. Plain code has that done on `loop`."""
        ...

    async def commit(self, journal: Journal) -> None: ...

    async def is_undisturbed(self, run_id: str) -> bool:
        """True if a look that it shares with other runs finds the run still held, and nothing asked of it."""
        ...

    async def pause(self, until: Future[None], seconds: float | None = None) -> None: ...


class Blocking:
    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        return work(*args)

    async def result(self, future: Future[T]) -> T:
        return result_of(future)

    async def in_task(self, awaitable: Awaitable[T], loop: _LoopToUse) -> T:
        return result_of(on_loop(loop(), awaitable))

    async def commit(self, journal: Journal) -> None:
        journal.commit()

    async def is_undisturbed(self, run_id: str) -> bool:
        return False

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

    def _start(self) -> None:
        with _making:
            if self._pid != os.getpid():
                self._readers = ThreadPoolExecutor(_READERS, "loopledger-reader")
                self._writer = ThreadPoolExecutor(1, "loopledger-writer")
                self._commits = Batches[Journal](self._writer, partial(commit_together, self._log))
                self._looks = Batches[str](self._writer, self._log.holds.undisturbed)
                self._pid = os.getpid()

    def submit(self, work: Callable[[*A], T], *args: *A) -> Future[T]:
        if self._pid != os.getpid():
            self._start()
        return self._readers.submit(contextvars.copy_context().run, work, *args)

    def commit(self, journal: Journal) -> asyncio.Future[bool]:
        """With one sync for all the runs that ask together."""
        if self._pid != os.getpid():
            self._start()
        return self._commits.ask(journal)

    def is_undisturbed(self, run_id: str) -> asyncio.Future[bool]:
        """With one query for all the runs that ask together."""
        if self._pid != os.getpid():
            self._start()
        return self._looks.ask(run_id)

    def close(self) -> None:
        """Whatever is submitted afterwards gets new threads, and the ledger's own refusal."""
        if self._pid == os.getpid():
            self._pid = 0
            self._readers.shutdown(wait=False)
            self._writer.shutdown(wait=False)


_making = threading.Lock()


class Awaiting:
    """With `on_cancel`, a cancellation calls that. Without, it is raised once the work in hand is done."""

    def __init__(self, threads: LedgerThreads, on_cancel: Callable[[], None] | None = None) -> None:
        self._threads, self._on_cancel = threads, on_cancel

    async def offload(self, work: Callable[[*A], T], *args: *A) -> T:
        return await self.result(self._threads.submit(work, *args))

    async def result(self, future: Future[T]) -> T:
        await self._see_through(when_done, future)
        return result_of(future)

    async def in_task(self, awaitable: Awaitable[T], loop: _LoopToUse) -> T:
        task = asyncio.get_running_loop().create_task(caught(awaitable))
        await self._see_through(when_done, task)
        return outcome_of(task, awaitable)

    async def commit(self, journal: Journal) -> None:
        if journal.committed < journal.view.seq:
            await self._see_through(self._threads.commit, journal)
        journal.check()

    async def is_undisturbed(self, run_id: str) -> bool:
        return await self._see_through(self._threads.is_undisturbed, run_id)

    async def _see_through(self, begin: Callable[[*A], asyncio.Future[T]], *args: *A) -> T:
        cancellation = None
        while True:
            try:
                result = await begin(*args)
                break
            except asyncio.CancelledError as error:
                cancellation = self._on_cancel() if self._on_cancel else error
        if cancellation:
            raise cancellation
        return result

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
