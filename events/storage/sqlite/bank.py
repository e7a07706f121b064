"""Queries on the bank's index in a SQLite ledger."""

from collections.abc import Sequence

import orjson

from ..indexing import CHECKSUM, SIZES, VECTORS, part_of, scope
from ..log import IndexedMemory
from .database import Database

_MEMORIES = "SELECT id, run_id, seq, body, words, model, vector FROM memories"
_LISTED = "IN (SELECT value FROM json_each(?))"
# As one text, which is several times quicker than a row for each.
_HOLDERS = """SELECT json_group_array(rowid) FROM (
    SELECT rowid FROM memories_fts WHERE memories_fts MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?)"""
_VECTORS = """SELECT id, vector FROM memories WHERE scope = ?1 AND model = ?3 AND id > ?4 AND ?2 IN (scope, part)
    UNION ALL SELECT ifnull(sum(amount), 0), NULL FROM bank_counts WHERE scope = ?2 AND name = ?5"""


class SqliteBankIndex:
    def __init__(self, database: Database) -> None:
        self._query = database.query

    def holders(
        self,
        bank: str,
        kind: str,
        terms: Sequence[str],
        before: int | None,
        limit: int,
        loop: str | None = None,
        *,
        few: bool = False,
    ) -> list[int]:
        within = scope(part_of(bank, loop), kind)
        match = " ".join(f'"{within}{term}"' for term in terms or [""])  # a term has no quotation mark
        return orjson.loads(self._query(_HOLDERS, match, before * SIZES if before else 2**63 - 1, limit)[0][0])

    def read(self, bank: str, kind: str, ids: Sequence[int]) -> list[IndexedMemory]:
        query = f"{_MEMORIES} WHERE id {_LISTED} AND scope = ? ORDER BY id DESC"
        return list(map(IndexedMemory._make, self._query(query, orjson.dumps(ids).decode(), scope(bank, kind))))

    def counts(self, bank: str, kind: str, names: Sequence[str], loop: str | None = None) -> dict[str, int]:
        query = f"SELECT name, amount FROM bank_counts WHERE scope = ? AND name {_LISTED}"
        return dict(self._query(query, scope(part_of(bank, loop), kind), orjson.dumps(names).decode()))

    def models(self, bank: str, kind: str, loop: str | None = None) -> dict[str, int]:
        query = f"SELECT name, amount FROM bank_counts WHERE scope = ? AND name GLOB '{VECTORS}*'"
        found = self._query(query, scope(part_of(bank, loop), kind))
        return {name.removeprefix(VECTORS): amount for name, amount in found}

    def vectors(
        self, bank: str, kind: str, model: str, after: int, loop: str | None = None
    ) -> tuple[list[tuple[int, bytes]], int]:
        within = scope(part_of(bank, loop), kind)
        *found, (total, _) = self._query(_VECTORS, scope(bank, kind), within, model, after, CHECKSUM + model)
        return sorted(found), total

    def of_run(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        query = f"{_MEMORIES} WHERE run_id = ? AND number > ? ORDER BY number LIMIT ?"
        return list(map(IndexedMemory._make, self._query(query, run_id, after, limit)))

    def tallies(self, bank: str, loop: str | None = None) -> dict[str, tuple[int, int]]:
        query = "SELECT strategy, tried, succeeded FROM tallies WHERE bank = ? ORDER BY strategy"
        return {strategy: (tried, succeeded) for strategy, tried, succeeded in self._query(query, part_of(bank, loop))}
