"""The PostgreSQL back end of `Log`."""

from contextlib import closing

import psycopg

from ...values.masking import declare
from ..accounts import Accounts
from ..chunks import Chunks
from ..earlier_snapshots import EarlierSnapshots
from ..inbox import Inbox
from ..log import Listener
from ..runs import RunIndex
from ..schedule import Schedule
from ..url import Url
from . import schema
from .backup import backup
from .bank import PostgresBankIndex
from .database import Database
from .erasing import PostgresErasures
from .events import PostgresEvents, PostgresSnapshots
from .holds import PostgresHolds
from .listener import PostgresListener
from .server import explained
from .session import Session

_IDENTITY = """SELECT concat_ws(':', col_description('events'::regclass, 1), oid, 'events'::regclass::oid)
    FROM pg_database WHERE datname = current_database()"""


class PostgresLog:
    def __init__(self, url: Url, *, readonly: bool, create: bool) -> None:
        for password in url.passwords:
            declare(password, "ledger password")
        self.location = self.address = url.shown
        self._database = database = Database(url, readonly=readonly, create=create)
        self._identity = ""
        self.events = PostgresEvents(database)
        self.snapshots, self.earlier_snapshots = PostgresSnapshots(database), EarlierSnapshots(database)
        self.holds = PostgresHolds(database)
        self.bank = PostgresBankIndex(database)
        self.schedule, self.inbox, self.accounts = Schedule(database), Inbox(database), Accounts(database)
        self.chunks, self.runs = Chunks(database), RunIndex(database)
        self.erasures = PostgresErasures(database)

    def listener(self) -> Listener:
        return PostgresListener(self._database.url)

    def identity(self) -> str:
        self._identity = self._identity or self._database.query(_IDENTITY)[0][0]
        return self._identity

    def reindex(self) -> None:
        self._database.check_writable()
        self._database.use(lambda db: schema.migrate(db, self.location, reindex=True))

    def faults(self) -> list[str]:
        """Checking a server's files is for its administrator."""
        return []

    def backup(self, path: str) -> None:
        """On a connection of its own if there is one to be had, so that runners in this process go on."""
        with closing(Session(self._database.url, spare=True)) as own:
            try:
                (own if own.is_available() else self._database.sessions[0]).use(lambda db: backup(db, path))
            except psycopg.Error as error:
                raise explained(error, self.location) from None

    def close(self) -> None:
        self._database.close()
