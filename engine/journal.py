"""The one way in which events are written: ask the machine, append, fold. Only a run's holder has a journal."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from copy import copy

from ..events.chain import Row, seal
from ..events.errors import Damaged, LedgerError, RunHeld, StorageFailed
from ..events.lifecycle import KIND_OF, KINDS
from ..events.models import Event
from ..events.reader import check_id
from ..events.storage.earlier_snapshots import Snapshot
from ..events.storage.log import Commit, Log
from ..events.storage.sql import Execute
from ..projections import LoopState, snapshots
from .machine import RunMachine, iteration_of

_SNAPSHOT_AFTER = 24_000  # bytes of events; more where the last snapshot was larger, which keeps the cost linear


@contextmanager
def holding(log: Log, run_id: str) -> Generator[None]:
    take_hold(log, run_id)
    try:
        yield
    finally:
        log.holds.release(run_id)


def take_hold(log: Log, run_id: str) -> None:
    check_id(run_id)
    if not log.holds.take(run_id):
        raise RunHeld(f"run {run_id!r} is already running: another runner holds it. Pause it first, or wait for it.")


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
    """Adding an event touches no disk, so the fold runs ahead of the log until the next commit."""

    def __init__(self, log: Log, run_id: str, view: LoopState, snapshot: int = 0, weight: int = 0) -> None:
        self.view = view
        self.lock = threading.RLock()  # around the fold
        self.writing = threading.Lock()  # around a commit
        self.committed = view.seq
        self.failure: BaseException | None = None  # after which only the log knows what happened
        self.before_commit: Callable[[], None] | None = None
        self._log, self._id, self._pid = log, run_id, os.getpid()
        self._machine = RunMachine(view) if view.seq else None
        self._room = max(snapshot, _SNAPSHOT_AFTER) - weight
        self._rows: list[Row] = []
        self._snapshot: Snapshot | None = None
        self._epoch: int | None = None  # the monotonic time at which the run's active time was 0

    def write(self, event: Event) -> None:
        """Add an event and commit, along with any added before it."""
        self.add(event)
        self.commit()

    def add(self, event: Event) -> None:
        """Seal the event, which fills in its columns, fire its trigger and fold it."""
        name = KIND_OF[type(event)]
        kind = KINDS[name]
        with self.lock:
            if self.failure:
                self.check()
            view, now = self.view, time.monotonic_ns() // 1000
            if kind.status == "running":
                self._epoch = now - view.active
            active = view.active if self._epoch is None else now - self._epoch
            snapshot = None
            if view.seq and (self._room < 0 or (kind.status or view.status) != "running"):
                snapshot = snapshots.pack(view)
                vars(event)["snapshot"] = snapshots.digest(snapshot)
            place = iteration_of(view, name), view.phase or event.phase
            columns = self._id, view.seq + 1, name, kind.version, time.time_ns() // 1000, active, *place
            row = seal(view.head, columns, event)
            if self._machine:
                self._machine.fire(view, event)
            try:
                view.apply(event)
                self._rows.append(row)
            except BaseException as error:
                self.failure = error
                raise
            if snapshot:
                self._snapshot, self._room = (
                    Snapshot(self._id, row.seq - 1, snapshot),
                    max(len(snapshot), _SNAPSHOT_AFTER),
                )
            self._room -= len(row.payload)
            if kind.redefines:
                self._machine = RunMachine(view)

    def commit(self) -> None:
        with self.writing:
            try:
                if commit := self.prepared():
                    self._log.events.append(*commit)
                    self.stored(commit)
            except BaseException as error:
                self.failure = self.failure or error
                raise

    def commit_after(self, decide: Callable[[Execute], None]) -> None:
        """Commit what `decide` adds, in the transaction in which it looked."""
        commits: list[Commit | None] = []

        def decided(execute: Execute) -> Commit | None:
            decide(execute)
            commits.append(self.pending())
            return commits[-1]

        with self.writing:
            try:
                if earlier := self.prepared():  # so that `decide` sees what they change
                    commits.append(earlier)
                    self._log.events.append(*earlier)
                    self.stored(earlier)
                    commits.clear()
                self._log.events.append_if(self._id, decided)
                if commits[-1]:
                    self.stored(commits[-1])
            except BaseException as error:
                if commits:
                    self.failure = self.failure or error
                raise

    def pending(self) -> Commit | None:
        """Takes the rows that are to be stored, for whoever holds `writing`."""
        if os.getpid() != self._pid:
            raise RunHeld(
                f"run {self._id!r} is held by the process that this one was forked from, which alone may write."
            )
        with self.lock:
            if self.failure:
                self.check()
            rows, snapshot, self._rows, self._snapshot = self._rows, self._snapshot, [], None
        return Commit(rows, snapshot) if rows else None

    def prepared(self) -> Commit | None:
        """`pending`, once whatever must be seen before those rows is written. Not for use inside a transaction."""
        commit = self.pending()
        if commit and self.before_commit:
            self.before_commit()
        return commit

    def stored(self, commit: Commit) -> None:
        if self.view.status != "running":
            self._log.holds.confirm(self._id)
        self.committed = commit.rows[-1].seq

    def check(self) -> None:
        if isinstance(self.failure, LedgerError | KeyboardInterrupt):
            raise copy(self.failure)
        if self.failure:
            raise StorageFailed(f"run {self._id!r} cannot go on after a failed write. Resume it.") from self.failure

    def close(self) -> None:
        """Commit what can be. Nothing that is still in flight may write afterwards."""
        try:
            if not self.failure:
                self.commit()
        finally:
            with self.writing, self.lock:
                self.failure = self.failure or StorageFailed(f"run {self._id!r} is no longer held by this runner.")


def commit_together(log: Log, journals: Iterable[Journal]) -> None:
    """With as few syncs as can be. An error is left as its journal's `failure`."""
    commits: dict[Journal, Commit] = {}
    locked: list[Journal] = []
    try:
        for journal in journals:
            journal.writing.acquire()
            locked.append(journal)
            try:
                if not journal.failure and (commit := journal.prepared()):
                    commits[journal] = commit
            except BaseException as failure:  # the other journals have given up their rows, which must be stored
                journal.failure = journal.failure or failure
        try:
            errors = log.events.append_each(list(commits.values())) if commits else []
        except BaseException as error:
            errors = [error] * len(commits)
        for (journal, commit), error in zip(commits.items(), errors, strict=True):
            try:
                if error:
                    raise error
                journal.stored(commit)
            except BaseException as failure:
                journal.failure = failure
    finally:
        for journal in locked:
            journal.writing.release()
