"""The tables of a SQLite ledger. sqlite-utils is slow to import, so it is loaded only to make them."""

import sqlite3
from typing import Any, Literal

from ...errors import BadInput
from ...lifecycle import FIRST_KINDS
from .. import refusals, tables
from ..log import COLUMNS, SCHEMA
from . import index

Condition = Literal["empty", "old", "incomplete", "unguarded", "ready"]

INSERT_AT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT), ?)"
IS_FIRST = " OR ".join(f"kind = '{kind}'" for kind in FIRST_KINDS)

_GUARDS = {
    "events_no_update": "BEFORE UPDATE ON events",
    "events_no_delete": "BEFORE DELETE ON events",
    # INSERT OR REPLACE deletes without firing the delete trigger.
    "events_no_replace": """BEFORE INSERT ON events WHEN EXISTS (SELECT 1 FROM events WHERE pos = NEW.pos)
        OR EXISTS (SELECT 1 FROM events WHERE run_id = NEW.run_id AND seq = NEW.seq)""",
}
# An edit of the index of the bank or of the runs empties `index_seal`, and whoever finds that makes both anew.
_INDEX_EDITS = {
    "memories_updated": "AFTER UPDATE ON memories",
    "memories_deleted": "AFTER DELETE ON memories",
    "tallies_updated": "AFTER UPDATE ON tallies WHEN NEW.latest IS OLD.latest",
    "tallies_deleted": "AFTER DELETE ON tallies",
    "bank_counts_updated": "AFTER UPDATE ON bank_counts WHEN NEW.latest IS OLD.latest",
    "bank_counts_deleted": "AFTER DELETE ON bank_counts",
    "tags_updated": "AFTER UPDATE ON tags",
    "tags_deleted": "AFTER DELETE ON tags",
    "run_statuses_updated": "AFTER UPDATE ON run_statuses WHEN NEW.seq IS OLD.seq",
    "run_statuses_deleted": "AFTER DELETE ON run_statuses",
}
_SEARCH_PARTS = [f"memories_fts_{part}" for part in ("data", "idx", "docsize", "config")]
_INDEX = ["tallies", "bank_counts", "memories", "memories_fts", *_SEARCH_PARTS, "index_seal"]
_NAMES = {
    "_sqlite_migrations",
    "events",
    "events_by_run",
    "events_openings",
    *tables.TABLES,
    "snapshots",
    *_INDEX,
}
# An older version that has the file open can set `user_version` back, but it leaves these names, and the next one to
# open the file refuses a name that it does not know.
_MIGRATIONS = ["events_table", "schema_2"]


def condition(connection: sqlite3.Connection, location: str) -> Condition:
    """How much of today's ledger a database is. One that is something else is refused."""
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not names:
        return "empty"
    if not set(COLUMNS) <= set(_columns(connection, "events")):
        raise BadInput(f"{location} is a SQLite database, but not a ledger. Choose another file.")
    applied: set[str] = set()
    if "_sqlite_migrations" in names:
        applied = {name for (name,) in connection.execute("SELECT name FROM _sqlite_migrations")}
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > SCHEMA or applied.difference(_MIGRATIONS):
        raise refusals.too_new(location)
    if version < SCHEMA and _MIGRATIONS[-1] not in applied:
        return "old"
    if not (version == SCHEMA and applied == {*_MIGRATIONS} and names >= _NAMES and index.is_intact(connection)):
        return "incomplete"
    return "ready" if names >= {*_GUARDS, *_INDEX_EDITS} else "unguarded"


def guard(connection: sqlite3.Connection) -> None:
    for name, when in _GUARDS.items():
        refuse = "SELECT RAISE(ABORT, 'events are append-only')"
        connection.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {when} BEGIN {refuse}; END")
    for name, when in _INDEX_EDITS.items():
        connection.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {when} BEGIN DELETE FROM index_seal; END")


def migrate(connection: sqlite3.Connection) -> None:
    """Bring an empty, old or incomplete database to today's schema, inside the caller's transaction.

    Every table but `events` may have been dropped, so each statement is safe to run again. The snapshots are kept: they
    are the evidence if a run's last events were deleted.
    """
    from sqlite_utils import Database, Migrations

    db: Any = Database(connection, execute_plugins=False)
    types = dict.fromkeys(COLUMNS, int) | {"run_id": str, "kind": str, "phase": str, "payload": str, "hash": bytes}
    db["events"].create(types, pk="pos", not_null=COLUMNS[1:], if_not_exists=True)
    db["events"].create_index(["run_id", "seq"], "events_by_run", unique=True, if_not_exists=True)
    db.execute(f"CREATE INDEX IF NOT EXISTS events_openings ON events (pos) WHERE {IS_FIRST}")
    for name, statement in tables.TABLES.items():
        if name in tables.CACHES:
            db.execute(f"DROP TABLE IF EXISTS {name}")
        statement = statement.format(text="text", bytes="blob", serial="integer PRIMARY KEY")
        db.execute(statement.replace(f" {name} ", f" IF NOT EXISTS {name} ", 1))
    if _columns(connection, "snapshots") != ["run_id", "body"]:
        db["snapshots"].create({"run_id": str, "body": bytes}, pk="run_id", replace=True)
    _make_index(db, connection)
    guard(connection)
    migrations: Any = Migrations("loopledger")
    for name in _MIGRATIONS:
        migrations(name=name)(id)  # the work is done above, so these only go on record
    migrations.apply(db)
    db.execute(f"PRAGMA user_version = {SCHEMA}")


def _columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [column[1] for column in connection.execute(f"PRAGMA table_info({table})")]


def _make_index(db: Any, connection: sqlite3.Connection) -> None:
    for name in _INDEX:
        try:
            connection.execute(f"DROP TABLE IF EXISTS {name}")
        except sqlite3.DatabaseError:
            if name != "memories_fts":
                raise
            # A search index that has lost its parts cannot even be dropped.
            connection.execute("PRAGMA writable_schema = ON")
            connection.execute("DELETE FROM sqlite_master WHERE name = 'memories_fts'")
            connection.execute("PRAGMA writable_schema = RESET")
    tally = {"bank": str, "strategy": str, "tried": int, "succeeded": int, "latest": int}
    db["tallies"].create(tally, pk=("bank", "strategy"))
    db.execute("CREATE TABLE bank_counts (scope, name, amount, latest, PRIMARY KEY (scope, name)) WITHOUT ROWID")
    place = {"id": int, "scope": str, "part": str, "run_id": str, "seq": int, "number": int}
    db["memories"].create(place | {"body": str, "words": str, "size": int, "model": str, "vector": bytes}, pk="id")
    db["memories"].create_index(["run_id", "number"])
    db.execute("CREATE INDEX memories_by_model ON memories (scope, model) WHERE model IS NOT NULL")
    # Contentless, which sqlite-utils cannot ask for: a memory's tokens follow from its row in `memories`.
    db.execute("CREATE VIRTUAL TABLE memories_fts USING fts5(tokens, content='', detail=none, tokenize=ascii)")
    index.add_all(connection)
    db.execute("CREATE TABLE index_seal AS SELECT 1 AS intact")
