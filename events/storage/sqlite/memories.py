"""The index of the memories in a SQLite ledger: a cache of what the events hold."""

import sqlite3
from collections.abc import Sequence

from ...chain import Row
from ..indexing import entries, scope
from ..log import IndexedMemory

ROW = "run_id, seq, kind, version, at, active, iteration, phase, CAST(ifnull(payload, '') AS BLOB), hash"

_SEARCHABLE = "INSERT INTO memories_fts (rowid, scope, text) VALUES (?, ?, ?)"
_TALLY = """INSERT INTO tallies VALUES (?, ?, 1, ?, ?) ON CONFLICT (bank, strategy)
    DO UPDATE SET tried = tried + 1, succeeded = succeeded + excluded.succeeded, latest = excluded.latest"""
# No trigger can watch the search index, so it is asked for the oldest memory.
_SEALED = """SELECT EXISTS (SELECT 1 FROM index_seal) AND NOT EXISTS (
    SELECT 1 FROM memories WHERE id = 1 AND NOT EXISTS (
        SELECT 1 FROM memories_fts WHERE memories_fts MATCH printf('scope:"%w"', memories.scope) AND rowid = 1))"""
_OUT_OF_SHAPE = ("no such table", "no such column", "table ", "vtable constructor failed", "invalid fts5")


def is_cache_fault(error: sqlite3.Error) -> bool:
    """Whether making the caches anew may cure it."""
    return getattr(error, "sqlite_errorname", "") == "SQLITE_CORRUPT_VTAB" or str(error).startswith(_OUT_OF_SHAPE)


def sealed(connection: sqlite3.Connection) -> bool:
    """False if the index was emptied or edited. It costs the same in a bank of any size."""
    try:
        return bool(connection.execute(_SEALED).fetchall()[0][0])
    except sqlite3.DatabaseError as error:
        if is_cache_fault(error):
            return False
        raise


def index(connection: sqlite3.Connection, row: Row) -> None:
    for entry in entries(row):
        values = (entry.scope, row.run_id, row.seq, entry.number, entry.body)
        rowid = connection.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
        connection.execute(_SEARCHABLE, (rowid, entry.scope, entry.text))
        if entry.outcome:
            connection.execute(_TALLY, (*entry.outcome, rowid))


def index_all(events: sqlite3.Connection, caches: sqlite3.Connection) -> None:
    for row in events.execute(f"""SELECT {ROW} FROM events WHERE instr(payload, '"memories"') ORDER BY pos"""):
        index(caches, Row(*row))


def search(
    connection: sqlite3.Connection, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int
) -> list[IndexedMemory]:
    match = scope(bank, kind)
    found = "SELECT id FROM memories WHERE scope = ? AND id < ? ORDER BY id DESC LIMIT ?"
    if words:
        quoted = " ".join('text:"{}"'.format(word.replace('"', '""').replace("\0", " ")) for word in words)
        match = f'scope:"{match}" AND ({quoted})'  # with no AND, words that hold no token would match everything
        found = "SELECT rowid FROM memories_fts WHERE memories_fts MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
    query = f"SELECT id, run_id, seq, body FROM memories WHERE id IN ({found}) ORDER BY id DESC"
    return list(map(IndexedMemory._make, connection.execute(query, (match, before or 2**63 - 1, limit))))


def of_run(connection: sqlite3.Connection, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
    query = "SELECT id, run_id, seq, body FROM memories WHERE run_id = ? AND number > ? ORDER BY number LIMIT ?"
    return list(map(IndexedMemory._make, connection.execute(query, (run_id, after, limit))))


def tallies(connection: sqlite3.Connection, bank: str) -> dict[str, tuple[int, int]]:
    query = "SELECT strategy, tried, succeeded FROM tallies WHERE bank = ? ORDER BY strategy"
    return {strategy: (tried, succeeded) for strategy, tried, succeeded in connection.execute(query, (bank,))}
