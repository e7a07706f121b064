"""The connections to a PostgreSQL ledger: a few, opened as the threads of a process come to need them."""

import os
import threading
import weakref
from collections.abc import Callable
from copy import copy
from typing import Any, LiteralString, TypeVar

import psycopg
from psycopg import errors

from ...errors import BadInput
from .. import refusals
from ..sql import Execute
from ..url import Url
from . import schema
from .listener import CHANNEL
from .server import Connection, executing, explained, spelt, transaction
from .session import Hold, Session

T = TypeVar("T")

WAKE = f"NOTIFY {CHANNEL}"
_CONNECTIONS = 8  # at most; beyond that, held runs share them


class Database:
    def __init__(self, url: Url, *, readonly: bool, create: bool) -> None:
        self.url, self.location = url, url.shown
        self._readonly, self._closed = readonly, False
        self.known_runs: dict[str, tuple[str, bool]] = {}
        self.forget()
        _open.add(self)
        try:
            condition = self.use(lambda db: schema.condition(db, self.location))
            if condition == "empty" and not create:
                raise BadInput(f"there is no ledger in {self.location}. Check the URL, or start a run there first.")
            self.is_old = readonly and condition == "old"  # when it was opened, and a reader cannot migrate it
            if condition != "ready" and not readonly:
                self.use(self._migrate)
        except BaseException:
            self.close()
            raise

    def forget(self) -> None:
        """Begin with no connection and no hold, as the child of a fork must."""
        self.mutex = threading.Lock()
        self.sessions = [Session(self.url, spare=number > 0) for number in range(_CONNECTIONS)]
        self.holders: dict[str, Session] = {}
        if self._closed:
            self.close()

    def _migrate(self, db: Connection) -> None:
        schema.migrate(db, self.location)

    def use(self, work: Callable[[Connection], T], run_id: str = "") -> T:
        """On the connection that holds the run, if one does. A writer makes a cache again if it was dropped."""
        session = self.holders.get(run_id) or self.sessions[0]
        try:
            try:
                return session.use(work)
            except errors.UndefinedTable:
                if self._readonly:
                    raise
            session.use(self._migrate)
            return session.use(work)
        except psycopg.Error as error:
            if self._readonly and isinstance(error, errors.UndefinedTable | errors.InsufficientPrivilege):
                raise refusals.out_of_reach(self.location, error.diag.message_primary) from None
            raise explained(error, self.location) from None

    def query(self, sql: LiteralString, *values: object, run_id: str = "") -> list[tuple[Any, ...]]:
        return self.use(lambda db: db.execute(sql, values, binary=True).fetchall(), run_id)

    def optional(self, sql: LiteralString, *values: object, run_id: str = "") -> list[tuple[Any, ...]]:
        """For a table that a reader can do without."""
        try:
            return self.query(sql, *values, run_id=run_id)
        except refusals.OutOfReach:
            return []

    def select(self, statement: str, /, *values: object) -> list[Any]:
        return self.optional(spelt(statement), *values)

    def change(self, work: Callable[[Execute], T], /, *, wake: bool = False, synced: bool = True) -> T:
        self.check_writable()

        def attempt(db: Connection) -> T:
            with transaction(db):
                if not synced:
                    db.execute("SET LOCAL synchronous_commit = off")
                result = work(executing(db))
                if wake:
                    db.execute(WAKE)
            return result

        return self.use(attempt)

    def check_writable(self) -> None:
        if self._readonly:
            raise refusals.read_only(self.location)

    def hold_of(self, run_id: str) -> Hold:
        """Raises if the run was held here, and is no longer."""
        session = self.holders.get(run_id)
        hold = (session and session.holds.get(run_id)) or Hold()
        if hold.lost:
            raise copy(hold.lost)
        return hold

    def close(self) -> None:
        self._closed = True
        for session in self.sessions:
            session.close()
        self.holders.clear()


_open: "weakref.WeakSet[Database]" = weakref.WeakSet()
os.register_at_fork(after_in_child=lambda: [database.forget() for database in _open])
