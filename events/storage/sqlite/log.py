"""The SQLite back end of `Log`."""

import os
import socket
import sqlite3
from contextlib import closing

from ..accounts import Accounts
from ..chunks import Chunks
from ..earlier_snapshots import EarlierSnapshots
from ..inbox import Inbox
from ..log import Listener
from ..runs import RunIndex
from ..schedule import Schedule
from . import file, leftovers, schema
from .bank import SqliteBankIndex
from .database import Database
from .erasing import SqliteErasures
from .events import SqliteEvents, SqliteSnapshots
from .holds import SqliteHolds
from .listener import SqliteListener


class SqliteLog:
    def __init__(self, where: str, *, readonly: bool, create: bool) -> None:
        self.location = where
        self._database = database = Database(where, readonly=readonly, create=create)
        self.events = SqliteEvents(database)
        self.snapshots, self.earlier_snapshots = SqliteSnapshots(database), EarlierSnapshots(database)
        self.holds = SqliteHolds(database)
        self.bank = SqliteBankIndex(database)
        self.schedule, self.inbox, self.accounts = Schedule(database), Inbox(database), Accounts(database)
        self.chunks, self.runs = Chunks(database), RunIndex(database)
        self.erasures = SqliteErasures(database)

    def listener(self) -> Listener:
        return SqliteListener(self._database)

    def identity(self) -> str:
        if self._database.in_memory:
            return f"{os.getpid()}:{id(self)}"
        return f"{socket.gethostname()}:{os.stat(self._database.path).st_ino}:{self._database.path}"

    def reindex(self) -> None:
        self._database.write(schema.migrate, retry=False)

    def faults(self) -> list[str]:
        return [said for (said,) in self._database.query("PRAGMA integrity_check(5)") if said != "ok"]

    @property
    def address(self) -> str:
        return self._database.path

    def backup(self, path: str) -> None:
        def copy(source: sqlite3.Connection) -> None:
            try:
                file.create_private(path)
                with closing(sqlite3.connect(path, isolation_level=None)) as target:
                    source.backup(target)
                    leftovers.remove(target)  # which are copied with the pages
            except sqlite3.Error as error:
                raise file.backup_failed(error, path) from error

        self._database.use(copy)

    def close(self) -> None:
        with self._database.mutex:
            self.holds.release_all()
            self._database.close()
