"""Who runs each run of a PostgreSQL ledger, and the requests that wait for them."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from ...errors import LedgerError
from ..log import Request
from .database import Database
from .server import Connection
from .session import Hold, is_locked, try_lock

_REQUEST = """INSERT INTO requests VALUES (%s, %s)
    ON CONFLICT (run_id) DO UPDATE SET action = excluded.action WHERE requests.action != 'cancel'"""
_WITHDRAW = "DELETE FROM requests WHERE run_id = %s AND action = 'pause'"


class PostgresHolds:
    def __init__(self, database: Database) -> None:
        self._database, self.check_writable = database, database.check_writable

    def take(self, run_id: str) -> bool:
        database = self._database
        database.check_writable()
        with database.mutex:
            if run_id in database.holders:  # the server would grant a connection its own lock again
                return False
            while not (session := min(database.sessions, key=lambda each: each.runs)).is_available():
                del database.sessions[database.sessions.index(session) :]  # at the limit, share those that are open
            database.holders[run_id] = session
            session.runs += 1

        def lock(db: Connection) -> bool:
            if run_id in session.holds:  # the connection broke, and the new one has tried for it already
                return not session.holds[run_id].lost
            session.holds[run_id] = Hold()  # first, so that whatever cuts this short, `release` unlocks
            return try_lock(db, run_id)

        taken = False
        try:
            return (taken := database.use(lock, run_id))
        finally:
            if not taken:
                self.release(run_id)

    def confirm(self, run_id: str) -> None:
        self._database.hold_of(run_id)

    def release(self, run_id: str) -> None:
        if session := self._database.holders.get(run_id):
            try:
                session.release(run_id)
            finally:
                with self._database.mutex:
                    session.runs -= self._database.holders.pop(run_id, None) is not None

    def held(self, run_id: str) -> bool:
        return self._database.use(lambda db: is_locked(db, run_id), run_id)

    def request(self, run_id: str, action: Request | None) -> None:
        self._database.check_writable()
        self._database.use(
            lambda db: db.execute(_REQUEST, [run_id, action]) if action else db.execute(_WITHDRAW, [run_id])
        )

    def requested(self, run_id: str) -> Request | None:
        """A runner asks before every step and call, so this is also where it learns that it has lost its hold."""
        self._database.hold_of(run_id)
        found = self._database.optional("SELECT action FROM requests WHERE run_id = %s", run_id, run_id=run_id)
        self._database.hold_of(run_id)
        return found[0][0] if found else None

    def is_undisturbed(self, run_id: str, *, files: bool) -> bool:
        return False  # only the server knows

    def undisturbed(self, run_ids: Collection[str]) -> set[str]:
        """One query on each connection that holds any, which also shows whether that is alive."""
        database, found = self._database, set[str]()
        by_session: defaultdict[object, list[str]] = defaultdict(list)
        for run_id in run_ids:
            by_session[database.holders.get(run_id)].append(run_id)
        for held in by_session.values():
            with suppress(LedgerError):
                asked = database.optional("SELECT run_id FROM requests WHERE run_id = ANY(%b)", held, run_id=held[0])
                for run_id in held:
                    database.hold_of(run_id)
                found |= set(held).difference(run_id for (run_id,) in asked)
        return found
