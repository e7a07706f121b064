"""Queries on the bank's index in a PostgreSQL ledger."""

from collections.abc import Sequence
from typing import LiteralString

import orjson

from ..indexing import CHECKSUM, MEMORIES, SIZES, VECTORS, part_of, scope
from ..log import IndexedMemory
from . import index
from .database import Database

# The index of an older version has neither these columns nor `bank_counts`.
_OLD = """(SELECT id, scope, run_id, seq, number, body, terms, NULL words, 0 size, NULL model, NULL vector
    FROM memories) old"""
_COLUMNS = "id, run_id, seq, body, words, model, vector"
_VECTORS = """SELECT id, vector FROM memories WHERE scope = %s AND model = %s AND id > %s AND %s IN (scope, part)
    UNION ALL SELECT coalesce(sum(amount), 0)::bigint, NULL FROM bank_counts WHERE scope = %s AND name = %s"""


class PostgresBankIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._table: LiteralString = _OLD if database.is_old else "memories"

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
        # OFFSET 0 keeps the server from going through the whole bank by age, as it does before it has statistics.
        fence = "OFFSET 0" if few else ""
        holding = f"SELECT id, scope, size FROM {self._table} WHERE %s OR terms @> %s::bigint[] {fence}"
        query = f"""SELECT coalesce(json_agg(id * %s + size), '[]')::text FROM (
            SELECT id, size FROM ({holding}) holding WHERE scope = %s AND id < %s ORDER BY id DESC LIMIT %s) found"""
        keys = index.keys([scope(part_of(bank, loop), kind)], terms or [index.ANY])
        values = [SIZES, not terms and loop is None, keys, scope(bank, kind), before or 2**63 - 1, limit]
        # Planned each time: the best index depends on how common the words are.
        return orjson.loads(self._database.use(lambda db: db.execute(query, values, prepare=False).fetchall())[0][0])

    def read(self, bank: str, kind: str, ids: Sequence[int]) -> list[IndexedMemory]:
        query = f"SELECT {_COLUMNS} FROM {self._table} WHERE scope = %s AND id = ANY(%s::bigint[]) ORDER BY id DESC"
        listed = "{" + ",".join(map(str, ids)) + "}"
        return list(map(IndexedMemory._make, self._database.query(query, scope(bank, kind), listed)))

    def counts(self, bank: str, kind: str, names: Sequence[str], loop: str | None = None) -> dict[str, int]:
        within = scope(part_of(bank, loop), kind)
        if self._database.is_old:
            query = """SELECT name, (SELECT count(*) FROM memories WHERE terms @> ARRAY[key])
                FROM unnest(%s::text[], %s::bigint[]) AS t(name, key)"""
            keys = index.keys([within], [index.ANY if name == MEMORIES else name for name in names])
            return dict(self._database.query(query, list(names), keys))
        query = "SELECT name, sum(amount)::bigint FROM bank_counts WHERE scope = %s AND name = ANY(%s) GROUP BY 1"
        return dict(self._database.query(query, within, list(names)))

    def models(self, bank: str, kind: str, loop: str | None = None) -> dict[str, int]:
        query = "SELECT name, sum(amount)::bigint FROM bank_counts WHERE scope = %s AND name LIKE %s GROUP BY 1"
        within = scope(part_of(bank, loop), kind)
        found = [] if self._database.is_old else self._database.query(query, within, f"{VECTORS}%")
        return {name.removeprefix(VECTORS): amount for name, amount in found}

    def vectors(
        self, bank: str, kind: str, model: str, after: int, loop: str | None = None
    ) -> tuple[list[tuple[int, bytes]], int]:
        if self._database.is_old:
            return [], 0
        within = scope(part_of(bank, loop), kind)
        found = self._database.query(_VECTORS, scope(bank, kind), model, after, within, within, CHECKSUM + model)
        return sorted(each for each in found if each[1]), next(total for total, vector in found if not vector)

    def of_run(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        query = f"SELECT {_COLUMNS} FROM {self._table} WHERE run_id = %s AND number > %s ORDER BY number LIMIT %s"
        return list(map(IndexedMemory._make, self._database.query(query, run_id, after, limit, run_id=run_id)))

    def tallies(self, bank: str, loop: str | None = None) -> dict[str, tuple[int, int]]:
        query = "SELECT strategy, sum(tried), sum(succeeded) FROM tallies WHERE scope = %s GROUP BY 1 ORDER BY 1"
        found = self._database.query(query, scope(part_of(bank, loop), "experience"))
        return {strategy.decode(): (int(tried), int(succeeded)) for strategy, tried, succeeded in found}
