"""Queries on the bank's index in a PostgreSQL ledger."""

from collections.abc import Sequence

from ..indexing import part_of, scope
from ..log import IndexedMemory
from . import index
from .database import Database

_SEARCH = """SELECT id, run_id, seq, body FROM memories
    WHERE scope = %s AND id < %s AND (%s OR terms @> %s::bigint[]) ORDER BY id DESC LIMIT %s"""


class PostgresBankIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    def search(
        self, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int, loop: str | None = None
    ) -> list[IndexedMemory]:
        terms = index.terms([" ".join(words)])[0] if words else {index.ANY}
        if not terms:
            return []
        keys = index.keys([scope(part_of(bank, loop), kind)], terms)
        values = [scope(bank, kind), before or 2**63 - 1, not words and loop is None, keys, limit]
        # Planned each time: the best index depends on how common the words are.
        return self._database.use(lambda db: list(map(IndexedMemory._make, db.execute(_SEARCH, values, prepare=False))))

    def of_run(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        query = "SELECT id, run_id, seq, body FROM memories WHERE run_id = %s AND number > %s ORDER BY number LIMIT %s"
        return list(map(IndexedMemory._make, self._database.query(query, run_id, after, limit, run_id=run_id)))

    def tallies(self, bank: str, loop: str | None = None) -> dict[str, tuple[int, int]]:
        query = "SELECT strategy, sum(tried), sum(succeeded) FROM tallies WHERE scope = %s GROUP BY 1 ORDER BY 1"
        found = self._database.query(query, scope(part_of(bank, loop), "experience"))
        return {strategy.decode(): (int(tried), int(succeeded)) for strategy, tried, succeeded in found}
