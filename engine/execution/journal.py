"""The one way in which events are written: ask the machine, append, fold. Only a run's holder has a journal."""

import os
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...events.chain import MAX_EVENT_BYTES, Row, seal
from ...events.errors import RunHeld, StorageFailed, ValueRefused
from ...events.models import FORMAT
from ...events.reader import check_id
from ...events.storage.log import Log
from ...events.values.delta import size
from ...events.values.tree import Tree
from ...projections import LoopState, snapshots
from ..machine import RESHAPING, check_move, iteration_of, machine_of
from ..store import RunStore

_SNAPSHOT_AFTER = 24_000  # bytes of events; more where the last snapshot was larger, which keeps the cost linear


@contextmanager
def holding(log: Log, run_id: str) -> Generator[None]:
    check_id(run_id)
    if not log.hold(run_id):
        raise RunHeld(f"run {run_id!r} is already running: another runner holds it. Pause it first, or wait for it.")
    try:
        yield
    finally:
        log.release(run_id)


class Journal:
    def __init__(self, log: Log, run_id: str, view: LoopState, snapshot: int = 0, weight: int = 0) -> None:
        self.view = view
        self.lock = threading.RLock()
        self.in_sync = True  # False while the view is ahead of the log, and for good if a commit fails
        self._log, self._id, self._pid = log, run_id, os.getpid()
        self._machine = machine_of(view) if view.seq else None
        self._room = max(snapshot, _SNAPSHOT_AFTER) - weight
        self._rows: list[Row] = []
        self._epoch: int | None = None  # the monotonic time at which the run's active time was 0

    @classmethod
    def open(cls, store: RunStore, run_id: str) -> "Journal":
        return cls(store.log, run_id, *store.load_with_sizes(run_id))

    def write(self, kind: str, fields: dict[str, Any]) -> None:
        """Add an event and commit, along with any added before it."""
        with self.lock:
            if not (self.in_sync or self._rows):
                raise StorageFailed(f"run {self._id!r} cannot go on after a failed write. Resume it.")
            self.add(kind, fields)
            self.commit()

    def commit(self) -> None:
        rows, self._rows = self._rows, []
        if os.getpid() != self._pid:
            raise RunHeld(
                f"run {self._id!r} is held by the process that this one was forked from, which alone may write."
            )
        snapshot = None
        if self._room < 0 or self.view.status != "running":
            snapshot = self._id, snapshots.pack(self.view)
            self._room = max(len(snapshot[1]), _SNAPSHOT_AFTER)
        self._log.append(rows, snapshot)
        self.in_sync = True

    def add(self, kind: str, fields: dict[str, Any]) -> None:
        view, now = self.view, time.monotonic_ns() // 1000
        if kind == "resumed" or kind == "started":
            self._epoch = now - view.active
        active = view.active if self._epoch is None else now - self._epoch
        place = iteration_of(view, kind), view.phase or fields.pop("phase")
        row, event = seal(
            view.head, (self._id, view.seq + 1, kind, FORMAT, time.time_ns() // 1000, active, *place), fields
        )
        if self._machine:
            check_move(self._machine, view, event)
        self.in_sync = False
        view.apply(event)
        self._rows.append(row)
        self._room -= len(row.payload)
        if kind in RESHAPING:
            self._machine = machine_of(view)

    @staticmethod
    def check_fits(tree: Tree, what: str) -> None:
        """For what will be written only after money has been spent on it."""
        if size(tree) > MAX_EVENT_BYTES - 2**21:
            raise ValueRefused("an event may take 64 MB at most. Keep large data in files", what)
