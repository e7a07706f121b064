"""A backup appears whole under its name, or not at all."""

import os
import secrets
from contextlib import suppress

from ...events.errors import BadInput, StorageFailed
from ...events.storage.log import Log


def back_up(log: Log, path: str | os.PathLike[str]) -> None:
    if os.path.lexists(path):
        raise BadInput(f"{os.fspath(path)} already exists. A backup never overwrites a file.")
    folder = os.path.dirname(os.path.abspath(path))
    partial = os.path.join(folder, f".{secrets.token_hex(8)}.partial")
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write {os.fspath(path)}: its folder is missing or read-only.")
    try:
        log.backup(partial)
        os.replace(partial, path)
    except OSError as error:
        raise BadInput(f"cannot write {os.fspath(path)!r}: {error.strerror}.") from None
    except StorageFailed as error:
        raise StorageFailed(str(error).replace(partial, os.fspath(path))) from None
    finally:
        for suffix in ("", "-journal", "-wal", "-shm"):
            with suppress(OSError):
                os.remove(partial + suffix)
