"""Tells the failures that a phase dealt with, which stand, from those that escaped it, which are tried afresh."""

import asyncio
import itertools
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..threads import running_loop
from .call import Call


@dataclass(slots=True)
class _Failure:
    error: BaseException
    key: str
    call: Call | None  # None for a wait whose time ran out
    original: BaseException | None
    raised: float = math.inf  # when the phase got it


class Failures:
    """Times are ticks of the step's own clock."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._failures: dict[int, _Failure] = {}  # by the error's id
        self._last_call: dict[object, int] = {}  # by the task or thread that began it

    def begin(self, call: Call) -> int:
        call.owner = (running_loop() and asyncio.current_task()) or threading.get_ident()
        self._last_call[call.owner] = tick = next(self._clock)
        return tick

    def add(self, error: BaseException, key: str, call: Call | None, original: BaseException | None) -> None:
        self._failures[id(error)] = _Failure(error, key, call, original)

    def raised(self, error: BaseException) -> None:
        if id(error) in self._failures:
            self._failures[id(error)].raised = next(self._clock)

    def escaped(self, error: BaseException) -> tuple[list[str], bool]:
        """Those that this error carried out of the phase, with any that failed beside them and led to nothing.

        Also says whether one of the phase's own timeouts is among its causes.
        """
        found = list(self._causes(error, set(), implicit=False))
        carried = [self._failures[id(each)] for each in found if id(each) in self._failures]
        began = min((each.call.began for each in carried if each.call), default=math.inf)
        beside = [
            each
            for each in self._failures.values()
            if each.call and not each.call.scope.outer and each.raised > began and not self._was_handled(each)
        ]
        timed_out = any(isinstance(each, TimeoutError) and id(each) not in self._failures for each in found)
        return list(dict.fromkeys(each.key for each in [*carried, *beside])), timed_out

    def attach_originals(self) -> None:
        """Only once the phase is over, so that a traceback which it makes reads the same in a replay."""
        for failure in list(self._failures.values()):
            if failure.original:
                failure.error.__cause__ = failure.original

    def _causes(self, error: Any, seen: set[int], *, implicit: bool) -> Iterator[BaseException]:
        if error is None or id(error) in seen:
            return
        seen.add(id(error))
        if failure := self._failures.get(id(error)):
            if not (implicit and self._was_handled(failure)):
                yield error
            return
        yield error
        for cause in (error.__cause__, *getattr(error, "exceptions", ())):
            yield from self._causes(cause, seen, implicit=implicit)
        yield from self._causes(error.__context__, seen, implicit=True)

    def _was_handled(self, failure: _Failure) -> bool:
        """Its branch went on to another call."""
        return failure.call is not None and self._last_call[failure.call.owner] > failure.raised
