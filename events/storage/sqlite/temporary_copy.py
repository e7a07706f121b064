"""What a reader sees of a file that only a writer may migrate or mend: a private copy, in today's schema."""

import sqlite3

from ...chain import Row
from .. import runs
from . import file, index, schema


class TemporaryCopy:
    connection: sqlite3.Connection

    def __init__(self, original: sqlite3.Connection) -> None:
        self._version: int | None = None  # the original's, when it was last copied from
        self.catch_up(original)

    def is_behind(self, original: sqlite3.Connection) -> bool:
        return self._version != _data_version(original)

    def catch_up(self, original: sqlite3.Connection) -> None:
        """An older version may be running a run in the file, so only its new events are copied after the first time."""
        version = _data_version(original)
        if self._version is None:
            self.connection = file.temporary()
            original.backup(self.connection)
        with self.connection as copy:
            copy.execute("BEGIN")
            if self._version is None:
                schema.migrate(copy)
            (last,) = copy.execute("SELECT ifnull(max(pos), 0) FROM events").fetchone()
            for position, *row in original.execute(f"SELECT pos, {index.ROW} FROM events WHERE pos > ?", [last]):
                copy.execute(schema.INSERT_AT, (position, *row))
                index.add(copy, Row(*row), index.runs_in(lambda: copy))
                runs.index(index.executing(copy), Row(*row))
        self._version = version

    def close(self) -> None:
        self.connection.close()
        self._version = None


def _data_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA data_version").fetchall()[0][0]
