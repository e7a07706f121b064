"""The tables of a SQLite ledger. sqlite-utils is slow to import, so it is loaded only to make them."""

import sqlite3
from typing import Any, Literal

from ...errors import BadInput
from .. import refusals
from ..indexing import TOKENIZER
from ..log import COLUMNS
from .memories import index_all, sealed

_SCHEMA = 1

_GUARDS = {
    "events_no_update": "BEFORE UPDATE ON events",
    "events_no_delete": "BEFORE DELETE ON events",
    # INSERT OR REPLACE deletes without firing the delete trigger.
    "events_no_replace": """BEFORE INSERT ON events WHEN EXISTS (SELECT 1 FROM events WHERE pos = NEW.pos)
        OR EXISTS (SELECT 1 FROM events WHERE run_id = NEW.run_id AND seq = NEW.seq)""",
}
# An edit of the bank's index breaks its seal, and whoever next finds it broken makes the index anew.
_TRIPWIRES = {
    "memories_updated": "AFTER UPDATE ON memories",
    "memories_deleted": "AFTER DELETE ON memories",
    "tallies_updated": "AFTER UPDATE ON tallies WHEN NEW.latest IS OLD.latest",
    "tallies_deleted": "AFTER DELETE ON tallies",
}
_SEARCH_PARTS = [f"memories_fts_{part}" for part in ("data", "idx", "docsize", "config")]
_CACHES = ["snapshots", "tallies", "memories", "memories_fts", *_SEARCH_PARTS, "index_seal"]
_NAMES = {"_sqlite_migrations", "events", "events_by_run", "events_openings", "requests", *_CACHES}
_MIGRATIONS = {"events_table"}


def condition(connection: sqlite3.Connection, location: str) -> Literal["empty", "incomplete", "unguarded", "ready"]:
    """How much of a ledger a database is. One that is something else is refused."""
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not names:
        return "empty"
    columns = [column[1] for column in connection.execute("PRAGMA table_info(events)")]
    if not set(COLUMNS) <= set(columns):
        raise BadInput(f"{location} is a SQLite database, but not a ledger. Choose another file.")
    applied: set[str] = set()
    if "_sqlite_migrations" in names:
        applied = {name for (name,) in connection.execute("SELECT name FROM _sqlite_migrations")}
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > _SCHEMA or applied - _MIGRATIONS:
        raise refusals.too_new(location)
    if not (names >= _NAMES and applied == _MIGRATIONS and sealed(connection)):
        return "incomplete"
    return "ready" if names >= {*_GUARDS, *_TRIPWIRES} else "unguarded"


def guard(connection: sqlite3.Connection) -> None:
    """Apart from `migrate`, because after someone has dropped the triggers the snapshots are evidence."""
    for name, when in _GUARDS.items():
        refuse = "SELECT RAISE(ABORT, 'events are append-only')"
        connection.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {when} BEGIN {refuse}; END")
    for name, when in _TRIPWIRES.items():
        connection.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {when} BEGIN DELETE FROM index_seal; END")


def migrate(connection: sqlite3.Connection) -> None:
    """Make whatever is missing and rebuild the caches, inside the caller's transaction.

    Every table but `events` may have been dropped, the list of migrations too, so each must be safe to run again.
    """
    from sqlite_utils import Database, Migrations

    migrations = Migrations("loopledger")

    @migrations()
    def events_table(db: Any) -> None:  # pyright: ignore[reportUnusedFunction]
        types = dict.fromkeys(COLUMNS, int) | {"run_id": str, "kind": str, "phase": str, "payload": str, "hash": bytes}
        db["events"].create(types, pk="pos", not_null=COLUMNS[1:], if_not_exists=True)

    db: Any = Database(connection, execute_plugins=False)
    migrations.apply(db)
    db["events"].create_index(["run_id", "seq"], "events_by_run", unique=True, if_not_exists=True)
    db.execute("CREATE INDEX IF NOT EXISTS events_openings ON events (pos) WHERE kind = 'started' OR kind = 'forked'")
    db["requests"].create({"run_id": str, "action": str}, pk="run_id", if_not_exists=True)
    db.execute(f"PRAGMA user_version = {_SCHEMA}")
    _drop_caches(connection)
    db["snapshots"].create({"run_id": str, "body": bytes}, pk="run_id")
    tally = {"bank": str, "strategy": str, "tried": int, "succeeded": int, "latest": int}
    db["tallies"].create(tally, pk=("bank", "strategy"))
    db["memories"].create({"id": int, "scope": str, "run_id": str, "seq": int, "number": int, "body": str}, pk="id")
    db["memories"].create_index(["scope"])
    db["memories"].create_index(["run_id", "number"])
    # Contentless, which sqlite-utils cannot ask for: the text is in `memories` already.
    db.execute(f"CREATE VIRTUAL TABLE memories_fts USING fts5(scope, text, content='', tokenize='{TOKENIZER}')")
    index_all(connection, connection)
    db.execute("CREATE TABLE index_seal AS SELECT 1 AS intact")
    guard(connection)


def stand_in(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Caches in memory, for a ledger that lacks its own and cannot be written."""
    caches = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    caches.execute("BEGIN")
    with caches:
        migrate(caches)
        index_all(connection, caches)
    return caches


def _drop_caches(connection: sqlite3.Connection) -> None:
    for name in _CACHES:
        try:
            connection.execute(f"DROP TABLE IF EXISTS {name}")
        except sqlite3.DatabaseError:
            if name != "memories_fts":
                raise
            # A search index that has lost its parts cannot even be dropped.
            connection.execute("PRAGMA writable_schema = ON")
            connection.execute("DELETE FROM sqlite_master WHERE name = 'memories_fts'")
            connection.execute("PRAGMA writable_schema = RESET")
