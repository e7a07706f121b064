"""Lets the engine decide when an async phase's own timers fire: its sleeps, and timeouts such as `wait_for`'s.

Whether a timer or a result came first decides what a phase does next, so that has to be recorded and repeated. asyncio
has no hook for it. The event loop's `call_at` and `call_later` are therefore wrapped, and pass on every timer that a
phase did not set.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any, Protocol

_LIBRARIES = ("asyncio.", "anyio.", "contextlib", __name__)


class Timer:
    """Stands in for an `asyncio.TimerHandle`."""

    def __init__(self, when: float, callback: Callable[..., object], args: Any, context: Context | None) -> None:
        self._when, self._callback, self._args = when, callback, args
        self._context = copy_context() if context is None else context
        self._cancelled = False
        self.on_cancel: Callable[[], object] = bool
        setter: FrameType | None = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
        self.is_sleep = False
        while setter and setter.f_globals.get("__name__", "").startswith(_LIBRARIES):
            self.is_sleep |= setter.f_code.co_name == "sleep"
            setter = setter.f_back
        self.name = f"{'sleep' if self.is_sleep else 'timeout'} in {setter.f_code.co_name if setter else ''}"

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        self._cancelled = True
        self.on_cancel()

    def fire(self, loop: Any) -> None:
        """It may be early, and a callback such as anyio's looks at the clock first."""
        early = loop.time() < self._when and "time" not in vars(loop)
        if early:
            loop.time = self.when
        try:
            self._context.run(self._callback, *self._args)
        finally:
            if early:
                del loop.time

    def fire_after(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Fire once that is over, and not at its own time."""

        async def firing() -> None:
            await wait()
            self.on_cancel = bool
            self.fire(loop)

        loop = asyncio.get_running_loop()
        self.on_cancel = asyncio.Task(firing(), loop=loop, context=self._context.copy()).cancel

    def give_back(self, loop: asyncio.AbstractEventLoop) -> None:
        """Leave it to the event loop, as any other timer."""
        handle = Context().run(loop.call_at, self._when, self._callback, *self._args, context=self._context)
        self.on_cancel = handle.cancel


class Keeper(Protocol):
    def keeps_timers_of(self, loop: asyncio.AbstractEventLoop) -> bool: ...

    def add_timer(self, timer: Timer) -> None: ...


keeper: ContextVar[Keeper | None] = ContextVar("timer_keeper", default=None)


def intercept(loop: Any) -> None:
    """From now on, the timers that are set on this loop under a `keeper` go to that."""
    if hasattr(loop, "_loopledger_timers"):
        return

    def wrapped(original: Callable[..., Any], relative: bool) -> Callable[..., Any]:
        def set_timer(*given: Any, **options: Any) -> Any:
            current = keeper.get()
            if current is None or len(given) < 2 or not current.keeps_timers_of(loop):
                return original(*given, **options)
            when, callback, *args = given
            current.add_timer(timer := Timer(when + loop.time() * relative, callback, args, options.get("context")))
            return timer

        return set_timer

    with suppress(AttributeError):  # a loop that cannot be changed keeps its timers
        loop.call_at, loop.call_later = wrapped(loop.call_at, False), wrapped(loop.call_later, True)
        loop._loopledger_timers = True
