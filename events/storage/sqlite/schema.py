"""The tables of a SQLite ledger."""

import sqlite3
from typing import Literal

from ...errors import BadInput
from .. import refusals, tables
from ..log import COLUMNS, SCHEMA
from ..runs import IS_FIRST
from . import index

Condition = Literal["empty", "old", "incomplete", "unguarded", "ready"]

INSERT_AT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT), ?)"

# What a migration keeps, by name, with the statement that makes it.
_KEPT = {
    "events": """CREATE TABLE events (
        pos integer PRIMARY KEY, run_id text NOT NULL, seq integer NOT NULL, kind text NOT NULL,
        version integer NOT NULL, at integer NOT NULL, active integer NOT NULL, iteration integer NOT NULL,
        phase text NOT NULL, payload text NOT NULL, hash blob NOT NULL)""",
    "events_by_run": "CREATE UNIQUE INDEX events_by_run ON events (run_id, seq)",
    "events_openings": f"CREATE INDEX events_openings ON events (pos) WHERE {IS_FIRST}",
    "snapshots": "CREATE TABLE snapshots (run_id text PRIMARY KEY, body blob)",
    "_sqlite_migrations": """CREATE TABLE _sqlite_migrations (
        id integer PRIMARY KEY, migration_set text, name text, applied_at text)""",
}
_BANK = {
    "tallies": """CREATE TABLE tallies (
        bank text, strategy text, tried integer, succeeded integer, latest integer, PRIMARY KEY (bank, strategy)
    ) WITHOUT ROWID""",
    "bank_counts": "CREATE TABLE bank_counts (scope, name, amount, latest, PRIMARY KEY (scope, name)) WITHOUT ROWID",
    "memories": """CREATE TABLE memories (
        id integer PRIMARY KEY, scope text, part text, run_id text, seq integer, number integer, body text, words text,
        size integer, model text, vector blob)""",
    "memories_by_run": "CREATE INDEX memories_by_run ON memories (run_id, number)",
    "memories_by_model": "CREATE INDEX memories_by_model ON memories (scope, model) WHERE model IS NOT NULL",
    # Contentless, since a memory's tokens follow from its row in `memories`.
    "memories_fts": "CREATE VIRTUAL TABLE memories_fts USING fts5(tokens, content='', detail=none, tokenize=ascii)",
}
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
_NAMES = {*_KEPT, *tables.TABLES, *_INDEX}
# An older version that has the file open can set `user_version` back, but it leaves these names, and the next one to
# open the file refuses a name that it does not know.
_MIGRATIONS = ["events_table", "schema_2"]
_NOTE_MIGRATION = """INSERT INTO _sqlite_migrations SELECT NULL, 'loopledger', ?1, datetime()
    WHERE NOT EXISTS (SELECT 1 FROM _sqlite_migrations WHERE name = ?1)"""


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
    if _columns(connection, "snapshots") != ["run_id", "body"]:
        connection.execute("DROP TABLE IF EXISTS snapshots")
    for name in tables.CACHES:
        connection.execute(f"DROP TABLE IF EXISTS {name}")
    for name, statement in (_KEPT | tables.TABLES).items():
        statement = statement.format(text="text", bytes="blob", serial="integer PRIMARY KEY", narrow="WITHOUT ROWID")
        connection.execute(statement.replace(f" {name} ", f" IF NOT EXISTS {name} ", 1))
    _make_index(connection)
    guard(connection)
    connection.executemany(_NOTE_MIGRATION, zip(_MIGRATIONS))
    connection.execute(f"PRAGMA user_version = {SCHEMA}")


def _columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [column[1] for column in connection.execute(f"PRAGMA table_info({table})")]


def _make_index(connection: sqlite3.Connection) -> None:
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
    for statement in _BANK.values():
        connection.execute(statement)
    index.add_all(connection)
    connection.execute("CREATE TABLE index_seal AS SELECT 1 AS intact")
