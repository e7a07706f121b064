"""Saves the events of a ledger whose files were moved or deleted while it was open, and says where they are."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress

from ...errors import StorageFailed
from .locks import InUse


class Rescue:
    def __init__(self, path: str, location: str) -> None:
        self._path, self._location = path, location
        self._copy: str | None = None

    def error(self, connection: sqlite3.Connection, files: InUse) -> StorageFailed:
        """Each time, since calls in flight are still recorded through the open files."""
        what = f"{self._location}, or a file that belongs to it, was moved, replaced or deleted while it was open"
        try:
            place = self._renamed(connection, files) or self._copied(connection)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                if self._copy and not os.path.getsize(self._copy):
                    os.remove(self._copy)
                    self._copy = None
            if files.database.is_in_place():  # others have written to it since, so it no longer fits this `-wal`
                return StorageFailed(f"{what}. What was committed until then is in {self._path}: go on from that file.")
            return StorageFailed(f"{what}, and its events could not be saved: {error}.")
        return StorageFailed(f"{what}. Its events are all in {place}: go on from that file.")

    def _renamed(self, connection: sqlite3.Connection, files: InUse) -> str | None:
        with suppress(OSError):
            now = os.readlink(f"/proc/self/fd/{files.database.descriptor}")
            # The newest commits are in the `-wal`, which kept the old name.
            if now != self._path and os.path.exists(now):
                return None if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] else now
        return None

    def _copied(self, connection: sqlite3.Connection) -> str:
        if self._copy is None:
            folder, name = os.path.split(self._path)
            descriptor, self._copy = tempfile.mkstemp(
                ".db", f"{name}-saved-", folder if os.path.isdir(folder) else None
            )
            os.close(descriptor)
        with closing(sqlite3.connect(self._copy)) as copy:
            connection.backup(copy)
        return self._copy
