"""Tells when an async phase's branches stand still: once the event loop has turned often enough, or has run dry."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from itertools import takewhile
from weakref import WeakValueDictionary

_TURNS = 16  # of a busy event loop with no mark, after which the branches are taken to stand still

_Look = Callable[[], None]


class Settling:
    """Counts the turns of one event loop for all the phases on it, so that a turn costs no more with many."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._context = loop, Context()
        self._turn, self._is_counting = 0, False
        self._waiting: dict[_Look, int] = {}  # each with the turn at which it is due, earliest first
        self._next: dict[_Look, None] = {}

    def after_settling(self, look: _Look) -> None:
        """Call it once, when the branches stand still. If it was waiting already, it begins to wait anew."""
        self.forget(look)
        self._waiting[look] = self._turn + _TURNS
        self._count()

    def soon(self, look: _Look) -> None:
        """Call it on the next turn, unless it is waiting."""
        if look not in self._waiting:
            self._next[look] = None
            self._count()

    def forget(self, look: _Look) -> None:
        self._waiting.pop(look, None)
        self._next.pop(look, None)

    def _count(self) -> None:
        if not self._is_counting:
            self._is_counting = True
            self._loop.call_soon(self._on_turn, context=self._context)

    def _on_turn(self) -> None:
        waiting = self._waiting
        try:
            self._turn += 1
            is_busy = getattr(self._loop, "_ready", True)  # with nothing ready to run, it is certain
            for look in list(takewhile(lambda look: waiting[look] <= self._turn, waiting) if is_busy else waiting):
                self._next[look] = None
                del waiting[look]
            for look in list(self._next):
                if look in self._next:  # or an earlier one has stirred it
                    del self._next[look]
                    look()
        finally:  # or a Ctrl-C here would stall every phase on the event loop
            self._is_counting = False
            if waiting or self._next:
                self._count()


_by_loop: WeakValueDictionary[int, Settling] = WeakValueDictionary()


def settling_of(loop: asyncio.AbstractEventLoop) -> Settling:
    return _by_loop.get(id(loop)) or _by_loop.setdefault(id(loop), Settling(loop))
