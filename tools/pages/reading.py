"""Verifies and summarises a run in one pass. A server keeps that for a long run, and then reads only what is new."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...engine import Damaged, Verification
from ...engine.records import Audit, Records, check_id
from ...projections import LoopState
from .summary import RunSummary

_LONG = 2000  # events
_RUNS = 8


class Reading:
    def __init__(self, records: Records, id: str) -> None:
        check_id(id)
        self.was_held = records.held(id)  # asked before the events are read, since a runner may leave meanwhile
        self.began = time.time_ns() // 1000
        self.is_new = True  # if not, its earlier events were checked only when it began
        self.summary = RunSummary(id)
        self._audit = Audit(self.summary.apply)
        self.verification = records.verify(id, self._audit)
        if not self.verification.ok:  # the bad event may be half folded
            self.summary, view = RunSummary(id), LoopState()
            for event in records.advance(id, view, self.verification.events) if self.verification.events else ():
                self.summary.apply(event, view)

    def catch_up(self, records: Records) -> bool:
        """False if the log no longer has the last event that was read."""
        id, view = self.verification.id, self._audit.view
        if records.hash_at(id, view.seq) != (view.seq, view.head.hex()):
            return False
        self.was_held = records.held(id)
        for event in records.stored_events(id, after=view.seq):
            self._audit.apply(event)
        self.verification, self.is_new = Verification(id, True, view.seq, view.head.hex()), False
        return True


class Readings:
    """Of the long runs that were last asked for."""

    def __init__(self) -> None:
        self._kept: dict[str, Reading] = {}
        self._locks: dict[str, threading.Lock] = {}

    def use(self, records: Records, id: str, anew: bool, draw: Callable[[Reading], str]) -> str:
        """A second request for a run waits for the first, and then has its reading."""
        with self._locks.setdefault(id, threading.Lock()):
            if (reading := self._kept.pop(id, None)) and not anew:
                with suppress(Damaged):  # since it was read, so a new reading says where
                    if reading.catch_up(records):
                        return self._keep(reading, draw(reading))
            reading = Reading(records, id)
            return self._keep(reading, draw(reading))

    def _keep(self, reading: Reading, page: str) -> str:
        if reading.verification.ok and reading.verification.events > _LONG:
            self._kept[reading.verification.id] = reading
            for oldest in list(self._kept)[:-_RUNS]:
                self.forget(oldest)
        return page

    def forget(self, id: str) -> None:
        self._kept.pop(id, None)
