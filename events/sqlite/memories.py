"""The index of the memories in a SQLite ledger: a cache of what the events hold."""

import sqlite3
from collections.abc import Sequence

from ..chain import Row
from ..indexing import entries, scope
from ..log import IndexedMemory

ROW = "run_id, seq, kind, version, at, active, CAST(payload AS BLOB), hash"

_SEARCHABLE = "INSERT INTO memories_fts (rowid, scope, text) VALUES (?, ?, ?)"
_TALLY = """INSERT INTO tallies VALUES (?, ?, 1, ?)
    ON CONFLICT (bank, strategy) DO UPDATE SET tried = tried + 1, succeeded = succeeded + excluded.succeeded"""


def index(connection: sqlite3.Connection, row: Row) -> None:
    for entry in entries(row):
        values = (entry.scope, row.run_id, row.seq, entry.number, entry.body)
        rowid = connection.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
        connection.execute(_SEARCHABLE, (rowid, entry.scope, entry.text))
        if entry.outcome:
            connection.execute(_TALLY, entry.outcome)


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
