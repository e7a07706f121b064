"""The index of the memories in a SQLite ledger: a cache of what the events hold."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

import orjson

from ..chain import Row
from ..log import IndexedMemory, memories_in

ROW = "run_id, seq, kind, version, at, active, CAST(payload AS BLOB), hash"

_TALLY = """INSERT INTO tallies VALUES (?, ?, 1, ?)
    ON CONFLICT (bank, strategy) DO UPDATE SET tried = tried + 1, succeeded = succeeded + excluded.succeeded"""


def _scope(bank: str, kind: str) -> str:
    """A bank's memories of one kind, as a single word that the search index neither splits nor stems."""
    return sha256(f"{kind}:{bank}".encode()).hexdigest()[:24] + "0"


def index(connection: sqlite3.Connection, row: Row) -> None:
    bank, memories = memories_in(row)
    for memory in memories:
        kind = memory.get("kind", "experience")
        scope = _scope(bank, kind)
        values = (scope, row.run_id, row.seq, memory["number"], orjson.dumps(memory).decode())
        number = connection.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
        text = " ".join(memory.get(part, "") for part in ("title", "text", "strategy"))
        connection.execute("INSERT INTO memories_fts (rowid, scope, text) VALUES (?, ?, ?)", (number, scope, text))
        if kind == "experience" and memory.get("strategy") and memory.get("success") is not None:
            connection.execute(_TALLY, (bank, memory["strategy"], memory["success"]))


def index_all(events: sqlite3.Connection, caches: sqlite3.Connection) -> None:
    for row in events.execute(f"""SELECT {ROW} FROM events WHERE instr(payload, '"memories"') ORDER BY pos"""):
        # A damaged event is for `verify` to report. It must not keep the rest of the ledger shut.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            index(caches, Row(*row))


def search(
    connection: sqlite3.Connection, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int
) -> list[IndexedMemory]:
    match = _scope(bank, kind)
    found = "SELECT id FROM memories WHERE scope = ? AND id < ? ORDER BY id DESC LIMIT ?"
    if words:
        quoted = " ".join('text:"{}"'.format(word.replace('"', '""').replace("\0", " ")) for word in words)
        match = f'scope:"{match}" {quoted}'
        found = "SELECT rowid FROM memories_fts WHERE memories_fts MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
    query = f"SELECT id, run_id, seq, body FROM memories WHERE id IN ({found}) ORDER BY id DESC"
    return list(map(IndexedMemory._make, connection.execute(query, (match, before or 2**63 - 1, limit))))
