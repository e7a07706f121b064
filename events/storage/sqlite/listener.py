"""Hears when the schedule has changed, by a signal in the lock file."""

import time

from .database import SCHEDULE, Database

_POLL = 0.02  # seconds


class SqliteListener:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._heard: bytes | None = None

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (signal := self._database.last_signal(SCHEDULE)) == self._heard:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, _POLL))
        self._heard = signal
        return True

    def close(self) -> None:
        """It holds nothing of its own."""
