"""Work that many async runs ask of the database, done for all of them at once on one thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable
from concurrent.futures import Executor
from typing import Generic, TypeVar

from .threads import call_on

K = TypeVar("K", bound=Hashable)


class Batches(Generic[K]):
    """All that is asked for in one turn of an event loop, or while the thread is busy, is one batch."""

    def __init__(self, thread: Executor, work: Callable[[Collection[K]], Container[K] | None]) -> None:
        """`work` may give those of its items for which the answer is yes."""
        self._thread, self._work = thread, work
        self._asked: dict[asyncio.AbstractEventLoop, list[tuple[K, asyncio.Future[bool]]]] = {}
        self._waiting: list[tuple[K, asyncio.Future[bool]]] = []
        self._lock = threading.Lock()

    def ask(self, item: K) -> asyncio.Future[bool]:
        loop = asyncio.get_running_loop()
        if (asked := self._asked.get(loop)) is None:
            asked = self._asked[loop] = []
            loop.call_soon(self._hand_over, loop)
        asked.append((item, answer := loop.create_future()))
        return answer

    def _hand_over(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            is_first = not self._waiting
            self._waiting += self._asked.pop(loop)
        try:
            if is_first:
                self._thread.submit(self._run)
        except RuntimeError:  # the ledger was closed meanwhile, and will say so
            self._run()

    def _run(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting, []
        yes, error = None, None
        try:
            yes = self._work(dict.fromkeys(item for item, _ in batch))
        except Exception as raised:
            error = raised
        by_loop: defaultdict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[bool], bool]]] = defaultdict(list)
        for item, answer in batch:
            by_loop[answer.get_loop()].append((answer, yes is not None and item in yes))
        for loop, answers in by_loop.items():
            call_on(loop, _answer_all, answers, error)


def _answer_all(answers: list[tuple[asyncio.Future[bool], bool]], error: Exception | None) -> None:
    for answer, value in answers:
        if not answer.done():
            answer.set_exception(error) if error else answer.set_result(value)
