"""Who runs each run of a SQLite ledger, and the requests that wait for them."""

import sqlite3
from collections.abc import Collection
from contextlib import suppress

from ...errors import LedgerError, RunHeld
from ..log import Request
from . import index
from .database import REQUESTS, Database
from .locks import PER_DESCRIPTOR, LockFile


class SqliteHolds:
    def __init__(self, database: Database) -> None:
        self._database, self.check_writable = database, database.check_writable
        self._own: dict[str, bytes | None] = {}  # for each, the last signal after which it had no request
        database.in_child.append(self._own.clear)

    def take(self, run_id: str) -> bool:
        database = self._database
        database.check_writable()
        with database.mutex:
            database.check_in_place()
            if not database.use(index.is_intact):
                database.mend()
            if run_id in self._own or (database.locks and not database.locks.hold(run_id)):
                return False
            self._own[run_id] = None
            return True

    def confirm(self, run_id: str) -> None:
        database = self._database
        database.check_in_place()
        if not PER_DESCRIPTOR and database.locks and run_id in self._own and not database.locks.renew(run_id):
            raise RunHeld(f"this runner lost its hold, and another took over run {run_id!r}, so this one stops.")

    def release(self, run_id: str) -> None:
        database = self._database
        with database.mutex:
            if run_id in self._own and database.locks:
                database.locks.release(run_id)
            self._own.pop(run_id, None)

    def release_all(self) -> None:
        for run_id in list(self._own):
            self.release(run_id)

    def held(self, run_id: str) -> bool:
        database = self._database
        with database.mutex:
            if not (database.locks or database.in_memory or database.closed):
                database.locks = LockFile.beside(database.path, create=False)
            return database.locks.held(run_id) if database.locks else run_id in self._own

    def request(self, run_id: str, action: Request | None) -> None:
        def work(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM requests WHERE run_id = ? AND action IS NOT 'cancel'", (run_id,))
            if action:
                db.execute("INSERT OR IGNORE INTO requests VALUES (?, ?)", (run_id, action))

        self._database.write(work)
        self._database.signal(REQUESTS)

    def is_undisturbed(self, run_id: str, *, files: bool) -> bool:
        database = self._database
        return self._own.get(run_id) == database.last_signal(REQUESTS) and (not files or database.is_plainly_in_place())

    def undisturbed(self, run_ids: Collection[str]) -> set[str]:
        with suppress(LedgerError):
            if self._database.is_plainly_in_place():
                return {run_id for run_id in run_ids if not self.requested(run_id)}
        return set()

    def requested(self, run_id: str) -> Request | None:
        signal = self._database.last_signal(REQUESTS)
        if self._own.get(run_id) == signal:
            return None
        query = "SELECT action FROM requests WHERE run_id = ? AND action IN ('pause', 'cancel')"
        found = self._database.query(query, run_id)
        if not found and run_id in self._own:
            self._own[run_id] = signal
        return found[0][0] if found else None
