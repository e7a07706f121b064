"""Queries on the bank's index in a SQLite ledger."""

from collections.abc import Sequence

from ..indexing import part_of, scope
from ..log import IndexedMemory
from .database import Database


class SqliteBankIndex:
    def __init__(self, database: Database) -> None:
        self._query = database.query

    def search(
        self, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int, loop: str | None = None
    ) -> list[IndexedMemory]:
        match = f'scope:"{scope(part_of(bank, loop), kind)}"'
        if words:
            quoted = " ".join('text:"{}"'.format(word.replace('"', '""').replace("\0", " ")) for word in words)
            match += f" AND ({quoted})"  # with no AND, words that hold no token would match everything
        found = "SELECT rowid FROM memories_fts WHERE memories_fts MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
        query = f"SELECT id, run_id, seq, body FROM memories WHERE id IN ({found}) ORDER BY id DESC"
        return list(map(IndexedMemory._make, self._query(query, match, before or 2**63 - 1, limit)))

    def of_run(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        query = "SELECT id, run_id, seq, body FROM memories WHERE run_id = ? AND number > ? ORDER BY number LIMIT ?"
        return list(map(IndexedMemory._make, self._query(query, run_id, after, limit)))

    def tallies(self, bank: str, loop: str | None = None) -> dict[str, tuple[int, int]]:
        query = "SELECT strategy, tried, succeeded FROM tallies WHERE bank = ? ORDER BY strategy"
        return {strategy: (tried, succeeded) for strategy, tried, succeeded in self._query(query, part_of(bank, loop))}
