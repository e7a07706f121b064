"""The PostgreSQL back end of `Log`: a few connections, opened as the threads of a process come to need them."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from copy import copy
from tempfile import TemporaryFile
from typing import LiteralString, TypeVar

import psycopg
from psycopg import errors

from ...chain import Row
from ...errors import BadInput
from ...values.masking import declare_passwords
from .. import refusals
from ..log import IndexedMemory, Log, Request, is_one_statement
from ..url import Url
from . import copies, memories, schema
from .rows import Spool, insert, is_stored, select
from .server import Connection, connect, explained, transaction
from .session import Hold, Session, is_locked, try_lock

T = TypeVar("T")

_CONNECTIONS = 8  # at most; beyond that, held runs share them

_SNAPSHOT = "INSERT INTO snapshots VALUES (%s, %s) ON CONFLICT (run_id) DO UPDATE SET body = excluded.body"
_REQUEST = """INSERT INTO requests VALUES (%s, %s)
    ON CONFLICT (run_id) DO UPDATE SET action = excluded.action WHERE requests.action != 'cancel'"""
# One step down the index for each run, where DISTINCT would read every event.
_RUN_IDS = """WITH RECURSIVE ids(id) AS (SELECT min(run_id) FROM events
        UNION ALL SELECT (SELECT min(run_id) FROM events WHERE run_id > id) FROM ids WHERE id IS NOT NULL
    ) SELECT id FROM ids WHERE id IS NOT NULL"""
_IDENTITY = """SELECT concat_ws(':', system_identifier, pg_database.oid, 'events'::regclass::oid)
    FROM pg_control_system(), pg_database WHERE datname = current_database()"""


class PostgresLog:
    def __init__(self, url: Url, *, readonly: bool, create: bool) -> None:
        declare_passwords(url.passwords)
        self.location = url.shown
        self._url, self._readonly = url, readonly
        self._stand_in: Log | None = None
        self._closed = False
        self.forget()
        _logs.add(self)
        try:
            condition = self._use(lambda db: schema.condition(db, self.location))
            if condition == "empty" and not create:
                raise BadInput(f"there is no ledger in {self.location}. Check the URL, or start a run there first.")
            if condition != "ready" and not readonly:
                self._use(schema.migrate)
        except BaseException:
            self.close()
            raise

    def forget(self) -> None:
        """Begin with no connection and no hold, as the child of a fork must."""
        self._mutex = threading.Lock()
        self._sessions = [Session(self._url) for _ in range(_CONNECTIONS)]
        self._holders: dict[str, Session] = {}
        if self._closed:
            self.close()

    def _use(self, work: Callable[[Connection], T], run_id: str = "", stand_in: Callable[[Log], T] | None = None) -> T:
        """On the connection that holds the run, if one does. `stand_in` reads the same from caches kept in memory."""
        if stand_in and self._stand_in:
            return stand_in(self._stand_in)
        session = self._holders.get(run_id) or self._sessions[0]
        try:
            try:
                return session.use(work)
            except (errors.UndefinedTable, errors.InsufficientPrivilege) as error:  # a cache may have been dropped
                if not self._readonly and isinstance(error, errors.UndefinedTable):
                    session.use(self._mend)
                    return session.use(work)
                if not (self._readonly and stand_in):
                    raise
            self._stand_in = session.use(copies.stand_in)
            return stand_in(self._stand_in)
        except psycopg.Error as error:
            raise explained(error, self.location) from None

    def _mend(self, db: Connection) -> None:
        if schema.condition(db, self.location) == "incomplete":
            schema.migrate(db)

    def _check_writable(self) -> None:
        if self._readonly:
            raise refusals.read_only(self.location)

    def _hold(self, run_id: str) -> Hold:
        """Raises if the run was held here, and is no longer."""
        session = self._holders.get(run_id)
        hold = (session and session.holds.get(run_id)) or Hold()
        if hold.lost:
            raise copy(hold.lost)
        return hold

    def _events(self, run_id: str, where: LiteralString, order: LiteralString, *values: object) -> list[Row]:
        return [row for _, row in self._use(lambda db: select(db, where, order, *values), run_id)]

    def identity(self) -> str:
        return self._use(lambda db: db.execute(_IDENTITY).fetchall()[0][0])

    def append(self, rows: Iterable[Row], snapshot: tuple[str, bytes] | None = None) -> None:
        self._check_writable()
        if isinstance(rows, Sequence):
            self._append(rows, rows[-1] if rows else None, snapshot)
        else:
            with TemporaryFile() as file:
                spool = Spool(rows, file)
                self._append(spool, spool.last, snapshot)

    def _append(self, batch: Iterable[Row], last: Row | None, snapshot: tuple[str, bytes] | None) -> None:
        run_id = last.run_id if last else ""
        sent = False

        def work(db: Connection) -> None:
            nonlocal sent
            hold = self._hold(run_id)
            if not (sent and last and is_stored(db, last)):  # the connection may have broken after the commit
                sent, hold.writing = True, last and last.hash
                with nullcontext() if is_one_statement(batch, snapshot) else transaction(db):
                    memories.index(db, ((insert(db, row), row) for row in batch))
                    if snapshot:
                        db.execute(_SNAPSHOT, snapshot)
            hold.written = hold.writing

        self._hold(run_id)
        self._use(work, run_id)

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        return self._events(run_id, "run_id = %s AND seq > %s", "seq", run_id, after, limit)

    def last(self, run_id: str) -> Row | None:
        return next(iter(self._events(run_id, "run_id = %s", "seq DESC", run_id, 1)), None)

    def openings(self, before: str | None, limit: int) -> list[Row]:
        bound = "coalesce((SELECT pos FROM events WHERE run_id = %s ORDER BY seq LIMIT 1), 1::bigint << 62)"
        return self._events("", f"kind IN ('started', 'forked') AND pos < {bound}", "pos DESC", before, limit)

    def run_ids(self) -> list[str]:
        return self._use(lambda db: [run_id for (run_id,) in db.execute(_RUN_IDS)])

    def snapshot(self, run_id: str) -> bytes | None:
        def read(db: Connection) -> bytes | None:
            found = db.execute("SELECT body FROM snapshots WHERE run_id = %s", [run_id], binary=True).fetchone()
            return found[0] if found else None

        return self._use(read, run_id, lambda _: None)

    def snapshot_ids(self) -> list[str]:
        query = "SELECT run_id FROM snapshots"
        return self._use(lambda db: [run_id for (run_id,) in db.execute(query)], stand_in=lambda _: [])

    def hold(self, run_id: str) -> bool:
        self._check_writable()
        with self._mutex:
            if run_id in self._holders:  # the server would grant a connection its own lock again
                return False
            session = self._holders[run_id] = min(self._sessions, key=[*self._holders.values()].count)

        def take(db: Connection) -> bool:
            if run_id in session.holds:  # the connection broke, and the new one has tried for it already
                return not session.holds[run_id].lost
            session.holds[run_id] = Hold()  # first, so that whatever cuts this short, `release` unlocks
            return try_lock(db, run_id)

        taken = False
        try:
            return (taken := self._use(take, run_id))
        finally:
            if not taken:
                self.release(run_id)

    def release(self, run_id: str) -> None:
        if session := self._holders.get(run_id):
            try:
                session.release(run_id)
            finally:
                with self._mutex:
                    self._holders.pop(run_id, None)

    def held(self, run_id: str) -> bool:
        return self._use(lambda db: is_locked(db, run_id), run_id)

    def request(self, run_id: str, action: Request | None) -> None:
        self._check_writable()
        if action:
            self._use(lambda db: db.execute(_REQUEST, [run_id, action]))
        else:
            self._use(lambda db: db.execute("DELETE FROM requests WHERE run_id = %s AND action = 'pause'", [run_id]))

    def requested(self, run_id: str) -> Request | None:
        """A runner asks before every step and call, so this is also where it learns that it has lost its hold."""

        def read(db: Connection) -> Request | None:
            self._hold(run_id)
            found = db.execute("SELECT action FROM requests WHERE run_id = %s", [run_id]).fetchone()
            return found[0] if found else None

        self._hold(run_id)
        return self._use(read, run_id, lambda _: None)

    def memories(
        self, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int
    ) -> list[IndexedMemory]:
        asked = bank, kind, words, before, limit
        return self._use(lambda db: memories.search(db, *asked), "", lambda log: log.memories(*asked))

    def memories_of(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        asked = run_id, after, limit
        return self._use(lambda db: memories.of_run(db, *asked), run_id, lambda log: log.memories_of(*asked))

    def tallies(self, bank: str) -> dict[str, tuple[int, int]]:
        return self._use(lambda db: memories.tallies(db, bank), "", lambda log: log.tallies(bank))

    def rebuild(self) -> None:
        self._check_writable()
        self._use(lambda db: schema.migrate(db, rebuild=True))

    def backup(self, path: str) -> None:
        """On a connection of its own, so that runners in this process go on."""
        try:
            with closing(connect(self._url)) as db:
                copies.backup(db, path)
        except psycopg.Error as error:
            raise explained(error, self.location) from None

    def close(self) -> None:
        self._closed = True
        for session in self._sessions:
            session.close()
        self._holders.clear()
        if self._stand_in:
            self._stand_in.close()


_logs: "weakref.WeakSet[PostgresLog]" = weakref.WeakSet()
os.register_at_fork(after_in_child=lambda: [log.forget() for log in _logs])
