"""Opens a ledger's file without ever harming a file that is no ledger, and says why when it cannot."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...errors import BadInput, LedgerError, StorageFailed
from ..log import BUSY_TIMEOUT

T = TypeVar("T")

_text = partial(bytes.decode, errors="replace")  # so that damage is the chain's to report


def check_path(path: str, location: str, *, readonly: bool, create: bool) -> None:
    folder = os.path.dirname(path)
    if os.path.isdir(path):
        raise BadInput(f"{location} is a folder. A ledger is a file, such as {os.path.join(location, 'runs.db')}.")
    if not os.path.exists(path) and not create:
        raise BadInput(f"there is no ledger at {location}. Check the path, or start a run there first.")
    if not os.path.isdir(folder):
        raise BadInput(f"cannot create {location}: the folder {folder} does not exist.")
    if not readonly and not _writable(path):
        raise BadInput(f"cannot write to {location}: the file or its folder is read-only. Copy it elsewhere to go on.")
    with suppress(FileNotFoundError):
        if os.path.getsize(path + "-wal") and not os.path.getsize(path):  # SQLite would delete that log without a word
            raise StorageFailed(
                f"{location} was cut to nothing, but {location}-wal still holds commits. Restore it from a backup, "
                "or delete both files to begin anew."
            )


def check_in_place(path: str, inode: int, location: str) -> None:
    with suppress(OSError):
        if os.stat(path).st_ino == inode:
            return
    raise StorageFailed(f"{location} was moved, replaced or deleted while it was open. Put it back, or open it again.")


def _writable(path: str) -> bool:
    return os.access(os.path.dirname(path), os.W_OK) and (not os.path.exists(path) or os.access(path, os.W_OK))


def create_private(path: str) -> None:
    """An empty file for its owner alone, unless there is one. SQLite gives its other files the same permissions."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def is_out_of_reach(path: str) -> bool:
    """A reader who cannot make the `-wal` must promise SQLite that the file will not change."""
    return path != ":memory:" and not _writable(path) and not os.path.exists(path + "-wal")


def looks(path: str) -> object:
    """Differs once a writer has come."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, os.path.exists(path + "-wal")


def connect(path: str, *, readonly: bool, immutable: bool = False) -> sqlite3.Connection:
    # A read-only connection that made the `-wal` and `-shm` files would leave them behind.
    mode = "immutable=1" if immutable else "mode=ro" if readonly and os.path.exists(path + "-wal") else "mode=rw"
    target = path if path == ":memory:" else f"{Path(path).as_uri()}?{mode}"
    connection = sqlite3.connect(target, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)
    connection.text_factory = _text
    try:
        for pragma in ["query_only = ON"] if readonly else ["synchronous = FULL", "fullfsync = ON"]:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def with_strict_text(connection: sqlite3.Connection, read: Callable[[sqlite3.Connection], T]) -> T:
    """sqlite3's own decoding is much faster. Only where that fails is the reading done again, as it usually is."""
    connection.text_factory = str
    try:
        return read(connection)
    except sqlite3.OperationalError as error:
        if not str(error).startswith("Could not decode"):
            raise
    finally:
        connection.text_factory = _text
    return read(connection)


def temporary() -> sqlite3.Connection:
    """A database on disk that nobody else can open, and that goes when it is closed."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    connection.text_factory = _text
    return connection


def use_wal(connection: sqlite3.Connection) -> None:
    """Switching needs the file to itself for a moment, and SQLite's own waiting does not cover that."""
    deadline = time.monotonic() + BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def checkpoint(connection: sqlite3.Connection) -> None:
    """Bring the main file up to date, for whoever copies it alone. The commits are safe whether or not this works."""
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def explained(error: Exception, location: str) -> LedgerError:
    name: str = getattr(error, "sqlite_errorname", "")
    if name == "SQLITE_NOTADB":
        return BadInput(f"{location} is not a ledger: it is no SQLite database. Choose another file.")
    if isinstance(error, UnicodeDecodeError):  # SQLite's complaint quoted the garbage
        name, error = "SQLITE_CORRUPT", sqlite3.DatabaseError("malformed database schema")
    if name.startswith("SQLITE_CORRUPT"):
        advice = "It was cut short or garbled. Restore it from a backup, or salvage it with sqlite3's .recover."
    elif name == "SQLITE_FULL" or name.startswith("SQLITE_IOERR"):
        advice = "All that was committed is safe. Free some space or mend the disk, then resume."
    elif name.startswith("SQLITE_BUSY"):
        advice = "Another program has kept a transaction open on it. End that, then resume."
    elif name == "SQLITE_CANTOPEN":
        advice = "Check its permissions. If its folder is read-only, copy it and its -wal file to one that is not."
    else:
        advice = "Check the file and its permissions, then try again."
    return StorageFailed(f"{location} cannot be used: {error}. {advice}")


def backup_failed(error: sqlite3.Error, path: str) -> StorageFailed:
    return StorageFailed(f"the backup {path} was not written: {error}. The ledger is as it was.")
