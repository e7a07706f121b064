"""Removes the bytes of deleted rows from a ledger's files.

`secure_delete` is not enough: it misses what was freed earlier, and the copies that moving a row leaves within pages.
So the file is written anew, and the `-wal` emptied. Neither fits in a transaction, so until both are done the table
`leftovers` says which is next, and whoever opens the ledger to write after a crash goes on from there.
"""

import shutil
import sqlite3
from contextlib import suppress

from ..log import BUSY_TIMEOUT

_PATIENCE = 100  # milliseconds to wait for readers, during which nobody can write


def note(db: sqlite3.Connection) -> None:
    """Inside the transaction that deletes."""
    db.execute("DROP TABLE IF EXISTS leftovers")
    db.execute("CREATE TABLE leftovers AS SELECT 'file' AS place")


def remove(db: sqlite3.Connection) -> bool:
    """For the holder of the writers' lock. False if a reader still needs the old pages."""
    if not _are_noted(db):
        return True
    if _are_in_the_file(db):
        try:
            db.execute("VACUUM")
        except sqlite3.OperationalError:
            _empty_wal(db)  # or else it would keep the disk full
            raise
        db.execute("UPDATE leftovers SET place = 'wal'")
    if is_empty := _empty_wal(db):
        db.execute("DROP TABLE leftovers")
    return is_empty


def remove_if_possible(db: sqlite3.Connection, path: str) -> None:
    """On opening a ledger. Runs must go on whatever is in the way, and it is for `erase` to say what that is."""
    with suppress(sqlite3.OperationalError):
        if _are_noted(db) and not (_are_in_the_file(db) and shutil.disk_usage(path).free < 2 * _bytes_in_use(db)):
            remove(db)


def _are_noted(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'leftovers'").fetchall())


def _are_in_the_file(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM leftovers WHERE place = 'file'").fetchall())


def _bytes_in_use(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchall()[0][0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _empty_wal(db: sqlite3.Connection) -> bool:
    db.execute(f"PRAGMA busy_timeout = {_PATIENCE}")
    try:
        ((is_busy, *_),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT * 1000:.0f}")
    return not is_busy
