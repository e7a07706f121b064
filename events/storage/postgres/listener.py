"""Hears when the schedule has changed, on a connection of its own."""

import time

import psycopg

from ..url import Url
from .server import Connection, connect

CHANNEL = "loopledger"


class PostgresListener:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._db: Connection | None = None

    def wait(self, seconds: float) -> bool:
        try:
            if self._db is None:
                self._db = connect(self._url, "spare")
                self._db.execute(f"LISTEN {CHANNEL}")
                return True  # anything may have happened until now
            return bool(list(self._db.notifies(timeout=seconds, stop_after=1)))
        except psycopg.OperationalError:  # the worker's slow poll goes on meanwhile
            self.close()
            time.sleep(seconds)
            return False

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()
