"""The one connection to a SQLite ledger, which the threads of a process share."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from ...errors import BadInput, StorageFailed
from .. import refusals
from ..sql import Execute
from . import file, index, leftovers, schema
from .locks import PER_DESCRIPTOR, InUse, LockFile
from .rescue import Rescue
from .temporary_copy import TemporaryCopy

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_UNLOCKED = nullcontext()
REQUESTS, SCHEDULE = range(2)  # what a signal is about


class Database:
    def __init__(self, where: str, *, readonly: bool, create: bool) -> None:
        self.location = where
        self.in_memory = where == ":memory:"
        self.path = where if self.in_memory else os.path.realpath(where)
        self.mutex = threading.RLock()
        self.locks: LockFile | None = None
        self.closed = False
        self.in_child: list[Callable[[], object]] = []  # what the child of a fork must forget
        self._readonly = readonly
        self._connection: sqlite3.Connection | None = None
        self._copy: TemporaryCopy | None = None
        self._files: InUse | None = None
        self._rescue = Rescue(self.path, where)
        self._inode = 0
        self._signals = [b"", b""]  # where there is no lock file to hold them
        self._unchanging: object = None  # how the files looked, for a connection that assumes they never change
        try:
            with _fork:
                _files.update([] if self.in_memory else [self])
            with self.mutex:  # so that a fork in another thread waits
                self._open(create)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError | UnicodeDecodeError):
                raise file.explained(error, where) from None
            raise

    def _open(self, create: bool) -> None:
        condition = "empty"
        if not self.in_memory:
            file.check_path(self.path, self.location, readonly=self._readonly, create=create)
            if create:
                file.create_private(self.path)
            condition = self._condition()
            self.locks = LockFile.beside(self.path, create=not self._readonly and (create or condition != "empty"))
        if condition == "empty" and not create:
            with self.writing():  # whoever is creating it holds this lock
                condition = self._condition()
            if condition == "empty":
                raise BadInput(f"{self.location} is empty, not a ledger. Check the path, or start a run there first.")
        if self._readonly:
            if condition in ("old", "incomplete"):
                self.mend()
            return
        with self.writing():
            file.use_wal(self.connection())
            if condition != "ready":
                self._migrate()
            leftovers.remove_if_possible(self.connection(), self.path)
        if not self.in_memory:
            self._inode = os.stat(self.path).st_ino
            self._mark_in_use(self.connection())

    def _condition(self) -> schema.Condition:
        return schema.condition(self._to_the_file(), self.location)

    def _migrate(self) -> None:
        """Under the writers' lock, so a process that raced with this one finds the work done."""
        condition = self._condition()
        with self.locks.all_runs() if self.locks and condition == "old" else nullcontext(True) as alone:
            if not alone:
                raise refusals.in_use_by_older_version(self.location)
            if condition != "ready":
                self._transaction(schema.guard if condition == "unguarded" else schema.migrate)
                file.checkpoint(self.connection())

    def connection(self) -> sqlite3.Connection:
        """For whoever holds the mutex."""
        if self._unchanging and self._unchanging != file.looks(self.path):
            self.disconnect()
        if self._copy and self._copy.is_behind(self._to_the_file()):
            if self._condition() in ("ready", "unguarded"):  # a writer has been here
                self._copy.close()
                self._copy = None
            else:
                self._copy.catch_up(self._to_the_file())
        return self._copy.connection if self._copy else self._connection or self._to_the_file()

    def _to_the_file(self) -> sqlite3.Connection:
        if self._connection is None:
            if self.closed:
                raise refusals.closed(self.location)
            if self._inode:
                file.check_in_place(self.path, self._inode, self.location)
            self._unchanging = self._readonly and file.is_out_of_reach(self.path) and file.looks(self.path)
            self._connection = file.connect(self.path, readonly=self._readonly, immutable=bool(self._unchanging))
            if self._inode or (self._readonly and not self.in_memory):
                self._mark_in_use(self._connection)
        return self._connection

    def _mark_in_use(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA schema_version").fetchall()  # which opens the `-wal`, if this database has one
        if not self._files and not self._unchanging and os.path.exists(self.path + "-shm"):
            self._files = InUse(self.path)

    def is_plainly_in_place(self) -> bool:
        """Takes no lock, so that an event loop can ask."""
        files, locks = self._files, self.locks
        return self.in_memory or bool(
            PER_DESCRIPTOR and files and locks and files.is_in_place() and locks.is_in_place()
        )

    def check_in_place(self) -> None:
        """Commits to a file that was deleted would succeed, and be lost."""
        if self.is_plainly_in_place():
            return
        with self.mutex:
            connection = self.use(lambda db: db)
            if self._files and not PER_DESCRIPTOR:
                self._files.renew()
            if self._files and not self._files.is_in_place():
                raise self._rescue.error(connection, self._files)
            if self.locks and not self.locks.is_in_place():
                raise StorageFailed(
                    f"{self.location}-lock was moved or deleted while the ledger was open, so runners can no longer "
                    f"keep each other out. The events are all in {self.location}: open it again, and resume."
                )

    def check_writable(self) -> None:
        if self._readonly:
            raise refusals.read_only(self.location)

    def writing(self) -> AbstractContextManager[None]:
        return self.locks or _UNLOCKED

    def mend(self) -> None:
        """Make what is missing or out of shape. A reader gets that in a copy."""
        if self._readonly:
            self._copy = TemporaryCopy(self._to_the_file())
        else:
            self.write(schema.migrate, retry=False)

    def _transaction(self, work: Work[T]) -> T:
        db = self.connection()
        with db:
            db.execute("BEGIN IMMEDIATE")
            return work(db)

    def use(self, work: Work[T], retry: bool = True) -> T:
        """Do the work, and again after mending if a cache was out of shape."""
        with self.mutex:
            try:
                try:
                    return work(self.connection())
                except sqlite3.Error as error:
                    if not (retry and index.is_cache_fault(error)):
                        raise
                self.mend()
                return work(self.connection())
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                files, is_garbled = self._files, getattr(error, "sqlite_errorname", "") == "SQLITE_CORRUPT"
                if is_garbled and files and self._connection and not (self._readonly or files.wal.is_in_place()):
                    raise self._rescue.error(self._connection, files) from error
                raise file.explained(error, self.location) from error

    def query(self, sql: str, /, *values: object) -> list[Any]:
        return self.use(lambda db: db.execute(sql, values).fetchall())

    select = query

    def change(self, work: Callable[[Execute], T], /, *, wake: bool = False, synced: bool = True) -> T:
        result = self.write(lambda db: work(index.executing(db)), synced=synced)
        if wake:
            self.signal()
        return result

    def signal(self, about: int = SCHEDULE) -> None:
        self._signals[about] = os.urandom(8)
        if locks := self.locks:
            self.use(lambda _: locks.signal(about))

    def last_signal(self, about: int) -> bytes:
        locks = self.locks
        return locks.last_signal(about) if locks else self._signals[about]

    def write(self, work: Work[T], retry: bool = True, *, synced: bool = True) -> T:
        """Do the work in one transaction."""
        self.check_writable()

        def locked(db: sqlite3.Connection) -> T:
            with self.writing(), nullcontext() if synced else _without_sync(db):
                return self._transaction(work)

        return self.use(locked, retry)

    def disconnect(self) -> None:
        """The last connection to close makes a checkpoint, so this too happens under the writers' lock."""
        connection, self._connection = self._connection, None
        if self._copy:
            self._copy.close()
        files, self._files, self._unchanging = self._files, None, None
        if connection:
            with nullcontext() if self._readonly else self.writing(), files.ending() if files else nullcontext():
                if files and not self._readonly and files.database.is_in_place() and not files.wal.is_in_place():
                    # Closing would write the deleted `-wal` over whatever others have committed since.
                    with suppress(OSError):
                        self._rescue.error(connection, files)  # which first saves what it holds
                        os.ftruncate(files.wal.descriptor, 0)
                connection.close()

    def close(self) -> None:
        with self.mutex:
            self.closed = True
            self.disconnect()
            if self.locks:
                self.locks.close()
            self.locks = self._copy = None


@contextmanager
def _without_sync(db: sqlite3.Connection) -> Generator[None]:
    """Checkpoints are still synced, so a power cut can lose this commit and nothing else."""
    db.execute("PRAGMA synchronous = NORMAL")
    try:
        yield
    finally:
        db.execute("PRAGMA synchronous = FULL")


# A SQLite connection must not cross a fork: the child would believe that it holds the parent's locks. So each one is
# closed before a fork, and opened again on next use.
_files: "weakref.WeakSet[Database]" = weakref.WeakSet()
_forking: list[Database] = []
_fork = threading.Lock()


def _before_fork() -> None:
    _fork.acquire()
    _forking.extend(_files)
    for database in _forking:
        database.mutex.acquire()
        database.disconnect()


def _after_fork(child: bool) -> None:
    while _forking:
        database = _forking.pop()
        for forget in database.in_child if child else ():
            forget()
        database.mutex.release()
    _fork.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
