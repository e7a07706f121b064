"""The SQLite back end of `Log`: one connection, shared by the threads of a process."""

import os
import socket
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from ...chain import Row, as_row
from ...errors import BadInput
from .. import refusals
from ..log import PAGE_BYTES, IndexedMemory, Request, is_one_statement
from . import file, memories, schema
from .locks import LockFile
from .memories import ROW

T = TypeVar("T")

_INSERT = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT), ?)"
_UNLOCKED = nullcontext()
_OPENING = "(kind = 'started' OR kind = 'forked')"


class SqliteLog:
    def __init__(self, where: str, *, readonly: bool, create: bool) -> None:
        self.location = where
        self._path = where if where == ":memory:" else os.path.realpath(where)
        self._readonly = readonly
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._stand_in: sqlite3.Connection | None = None
        self._locks: LockFile | None = None
        self._holds: dict[str, bytes | None] = {}  # for each, the last ring after which it had no request
        self._queue: dict[int, Row] = {}
        self._closed = False
        self._complete = True
        self._stand_in_version = self._inode = 0
        try:
            with _fork:
                _files.update([self] if self._path != ":memory:" else [])
            with self._mutex:  # so that a fork in another thread waits
                self._open(create)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError | UnicodeDecodeError):
                raise file.explained(error, where) from None
            raise

    def _open(self, create: bool) -> None:
        condition = "empty"
        if self._path != ":memory:":
            file.check_path(self._path, self.location, readonly=self._readonly, create=create)
            if os.path.exists(self._path):
                condition = schema.condition(self._db(), self.location)
            self._locks = LockFile.open(
                self._path + "-lock", create=not self._readonly and (create or condition != "empty")
            )
        if condition == "empty" and not create:
            with self._writing():  # whoever is creating it holds this lock
                condition = schema.condition(self._db(), self.location)
            if condition == "empty":
                raise BadInput(f"{self.location} is empty, not a ledger. Check the path, or start a run there first.")
        if self._readonly:
            self._complete = condition != "incomplete"
            return
        with self._writing():
            file.use_wal(self._db())
            if condition != "ready" and (condition := schema.condition(self._db(), self.location)) != "ready":
                self._transaction(schema.guard if condition == "unguarded" else schema.migrate)
                file.checkpoint(self._db())
        if self._path != ":memory:":
            self._inode = os.stat(self._path).st_ino

    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._closed:
                raise refusals.closed(self.location)
            self._check_in_place()
            self._connection = file.connect(self._path, readonly=self._readonly)
        return self._connection

    def _check_in_place(self) -> None:
        if self._inode:
            file.check_in_place(self._path, self._inode, self.location)

    def _caches(self) -> sqlite3.Connection:
        if self._complete:
            return self._db()
        ((version,),) = self._db().execute("PRAGMA data_version").fetchall()
        if self._stand_in and version != self._stand_in_version:  # a writer has been here, and will have mended them
            self._stand_in.close()
            self._stand_in, self._complete = None, schema.condition(self._db(), self.location) != "incomplete"
            return self._caches()
        self._stand_in, self._stand_in_version = self._stand_in or schema.stand_in(self._db()), version
        return self._stand_in

    def _mend_caches(self) -> None:
        if self._readonly:
            self._complete = False
        else:
            self.rebuild()

    def _check_index(self) -> None:
        with self._mutex:
            if self._complete and not self._use(lambda: memories.sealed(self._db())):
                self._mend_caches()

    def _writing(self) -> AbstractContextManager[None]:
        return self._locks or _UNLOCKED

    def _transaction(self, work: Callable[[sqlite3.Connection], object]) -> None:
        db = self._db()
        with db:
            db.execute("BEGIN IMMEDIATE")
            work(db)

    def _use(self, work: Callable[[], T], retry: bool = True) -> T:
        with self._mutex:
            try:
                return work()
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                if not (retry and isinstance(error, sqlite3.Error) and memories.is_cache_fault(error)):
                    raise file.explained(error, self.location) from error
            self._mend_caches()
            return self._use(work, retry=False)

    def _write(self, work: Callable[[sqlite3.Connection], object], retry: bool = True) -> None:
        self._check_writable()

        def locked() -> None:
            with self._writing():
                self._transaction(work)

        self._use(locked, retry)

    def _check_writable(self) -> None:
        if self._readonly:
            raise refusals.read_only(self.location)

    def _events(self, clause: str, *values: object) -> list[Row]:
        def read() -> list[Row]:
            rows: list[Row] = []
            room = PAGE_BYTES
            cursor = self._db().execute(f"SELECT {ROW} FROM events WHERE {clause}", values)
            for row in cursor:
                rows.append(as_row(row))
                if (room := room - len(row[8])) < 0:
                    break
            cursor.close()
            return rows

        return self._use(read)

    def _cached(self, query: str, *values: object) -> list[Any]:
        return self._use(lambda: self._caches().execute(query, values).fetchall())

    def identity(self) -> str:
        if self._path == ":memory:":
            return f"{os.getpid()}:{id(self)}"
        return f"{socket.gethostname()}:{os.stat(self._path).st_ino}:{self._path}"

    def append(self, rows: Iterable[Row], snapshot: tuple[str, bytes] | None = None) -> None:
        batch: Any = rows if isinstance(rows, list) else None
        if is_one_statement(rows, snapshot):
            return self._append_one(batch[0])

        def work(db: sqlite3.Connection) -> None:
            for row in rows:
                self._insert(db, row)
                memories.index(db, row)
            if snapshot:
                db.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?)", snapshot)

        self._write(work, retry=batch is not None)
        if batch and batch[-1].kind == "finished":
            with self._mutex, self._writing():
                file.checkpoint(self._db())
        return None

    def _append_one(self, row: Row) -> None:
        """Rows that queue up while one thread commits go in the next commit together, and so share one sync."""
        queue, ticket = self._queue, id(row)
        queue[ticket] = row
        try:
            with self._mutex:
                if ticket not in queue:
                    return
                with self._locks or _UNLOCKED:
                    db = self._connection or self._db()
                    if len(queue) == 1 or not self._append_together(db, dict(queue)):
                        self._insert(db, row)
        except sqlite3.Error as error:
            raise file.explained(error, self.location) from error
        finally:
            queue.pop(ticket, None)

    def _append_together(self, db: sqlite3.Connection, rows: dict[int, Row]) -> bool:
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany(_INSERT, rows.values())
        except sqlite3.Error:
            return False  # each thread then tries alone, and gets its own error
        for ticket in rows:
            self._queue.pop(ticket, None)
        return True

    def _insert(self, db: sqlite3.Connection, row: Row) -> None:
        try:
            db.execute(_INSERT, row)
        except sqlite3.IntegrityError:
            raise refusals.taken(row) from None

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        return self._events("run_id = ? AND seq > ? ORDER BY seq LIMIT ?", run_id, after, limit)

    def last(self, run_id: str) -> Row | None:
        return next(iter(self._events("run_id = ? ORDER BY seq DESC LIMIT 1", run_id)), None)

    def openings(self, before: str | None, limit: int) -> list[Row]:
        bound = "coalesce((SELECT pos FROM events WHERE run_id = ? ORDER BY seq LIMIT 1), 1 << 62)"
        return self._events(f"{_OPENING} AND pos < {bound} ORDER BY pos DESC LIMIT ?", before, limit)

    def run_ids(self) -> list[str]:
        query = "SELECT DISTINCT CAST(run_id AS TEXT) FROM events ORDER BY run_id"
        return self._use(lambda: [run_id for (run_id,) in self._db().execute(query)])

    def snapshot(self, run_id: str) -> bytes | None:
        found = self._complete and self._cached("SELECT CAST(body AS BLOB) FROM snapshots WHERE run_id = ?", run_id)
        return found[0][0] if found else None

    def snapshot_ids(self) -> list[str]:
        query = "SELECT CAST(run_id AS TEXT) FROM snapshots WHERE run_id IS NOT NULL"
        return [run_id for (run_id,) in self._cached(query)] if self._complete else []

    def hold(self, run_id: str) -> bool:
        self._check_writable()
        with self._mutex:
            self._check_in_place()
            self._check_index()
            if run_id in self._holds or (self._locks and not self._locks.hold(run_id)):
                return False
            self._holds[run_id] = None
            return True

    def release(self, run_id: str) -> None:
        with self._mutex:
            if run_id in self._holds and self._locks:
                self._locks.release(run_id)
            self._holds.pop(run_id, None)

    def held(self, run_id: str) -> bool:
        with self._mutex:
            if self._locks is None and self._path != ":memory:" and not self._closed:
                self._locks = LockFile.open(self._path + "-lock", create=False)
            return self._locks.held(run_id) if self._locks else run_id in self._holds

    def request(self, run_id: str, action: Request | None) -> None:
        def work(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM requests WHERE run_id = ? AND action IS NOT 'cancel'", (run_id,))
            if action:
                db.execute("INSERT OR IGNORE INTO requests VALUES (?, ?)", (run_id, action))

        self._write(work)
        if self._locks:
            self._use(self._locks.ring)

    def requested(self, run_id: str) -> Request | None:
        ring = self._locks.last_ring() if self._locks else None
        if ring is not None and self._holds.get(run_id) == ring:
            return None
        found = self._cached("SELECT action FROM requests WHERE run_id = ? AND action IN ('pause', 'cancel')", run_id)
        if not found and run_id in self._holds:
            self._holds[run_id] = ring
        return found[0][0] if found else None

    def memories(
        self, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int
    ) -> list[IndexedMemory]:
        return self._use(lambda: memories.search(self._caches(), bank, kind, words, before, limit))

    def memories_of(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        return self._use(lambda: memories.of_run(self._caches(), run_id, after, limit))

    def tallies(self, bank: str) -> dict[str, tuple[int, int]]:
        return self._use(lambda: memories.tallies(self._caches(), bank))

    def rebuild(self) -> None:
        self._write(schema.migrate, retry=False)

    def backup(self, path: str) -> None:
        def copy(source: sqlite3.Connection) -> None:
            target = sqlite3.connect(path)
            try:
                source.backup(target)
            except sqlite3.Error as error:
                raise file.explained(error, path) from error
            finally:
                target.close()

        self._use(lambda: copy(self._db()))

    def disconnect(self) -> None:
        """The last connection to close makes a checkpoint, so this too happens under the writers' lock."""
        connection, self._connection = self._connection, None
        if connection:
            with nullcontext() if self._readonly else self._writing():
                connection.close()

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            self.disconnect()
            for run_id in list(self._holds):
                self.release(run_id)
            for resource in (self._locks, self._stand_in):
                if resource:
                    resource.close()
            self._locks = self._stand_in = None


# A SQLite connection must not cross a fork: the child would believe that it holds the parent's locks. So each one is
# closed before a fork, and opened again on next use.
_files: "weakref.WeakSet[SqliteLog]" = weakref.WeakSet()
_forking: list[SqliteLog] = []
_fork = threading.Lock()
# pyright: reportPrivateUsage=false


def _before_fork() -> None:
    _fork.acquire()
    _forking.extend(_files)
    for log in _forking:
        log._mutex.acquire()
        log.disconnect()


def _after_fork(child: bool) -> None:
    while _forking:
        log = _forking.pop()
        if child:
            log._holds.clear()
            log._queue.clear()
        log._mutex.release()
    _fork.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
