"""Erases runs from a PostgreSQL ledger, in one transaction. Only the function `erase_runs` deletes events."""

from collections.abc import Sequence

from ...chain import Row
from ...errors import BadInput
from .. import erasing
from . import index, schema
from .database import Database
from .rows import is_stored
from .server import Connection, executing, transaction

_ERASE = "SELECT erase_runs(%s::text[], %s::bigint[], %s::bigint[], %b::bytea[], %b::bytea[])"
_GRANTED = f"SELECT has_function_privilege(%s, 'EXECUTE'), {schema.IS_OPEN_TO_ALL}, quote_ident(current_user)"
_NO_COUNT = """DELETE FROM bank_counts WHERE (scope, name) IN (
    SELECT scope, name FROM bank_counts WHERE scope = ANY(%s) GROUP BY 1, 2 HAVING sum(amount) <= 0)"""
_NO_TALLY = """DELETE FROM tallies WHERE (scope, digest) IN (
    SELECT scope, digest FROM tallies WHERE scope = ANY(%s) GROUP BY 1, 2 HAVING sum(tried) <= 0)"""


class PostgresErasures(erasing.Erasures):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._database = database

    def check_allowed(self) -> None:
        self._database.check_writable()
        ((is_granted, is_open, role),) = self._database.query(_GRANTED, schema.ERASE_RUNS)
        if is_open or not is_granted:
            close = "REVOKE ALL ON FUNCTION erase_runs FROM PUBLIC; " * is_open
            raise BadInput(
                f"the role {role} may not erase runs in {self._database.location}. The owner of its tables can allow "
                f"that with: {close}GRANT EXECUTE ON FUNCTION erase_runs TO {role}"
            )

    def erase(self, last_rows: Sequence[Row], tombstones: erasing.Tombstones) -> None:
        rows: list[Row] = []

        def work(db: Connection) -> None:
            nonlocal rows
            if rows and is_stored(db, rows[0]):  # the connection broke after the commit
                return
            execute = executing(db)
            with transaction(db):
                db.execute(
                    _ERASE, ["{}", "{}", "{}", list[bytes](), list[bytes]()]
                )  # which keeps other writers out of `events` until the commit
                db.execute("LOCK snapshots, earlier_snapshots, inbox, chunks IN SHARE ROW EXCLUSIVE MODE")
                erasing.check_unchanged(execute, last_rows)
                _take_out(db, erasing.remove_copies(execute, [row.run_id for row in last_rows]))
                rows = tombstones(execute)
                columns = zip(*((row.run_id, row.version, row.at, row.payload, row.hash) for row in rows), strict=True)
                db.execute(_ERASE, [*map(list, columns)])

        self._database.use(work)

    def clean_up(self) -> None:
        """The server's autovacuum frees the space."""


def _take_out(db: Connection, shares: erasing.Shares) -> None:
    scopes = list({within for within, *_ in [*shares.counts, *shares.outcomes]})
    if counts := [(within, name, -amount) for within, name, amount in shares.counts]:
        db.execute(index.COUNT, [*map(list, zip(*counts, strict=True))])
    for (within, strategy, success), count in shares.outcomes.items():
        db.execute(index.TALLY, [within, strategy.encode(), strategy.encode(), -count, -count * success])
    for statement in (_NO_COUNT, _NO_TALLY):
        db.execute(statement, [scopes])
