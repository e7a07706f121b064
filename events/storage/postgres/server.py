"""Connects to a ledger's server, and says why when it cannot."""

import os
import threading
import weakref
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any, Literal, LiteralString, cast

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from ...errors import BadInput, LedgerError, StorageFailed
from ..log import COLUMNS
from ..sql import Execute
from ..url import Url
from .pooling import backend, check_own_session

Connection = psycopg.Connection[tuple[Any, ...]]

# A host that vanishes closes no connection. These let each end find out in about half a minute.
_DEFAULTS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10),
    "fallback_application_name": "loopledger",
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# The last keeps to one schema: the first on the search path that has a ledger, or else the one for new tables.
_SETTINGS = f"""
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 30000; SET idle_session_timeout = 0;
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('search_path', coalesce((
        SELECT quote_ident(name) FROM unnest(current_schemas(false)) WITH ORDINALITY AS path(name, place)
        WHERE '{{{",".join(COLUMNS)}}}' <@ ARRAY(
            SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(format('%I.events', name)))
        ORDER BY place LIMIT 1), quote_ident(current_schema()), ''), false)
""".encode()


def _opened(url: Url) -> Connection:
    options: dict[str, Any] = _DEFAULTS | url.parameters | {"client_encoding": "UTF8"}
    with _connecting:
        db = psycopg.connect(autocommit=True, **options)
        _open.add(db)
    return db


def connect(url: Url, role: Literal["first", "again", "spare"]) -> Connection:
    """A ledger's first connection checks the pooler, if there is one. A spare one does not wait for a full pooler."""
    db = _opened(url)
    try:
        if role == "first":
            check_own_session(db, lambda: _opened(url), url.shown)
        elif role == "spare":
            backend(db, patient=False)
        db.execute(_SETTINGS)
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def transaction(db: Connection) -> Generator[None]:
    """psycopg's own logs an error when Ctrl-C leaves a statement running. Such a connection is simply dropped."""
    try:
        db.execute("BEGIN")
        yield
        db.execute("COMMIT")
    finally:
        if db.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            db.rollback()


def spelt(statement: str) -> LiteralString:
    """A statement that both databases share, as psycopg takes it."""
    return cast(LiteralString, statement.replace("?", "%s"))


def executing(db: Connection) -> Execute:
    def execute(statement: str, /, *values: object) -> list[Any]:
        cursor = db.execute(spelt(statement), values)
        return cursor.fetchall() if cursor.description else []

    return execute


def explained(error: psycopg.Error, location: str) -> LedgerError:
    said = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split()).rstrip(".")
    if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
        return BadInput(f"{location} refused: {said}. Connect to the primary server, as a role that may do this.")
    if isinstance(error, errors.InvalidSchemaName):
        return BadInput(f"{location} has no schema that this role may use. Create the one in its search_path.")
    if isinstance(error, errors.DiskFull):
        advice = "All that was committed is safe. Free some space on the server, then resume."
    elif error.sqlstate:
        advice = "All that was committed is safe. Mend the cause, then try again."
    elif "password" in said:
        advice = "Check the user and the password, which can also come from PGPASSWORD or ~/.pgpass."
    elif "database" in said and "does not exist" in said:
        advice = "Check its name, or create it with createdb."
    else:
        advice = "Check the URL and that the server is running, then try again."
    return StorageFailed(f"{location} cannot be used: {said}. {advice}")


# A child that kept a copy of a socket would keep its parent's runs held after the parent's death, and one that said
# goodbye on it would end them. So in a child each socket is swapped for /dev/null before it is closed.
_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_connecting = threading.RLock()


def _in_child() -> None:
    _connecting._at_fork_reinit()  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType]
    with open(os.devnull, "rb") as nowhere:
        for db in _open:
            with suppress(psycopg.Error):
                os.dup2(nowhere.fileno(), db.fileno(), inheritable=False)
            db.close()


os.register_at_fork(before=_connecting.acquire, after_in_parent=_connecting.release, after_in_child=_in_child)
