"""Removes the bytes of deleted rows from a ledger's files.

`secure_delete` is not enough: it misses what was freed earlier, and the copies that moving a row leaves within pages.
So the file is written anew, and the `-wal` emptied. Neither fits in a transaction, so until both are done the table
`leftovers` says which is next, and whoever opens the ledger to write after a crash goes on from there.
"""

import sqlite3

from ..log import BUSY_TIMEOUT

_PATIENCE = 100  # milliseconds to wait for readers, during which nobody can write


def note(db: sqlite3.Connection) -> None:
    """Inside the transaction that deletes."""
    db.execute("DROP TABLE IF EXISTS leftovers")
    db.execute("CREATE TABLE leftovers AS SELECT 'file' AS place")


def remove(db: sqlite3.Connection) -> bool:
    """For the holder of the writers' lock. False if a reader still needs the old pages."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'leftovers'").fetchall():
        return True
    if db.execute("SELECT 1 FROM leftovers WHERE place = 'file'").fetchall():
        db.execute("VACUUM")
        db.execute("UPDATE leftovers SET place = 'wal'")
    db.execute(f"PRAGMA busy_timeout = {_PATIENCE}")
    try:
        ((is_busy, *_),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT * 1000:.0f}")
    if not is_busy:
        db.execute("DROP TABLE leftovers")
    return not is_busy
