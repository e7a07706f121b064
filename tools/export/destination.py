"""Where an export goes. A file appears whole or not at all, and never takes a ledger's place."""

import os
import secrets
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ...engine import BadInput, Ledger
from ...engine.records import Records

File = str | os.PathLike[str] | BinaryIO


@contextmanager
def destination(ledger: Ledger, to: File) -> Generator[BinaryIO]:
    try:
        if not isinstance(to, str | os.PathLike):
            yield to
            to.flush()
            return
        if os.path.exists(to) and not os.path.isfile(to):  # a pipe or a device cannot be swapped for another
            with open(to, "wb") as stream:
                yield stream
            return
        path = os.path.realpath(to)
        if _is_ledger(path, ledger):
            raise BadInput(f"{os.fspath(to)} is a database, or part of one, and would be lost. Choose another file.")
        partial = os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}.partial")
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(partial, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = os.fspath(to) if isinstance(to, str | os.PathLike) else getattr(to, "name", "the export")
        raise BadInput(f"cannot write {name}: {error.strerror or error}.") from None


def _is_ledger(path: str, ledger: Ledger) -> bool:
    # The open ledger is known by its name, since closing a second descriptor of it would drop SQLite's locks.
    own = os.path.realpath(Records(ledger).location)
    if path in (own + suffix for suffix in ("", "-wal", "-shm", "-lock")):
        return True
    with suppress(FileNotFoundError), open(path, "rb") as existing:
        return existing.read(16) == b"SQLite format 3\0"
    return False
