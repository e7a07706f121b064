"""The events and snapshots of a SQLite ledger."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...chain import Row, as_row
from ...errors import LedgerError
from .. import refusals, tables
from ..earlier_snapshots import Snapshot, keep_if_due
from ..log import PAGE_BYTES, Commit
from ..runs import ERASED, IS_ERASED
from ..sql import Execute
from . import file, index, schema
from .database import Database

_INSERT = schema.INSERT_AT.replace("?", "NULL", 1)
_SNAPSHOT = "INSERT OR REPLACE INTO snapshots VALUES (?, ?)"


class SqliteEvents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs = index.runs_in(database.connection)
        self._queue: dict[int, Row] = {}
        database.in_child.append(self._queue.clear)

    def append(self, rows: Iterable[Row], snapshot: Snapshot | None = None, *, imported: bool = False) -> None:
        batch: Any = rows
        is_list = batch.__class__ is list
        if is_list and len(batch) == 1 and not (snapshot or imported) and tables.changes_none(batch[0]):
            self._append_one(batch[0])
        else:
            self._commit(lambda _: [(rows, snapshot)], retry=is_list, imported=imported)

    def append_each(self, commits: Sequence[Commit]) -> list[LedgerError | None]:
        try:
            self._commit(lambda _: commits)
        except LedgerError as error:
            return [error] if len(commits) == 1 else [self.append_each([commit])[0] for commit in commits]
        return [None] * len(commits)

    def append_if(self, run_id: str, decide: Callable[[Execute], Commit | None]) -> None:
        decided: list[Commit] = []

        def once(execute: Execute) -> list[Commit]:
            decided.extend(filter(None, [] if decided else [decide(execute)]))
            return decided

        self._commit(once)

    def _commit(
        self,
        commits: Callable[[Execute], Sequence[tuple[Iterable[Row], Snapshot | None]]],
        *,
        retry: bool = True,
        imported: bool = False,
    ) -> None:
        database, wake, ended = self._database, False, False

        def work(db: sqlite3.Connection) -> None:
            nonlocal wake, ended
            execute = index.executing(db)
            for rows, snapshot in commits(execute):
                for row in rows:
                    _insert(db, row)
                    if imported or not tables.changes_none(row):
                        index.add(db, row, self._runs)
                        wake |= tables.add(execute, row, self._runs, imported=imported)
                        ended |= row.kind == "finished"
                if snapshot:
                    execute(_SNAPSHOT, snapshot.run_id, snapshot.body)
                    keep_if_due(execute, snapshot)

        database.write(work, retry=retry)
        if wake:
            database.signal()
        if ended:
            with database.mutex, database.writing():
                file.checkpoint(database.connection())

    def _append_one(self, row: Row) -> None:
        """Rows that queue up while one thread commits go in the next commit together, and so share one sync."""
        database, queue, ticket = self._database, self._queue, id(row)
        database.check_writable()
        queue[ticket] = row
        try:
            with database.mutex:
                if ticket not in queue:
                    return
                with database.writing():
                    db = database.connection()
                    if len(queue) == 1 or not self._append_together(db, dict(queue)):
                        _insert(db, row)
        except sqlite3.Error as error:
            raise file.explained(error, database.location) from error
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

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        return self._select("run_id = ? AND seq > ? ORDER BY seq LIMIT ?", run_id, after, limit)

    def last(self, run_id: str) -> Row | None:
        return next(iter(self._select("run_id = ? ORDER BY seq DESC LIMIT 1", run_id)), None)

    def has_imported(self, run_id: str, since: int = 0) -> bool:
        return bool(self._database.query(tables.HAS_IMPORTED, run_id, since))

    def run_ids(self) -> list[str]:
        query = f"SELECT DISTINCT CAST(run_id AS TEXT) FROM events WHERE run_id NOT IN ({ERASED}) ORDER BY run_id"
        return [run_id for (run_id,) in self._database.query(query)]

    def _select(self, clause: str, *values: object) -> list[Row]:
        def read(db: sqlite3.Connection) -> list[Row]:
            rows: list[Row] = []
            room = PAGE_BYTES
            cursor = db.execute(f"SELECT {index.ROW} FROM events WHERE {clause}", values)
            for row in cursor:
                rows.append(as_row(row))
                if (room := room - len(row[8])) < 0:
                    break
            cursor.close()
            return rows

        return self._database.use(lambda db: file.with_strict_text(db, read))


def _insert(db: sqlite3.Connection, row: Row) -> None:
    try:
        db.execute(_INSERT, row)
    except sqlite3.IntegrityError:
        raise refusals.taken(row) from None


class SqliteSnapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, run_id: str) -> bytes | None:
        found = self._database.query("SELECT CAST(body AS BLOB) FROM snapshots WHERE run_id = ?", run_id)
        return found[0][0] if found else None

    def put(self, run_id: str, snapshot: bytes | None) -> None:
        def work(execute: Execute) -> None:
            if snapshot and not execute(IS_ERASED, run_id):
                execute(_SNAPSHOT, run_id, snapshot)
            else:
                execute("DELETE FROM snapshots WHERE run_id = ?", run_id)

        self._database.change(work)

    def run_ids(self) -> list[str]:
        query = "SELECT CAST(run_id AS TEXT) FROM snapshots WHERE run_id IS NOT NULL"
        return [run_id for (run_id,) in self._database.query(query)]
