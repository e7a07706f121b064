"""Chooses the back end for a ledger's address."""

import os
import sys

from ..errors import BadInput
from .log import Log
from .url import is_url, parse

if sys.platform != "win32":
    from .sqlite.log import SqliteLog


def open_log(where: str | os.PathLike[str], *, readonly: bool = False, create: bool = True) -> Log:
    """The log at a path, at `:memory:` or at a `postgresql://` URL."""
    if sys.platform == "win32":
        raise BadInput("loopledger needs a POSIX system. On Windows, run it in WSL.")
    where, create = os.fspath(where), create and not readonly
    if is_url(where):
        url = parse(where)
        from .postgres.log import PostgresLog

        return PostgresLog(url, readonly=readonly, create=create)
    return SqliteLog(where, readonly=readonly, create=create)
