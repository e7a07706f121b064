"""The PostgreSQL back end of `Log`."""

from contextlib import closing

import psycopg

from ...values.masking import declare_passwords
from ..url import Url
from . import schema
from .backup import backup
from .bank import PostgresBankIndex
from .database import Database
from .events import PostgresEvents, PostgresSnapshots
from .holds import PostgresHolds
from .server import connect, explained

_IDENTITY = """SELECT concat_ws(':', system_identifier, pg_database.oid, 'events'::regclass::oid)
    FROM pg_control_system(), pg_database WHERE datname = current_database()"""


class PostgresLog:
    def __init__(self, url: Url, *, readonly: bool, create: bool) -> None:
        declare_passwords(url.passwords)
        self.location = url.shown
        self._database = database = Database(url, readonly=readonly, create=create)
        self.events = PostgresEvents(database)
        self.snapshots = PostgresSnapshots(database)
        self.holds = PostgresHolds(database)
        self.bank = PostgresBankIndex(database)

    def identity(self) -> str:
        return self._database.query(_IDENTITY)[0][0]

    def rebuild(self) -> None:
        self._database.check_writable()
        self._database.use(lambda db: schema.migrate(db, self.location, rebuild=True))

    def backup(self, path: str) -> None:
        """On a connection of its own, so that runners in this process go on."""
        try:
            with closing(connect(self._database.url)) as db:
                backup(db, path)
        except psycopg.Error as error:
            raise explained(error, self.location) from None

    def close(self) -> None:
        self._database.close()
