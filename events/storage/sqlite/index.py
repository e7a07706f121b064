"""Writes the index of the memories in a SQLite ledger: a cache of what the events hold."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import Any

from ...chain import Row
from .. import tables
from ..indexing import SIZES, Entry, Runs, counts_of, entries
from ..sql import Execute

ROW = "run_id, seq, kind, version, at, active, iteration, phase, CAST(ifnull(payload, '') AS BLOB), hash"

_INSERT = "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
SEARCHABLE = "INSERT INTO memories_fts (rowid, tokens) VALUES (?, ?)"
_COUNT = """INSERT INTO bank_counts VALUES (?, ?, ?, ?)
    ON CONFLICT (scope, name) DO UPDATE SET amount = amount + excluded.amount, latest = excluded.latest"""
_TALLY = """INSERT INTO tallies VALUES (?, ?, 1, ?, ?) ON CONFLICT (bank, strategy)
    DO UPDATE SET tried = tried + 1, succeeded = succeeded + excluded.succeeded, latest = excluded.latest"""
# No trigger can watch the search index, so it is asked for the oldest memory.
_INTACT = f"""SELECT EXISTS (SELECT 1 FROM index_seal) AND NOT EXISTS (
    SELECT 1 FROM memories WHERE id = (SELECT min(id) FROM memories) AND NOT EXISTS (
        SELECT 1 FROM memories_fts WHERE memories_fts MATCH printf('"%w"', memories.scope)
            AND rowid < (memories.id + 1) * {SIZES}))"""
_OUT_OF_SHAPE = ("no such table", "no such column", "table ", "vtable constructor failed", "invalid fts5")


def is_cache_fault(error: sqlite3.Error) -> bool:
    """Whether making the caches anew may cure it."""
    return getattr(error, "sqlite_errorname", "") == "SQLITE_CORRUPT_VTAB" or str(error).startswith(_OUT_OF_SHAPE)


def is_intact(connection: sqlite3.Connection) -> bool:
    """False if the index was emptied or edited. It costs the same in a bank of any size."""
    try:
        return bool(connection.execute(_INTACT).fetchall()[0][0])
    except sqlite3.DatabaseError as error:
        if is_cache_fault(error):
            return False
        raise


def executing(connection: sqlite3.Connection) -> Execute:
    def execute(statement: str, /, *values: object) -> list[Any]:
        return connection.execute(statement, values).fetchall()

    return execute


def runs_in(connection: Callable[[], sqlite3.Connection]) -> Runs:
    def first_row(run_id: str) -> Row | None:
        found = connection().execute(f"SELECT {ROW} FROM events WHERE run_id = ? ORDER BY seq LIMIT 1", [run_id])
        return next(map(Row._make, found.fetchall()), None)

    return Runs(first_row)


def tokens(scopes: Iterable[str], terms: Iterable[str]) -> str:
    """They differ from bank to bank, so that none slows another's search. The scope alone finds all its memories."""
    distinct = dict.fromkeys(["", *terms])
    return " ".join(f" {within}".join(["", *distinct]) for within in scopes)


def add(connection: sqlite3.Connection, row: Row, runs: Runs) -> None:
    indexed: list[tuple[int, Entry]] = []
    for entry in entries(row, runs.loop):
        where = entry.scopes[0], entry.scopes[-1], row.run_id, row.seq, entry.number
        values = *where, entry.body, " ".join(entry.terms), entry.size, entry.model, entry.vector
        rowid = connection.execute(_INSERT, values).lastrowid or 0
        connection.execute(SEARCHABLE, (rowid * SIZES + entry.size, tokens(entry.scopes, entry.terms)))
        connection.executemany(_TALLY, [(*outcome, rowid) for outcome in entry.outcomes])
        indexed.append((rowid, entry))
    if indexed:
        connection.executemany(_COUNT, [(*count, indexed[-1][0]) for count in counts_of(indexed)])


def add_all(connection: sqlite3.Connection) -> None:
    runs = runs_in(lambda: connection)
    for row in connection.execute(f"""SELECT {ROW} FROM events WHERE instr(payload, '"memories"') ORDER BY pos"""):
        add(connection, Row(*row), runs)
    rows = connection.execute(f"SELECT {ROW} FROM events WHERE {tables.INDEXED} ORDER BY pos")
    listed = connection.execute(f"SELECT {ROW} FROM events WHERE {tables.LISTED} ORDER BY pos")
    tables.add_all(executing(connection), map(Row._make, rows), map(Row._make, listed), runs)
