"""One connection, the runs that are held on it, and how both are won back when it breaks.

A hold is an advisory lock, which the server drops with its connection. A run's events go through that same connection,
so none is ever written without the hold.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from ...errors import LedgerError, RunHeld, StorageFailed
from .. import refusals
from ..log import BUSY_TIMEOUT
from ..url import Url
from .server import Connection, connect, explained

T = TypeVar("T")

_TRIES = 5  # of one piece of work, in case it is what breaks the connection

# The lock of the run whose id is the parameter. Ledgers in two schemas of one database share no lock.
LOCK = "('x' || left(encode(sha256(convert_to(current_schema() || ':' || %s, 'UTF8')), 'hex'), 15))::bit(60)::bigint"
GRANTED_LOCKS = """SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

# A connection marks its server process with a lock of its own. Behind a pooler, a process's id proves nothing: it may
# be serving another client by now, and then the pooler has cleared the mark.
_END_MARKED = """SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = %s AND objid::bigint = %s AND granted"""
_KEPT = "SELECT hash FROM events WHERE run_id = %s AND hash IN (%s, %s)"

_logger = logging.getLogger("loopledger")


@dataclass
class Hold:
    written: bytes | None = None  # the hash of the last row that is known to have been committed
    writing: bytes | None = None  # and of the last that was sent
    lost: LedgerError | None = None


class Session:
    def __init__(self, url: Url, *, spare: bool) -> None:
        self._mutex = threading.RLock()
        self.holds: dict[str, Hold] = {}
        self.runs = 0  # that it holds or is about to
        self._url = url
        self._db: Connection | None = None
        self._role: Literal["first", "again", "spare"] = "spare" if spare else "first"
        self._mark: tuple[int, int] | None = None  # of the server's process, as long as it may be alive
        self._closed = False

    def is_available(self) -> bool:
        """False for a spare connection that the server, or a pooler, will not give."""
        try:
            return self._role != "spare" or self.use(lambda _: True)
        except psycopg.OperationalError:
            return False

    def use(self, work: Callable[[Connection], T]) -> T:
        """Do the work, and again on a new connection if this one breaks. The work must be safe to repeat."""
        with self._mutex:
            tries = 0
            while True:
                tries += 1
                db = self._connected()
                try:
                    return work(db)
                except psycopg.Error as error:
                    if tries == _TRIES or not (db.closed or isinstance(error, errors.DeadlockDetected)):
                        raise
                finally:
                    if db.pgconn.transaction_status != TransactionStatus.IDLE:  # broken, or cut short by Ctrl-C
                        self._disconnect()

    def _connected(self) -> Connection:
        deadline, delay = time.monotonic() + (BUSY_TIMEOUT if self._mark else 0), 0.0
        while self._db is None:
            if self._closed:
                raise refusals.closed(self._url.shown)
            try:
                self._connect()
            except psycopg.OperationalError as error:
                if time.monotonic() >= deadline:
                    self._give_up(error)
                    raise
                if not delay:
                    _logger.warning("Lost the connection to %s. Trying again for %g s.", self._url.shown, BUSY_TIMEOUT)
                try:
                    time.sleep(delay := min(1, delay * 2 or 0.05))
                except KeyboardInterrupt:
                    self._give_up(error)
                    raise
        return self._db

    def _connect(self) -> None:
        db = connect(self._url, self._role)
        try:
            # The server may not have noticed the break. Once its old process is gone, so are the locks that it held,
            # and a commit that was on its way has either landed or never will.
            for _ in range(1000):
                if not (self._mark and db.execute(_END_MARKED, self._mark).fetchall()):
                    break
                time.sleep(0.01)
            else:
                raise psycopg.OperationalError("the server's process for the last connection will not end")
            self._role, self._mark = "again", (secrets.randbits(31), secrets.randbits(31))
            db.execute("SELECT pg_advisory_lock(%s::integer, %s::integer)", self._mark)
            for run_id, hold in self.holds.items():
                hold.lost = hold.lost or self._hold_again(db, run_id, hold)
        except BaseException:
            db.close()
            raise
        self._db = db

    def _hold_again(self, db: Connection, run_id: str, hold: Hold) -> LedgerError | None:
        """A successor may have come and gone, so the lock alone is not enough: the run must also be as it was left."""
        locked = try_lock(db, run_id)
        last = db.execute("SELECT hash FROM events WHERE run_id = %s ORDER BY seq DESC LIMIT 1", [run_id]).fetchone()
        if locked and (hold.written is None or (last and last[0] in (hold.written, hold.writing))):
            return None
        if locked:
            unlock(db, run_id)
        kept = {digest for (digest,) in db.execute(_KEPT, [run_id, hold.written, hold.writing])}
        if hold.written and hold.written not in kept:
            why = "the server came back without events that it had committed, as after a failover or a restore"
            return StorageFailed(f"run {run_id!r} stops: {why}. Resume it to go on from what is left.")
        fate = "Its last commit landed." if hold.writing in kept else "Its last commit did not land."
        why = f"this runner lost its connection, and another took over run {run_id!r}, so this one stops."
        return RunHeld(f"{why} {fate}" if hold.writing else why)

    def _give_up(self, error: psycopg.Error) -> None:
        """Whatever comes next tries once, so that a runner on its way out does not wait again at each turn."""
        self._mark = None
        for hold in self.holds.values():
            hold.lost = hold.lost or explained(error, self._url.shown)

    def release(self, run_id: str) -> None:
        with self._mutex:
            if self.holds.pop(run_id, None) and self._db:
                try:
                    unlock(self._db, run_id)
                except BaseException as error:  # ending the connection lets go of it just as well
                    self._disconnect()
                    if not isinstance(error, psycopg.Error):
                        raise

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    def close(self) -> None:
        self._closed = True  # first, which ends another thread's wait for the server
        with self._mutex:
            if self._db and self.holds:
                with suppress(psycopg.Error):  # so that they are free on return, not a moment later
                    self._db.execute("SELECT pg_advisory_unlock_all()")
            self.holds.clear()
            self._disconnect()


def try_lock(db: Connection, run_id: str) -> bool:
    return db.execute(f"SELECT pg_try_advisory_lock({LOCK})", [run_id]).fetchone() == (True,)


def unlock(db: Connection, run_id: str) -> None:
    db.execute(f"SELECT pg_advisory_unlock({LOCK})", [run_id])


def is_locked(db: Connection, run_id: str) -> bool:
    """Looks at the server's list of locks, since trying the lock could get a runner refused."""
    return db.execute(f"SELECT WHERE {LOCK} IN ({GRANTED_LOCKS})", [run_id]).rowcount > 0
