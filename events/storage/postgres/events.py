"""The events and snapshots of a PostgreSQL ledger."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from tempfile import TemporaryFile
from typing import LiteralString

from ...chain import Row
from ..indexing import LoopNames, is_one_statement
from . import index, schema
from .database import Database
from .rows import Spool, insert, is_stored, select
from .server import Connection, transaction

_SNAPSHOT = "INSERT INTO snapshots VALUES (%s, %s) ON CONFLICT (run_id) DO UPDATE SET body = excluded.body"
_IMPORTED = "INSERT INTO imported VALUES (%s, %s) ON CONFLICT DO NOTHING"
# One step down the index for each run, where DISTINCT would read every event.
_RUN_IDS = """WITH RECURSIVE ids(id) AS (SELECT min(run_id) FROM events
        UNION ALL SELECT (SELECT min(run_id) FROM events WHERE run_id > id) FROM ids WHERE id IS NOT NULL
    ) SELECT id FROM ids WHERE id IS NOT NULL"""


class PostgresEvents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._loops = LoopNames()

    def append(self, rows: Iterable[Row], snapshot: tuple[str, bytes] | None = None, *, imported: bool = False) -> None:
        self._database.check_writable()
        if isinstance(rows, Sequence):
            self._append(rows, rows[-1] if rows else None, snapshot, imported)
        else:
            with TemporaryFile() as file:
                spool = Spool(rows, file)
                self._append(spool, spool.last, snapshot, imported)

    def _append(
        self, batch: Iterable[Row], last: Row | None, snapshot: tuple[str, bytes] | None, imported: bool
    ) -> None:
        run_id = last.run_id if last else ""
        sent = False

        def work(db: Connection) -> None:
            nonlocal sent
            hold = self._database.hold_of(run_id)
            if not (sent and last and is_stored(db, last)):  # the connection may have broken after the commit
                sent, hold.writing = True, last and last.hash
                with nullcontext() if is_one_statement(batch, snapshot or imported or None) else transaction(db):
                    if imported:
                        db.cursor().executemany(_IMPORTED, (row[:2] for row in batch))
                    index.add(db, ((insert(db, row), row) for row in batch), self._loops)
                    if snapshot:
                        db.execute(_SNAPSHOT, snapshot)
            hold.written = hold.writing

        self._database.hold_of(run_id)
        self._database.use(work, run_id)

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        return self._select(run_id, "run_id = %s AND seq > %s", "seq", run_id, after, limit)

    def last(self, run_id: str) -> Row | None:
        return next(iter(self._select(run_id, "run_id = %s", "seq DESC", run_id, 1)), None)

    def first_rows(self, before: str | None, limit: int) -> list[Row]:
        bound = "coalesce((SELECT pos FROM events WHERE run_id = %s ORDER BY seq LIMIT 1), 1::bigint << 62)"
        return self._select("", f"{schema.IS_FIRST} AND pos < {bound}", "pos DESC", before, limit)

    def has_imported(self, run_id: str) -> bool:
        return bool(self._database.optional("SELECT 1 FROM imported WHERE run_id = %s LIMIT 1", run_id))

    def run_ids(self) -> list[str]:
        return [run_id for (run_id,) in self._database.query(_RUN_IDS)]

    def _select(self, run_id: str, where: LiteralString, order: LiteralString, *values: object) -> list[Row]:
        return [row for _, row in self._database.use(lambda db: select(db, where, order, *values), run_id)]


class PostgresSnapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, run_id: str) -> bytes | None:
        found = self._database.optional("SELECT body FROM snapshots WHERE run_id = %s", run_id, run_id=run_id)
        return found[0][0] if found else None

    def put(self, run_id: str, snapshot: bytes | None) -> None:
        self._database.check_writable()
        deletion = "DELETE FROM snapshots WHERE run_id = %s"
        self._database.use(
            lambda db: db.execute(_SNAPSHOT, [run_id, snapshot]) if snapshot else db.execute(deletion, [run_id])
        )

    def run_ids(self) -> list[str]:
        return [run_id for (run_id,) in self._database.optional("SELECT run_id FROM snapshots")]
