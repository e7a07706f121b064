"""The one way in which events are written: ask the machine, append, fold. Only a run's holder has a journal."""

import os
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

from ...events.chain import Row, seal
from ...events.errors import Damaged, RunHeld, StorageFailed
from ...events.lifecycle import KIND_OF, KINDS
from ...events.models import Event
from ...events.reader import check_id
from ...events.storage.log import Log
from ...projections import LoopState, snapshots
from ..machine import RunMachine, iteration_of
from ..store import RunStore

_SNAPSHOT_AFTER = 24_000  # bytes of events; more where the last snapshot was larger, which keeps the cost linear


@contextmanager
def holding(log: Log, run_id: str) -> Generator[None]:
    check_id(run_id)
    if not log.holds.take(run_id):
        raise RunHeld(f"run {run_id!r} is already running: another runner holds it. Pause it first, or wait for it.")
    try:
        yield
    finally:
        log.holds.release(run_id)


def check_not_cut(log: Log, run_id: str, events: int) -> None:
    """Going on with a run that has lost its last events would pay for them again, and overwrite the evidence."""
    try:
        seen = snapshots.events_seen(log.snapshots.get(run_id) or b"")
    except (ValueError, TypeError, LookupError, StorageFailed):
        return
    if seen > events:
        gone = f"events {events + 1} to {seen} are" if seen > events + 1 else "it is"
        way = "fork it to go on from what is left" if events else "choose another id"
        why = f"{gone} missing: the run's snapshot shows that it once had {seen} events. If they are lost, {way}"
        raise Damaged(run_id, events + 1, why)


class Journal:
    def __init__(self, log: Log, run_id: str, view: LoopState, snapshot: int = 0, weight: int = 0) -> None:
        self.view = view
        self.lock = threading.RLock()
        self.in_sync = True  # False while the view is ahead of the log, and for good if a commit fails
        self._log, self._id, self._pid = log, run_id, os.getpid()
        self._machine = RunMachine(view) if view.seq else None
        self._room = max(snapshot, _SNAPSHOT_AFTER) - weight
        self._rows: list[Row] = []
        self._snapshot: tuple[str, bytes] | None = None
        self._epoch: int | None = None  # the monotonic time at which the run's active time was 0

    @classmethod
    def open(cls, store: RunStore, run_id: str) -> "Journal":
        loaded = store.load_with_sizes(run_id)
        if not loaded.snapshot_bytes:
            check_not_cut(store.log, run_id, loaded.view.seq)
        return cls(store.log, run_id, *loaded)

    def write(self, event: Event) -> None:
        """Add an event and commit, along with any added before it."""
        with self.lock:
            if not (self.in_sync or self._rows):
                raise StorageFailed(f"run {self._id!r} cannot go on after a failed write. Resume it.")
            self.add(event)
            self.commit()

    def commit(self) -> None:
        rows, self._rows = self._rows, []
        if os.getpid() != self._pid:
            raise RunHeld(
                f"run {self._id!r} is held by the process that this one was forked from, which alone may write."
            )
        snapshot, self._snapshot = self._snapshot, None
        self._log.events.append(rows, snapshot)
        if self.view.status != "running":
            self._log.holds.confirm(self._id)
        self.in_sync = True

    def add(self, event: Event) -> None:
        """Seal the event, which fills in its columns, fire its trigger and fold it. `commit` then stores it."""
        view, now = self.view, time.monotonic_ns() // 1000
        name = KIND_OF[type(event)]
        kind = KINDS[name]
        if kind.status == "running":
            self._epoch = now - view.active
        active = view.active if self._epoch is None else now - self._epoch
        snapshot = None
        if view.seq and (self._room < 0 or (kind.status or view.status) != "running"):
            snapshot = snapshots.pack(view)
            vars(event)["snapshot"] = snapshots.digest(snapshot)
        place = iteration_of(view, name), view.phase or event.phase
        row = seal(
            view.head, (self._id, view.seq + 1, name, kind.version, time.time_ns() // 1000, active, *place), event
        )
        if self._machine:
            self._machine.fire(view, event)
        self.in_sync = False
        view.apply(event)
        self._rows.append(row)
        if snapshot:
            self._snapshot, self._room = (self._id, snapshot), max(len(snapshot), _SNAPSHOT_AFTER)
        self._room -= len(row.payload)
        if kind.redefines:
            self._machine = RunMachine(view)
