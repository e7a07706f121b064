"""Erases runs from a SQLite ledger: first their rows, in one transaction, and then their bytes."""

import sqlite3
import time
from collections.abc import Sequence

from ...chain import Row
from ...errors import StorageFailed
from .. import erasing
from ..indexing import SIZES, scope
from ..log import BUSY_TIMEOUT
from . import index, leftovers, schema
from .database import Database

# An erased memory's id may be used again, and an update that leaves `latest` as it was is taken for an edit by hand.
_UNCOUNT = "UPDATE bank_counts SET amount = amount - ?3, latest = 0 WHERE scope = ?1 AND name = ?2"
_UNTALLY = """UPDATE tallies SET tried = tried - ?4, succeeded = succeeded - ?3 * ?4, latest = 0
    WHERE bank = ?1 AND strategy = ?2"""


class SqliteErasures(erasing.Erasures):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._database = database

    def check_allowed(self) -> None:
        self._database.check_writable()
        self._database.check_in_place()

    def erase(self, last_rows: Sequence[Row], tombstones: erasing.Tombstones) -> None:
        def work(db: sqlite3.Connection) -> None:
            if not index.is_intact(db):
                schema.migrate(db)
            execute, ids = index.executing(db), [row.run_id for row in last_rows]
            erasing.check_unchanged(execute, last_rows)
            _take_out(db, erasing.remove_copies(execute, ids))
            execute("INSERT INTO index_seal VALUES (1)")  # which the deletions have emptied
            ((last,),) = execute("SELECT max(pos) FROM events")  # so that no position is used twice
            execute("DROP TRIGGER IF EXISTS events_no_delete")  # which no other connection ever sees missing
            db.executemany("DELETE FROM events WHERE run_id = ?", zip(ids))
            schema.guard(db)
            db.executemany(schema.INSERT_AT, [(pos, *row) for pos, row in enumerate(tombstones(execute), last + 1)])
            leftovers.note(db)

        try:
            self._database.write(work)
        except StorageFailed as error:
            raise StorageFailed(f"nothing was erased. {error}") from error

    def clean_up(self) -> None:
        """The writers' lock is given up between tries, so that runs go on while a reader is waited for."""
        database, deadline = self._database, time.monotonic() + BUSY_TIMEOUT
        what = f"the runs are erased, but their bytes are still in the files of {database.location}"
        while True:
            try:
                with database.mutex, database.writing():
                    if leftovers.remove(database.connection()):
                        return
            except sqlite3.Error as error:
                raise StorageFailed(
                    f"{what}: {error}. Removing them needs room for a copy of the ledger beside it, and for another in "
                    "the temporary folder, which SQLITE_TMPDIR can name. Mend the cause, and erase again."
                ) from error
            if time.monotonic() > deadline:
                raise StorageFailed(f"{what}: another program has kept a transaction open. End that, and erase again.")
            time.sleep(0.2)


def _take_out(db: sqlite3.Connection, shares: erasing.Shares) -> None:
    if not shares.counts:
        return
    banks = {scope(bank, "experience"): bank for (bank,) in db.execute("SELECT DISTINCT bank FROM tallies")}
    db.executemany(_UNCOUNT, shares.counts)
    db.executemany(_UNTALLY, [(banks.get(within), *how, count) for (within, *how), count in shares.outcomes.items()])
    db.execute("DELETE FROM bank_counts WHERE amount <= 0")
    db.execute("DELETE FROM tallies WHERE tried <= 0")
    # A delete would only add a marker to the search index, which spells out the words once more.
    db.execute("INSERT INTO memories_fts (memories_fts) VALUES ('delete-all')")
    kept = db.execute(f"SELECT id * {SIZES} + size, scope, part, words FROM memories ORDER BY id")
    tokens = ((rowid, index.tokens(dict.fromkeys(scopes), words.split())) for rowid, *scopes, words in kept)
    db.executemany(index.SEARCHABLE, tokens)
