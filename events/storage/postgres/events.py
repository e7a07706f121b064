"""The events and snapshots of a PostgreSQL ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from tempfile import TemporaryFile
from typing import LiteralString, NamedTuple

from ...chain import Row
from ...errors import LedgerError, StorageFailed
from .. import tables
from ..earlier_snapshots import Snapshot, keep_if_due
from ..log import Commit
from ..runs import ERASED, IS_ERASED
from ..sql import Execute
from . import index
from .database import WAKE, Database
from .rows import Spool, insert, insert_all, is_stored, pages, select
from .server import Connection, executing, transaction

_SNAPSHOT = "INSERT INTO snapshots VALUES (%s, %s) ON CONFLICT (run_id) DO UPDATE SET body = excluded.body"
# One step down the index for each run, where DISTINCT would read every event.
_RUN_IDS = f"""WITH RECURSIVE ids(id) AS (SELECT min(run_id) FROM events
        UNION ALL SELECT (SELECT min(run_id) FROM events WHERE run_id > id) FROM ids WHERE id IS NOT NULL
    ) SELECT id FROM ids WHERE id IS NOT NULL AND id NOT IN ({ERASED})"""


class _Part(NamedTuple):
    """One run's part of a transaction."""

    rows: Iterable[Row]
    last: Row
    snapshot: Snapshot | None


class PostgresEvents:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, rows: Iterable[Row], snapshot: Snapshot | None = None, *, imported: bool = False) -> None:
        self._database.check_writable()
        with nullcontext() if isinstance(rows, list) else TemporaryFile() as file:
            batch = Spool(rows, file) if file else list(rows)
            if last := batch.last if isinstance(batch, Spool) else next(reversed(batch), None):
                self._append([_Part(batch, last, snapshot)], imported)

    def append_each(self, commits: Sequence[Commit]) -> list[LedgerError | None]:
        """One transaction on each connection, since a run's events go through the one that holds it."""
        errors: list[LedgerError | None] = [None] * len(commits)
        sessions: defaultdict[object, list[int]] = defaultdict(list)
        for place, commit in enumerate(commits):
            sessions[self._database.holders.get(commit.rows[-1].run_id)].append(place)
        groups = list(sessions.values())
        while groups:
            group = groups.pop()
            try:
                self._append([_Part(commits[at].rows, commits[at].rows[-1], commits[at].snapshot) for at in group])
            except LedgerError as error:
                if len(group) == 1:
                    errors[group[0]] = error
                else:
                    groups += [[place] for place in group]
        return errors

    def _append(self, parts: Sequence[_Part], imported: bool = False) -> None:
        database, sent = self._database, False
        first = parts[0]
        is_plain = not (imported or any(part.snapshot or not isinstance(part.rows, list) for part in parts))
        paged = list(pages(row for part in parts for row in part.rows)) if is_plain else []
        is_one_statement = len(paged) == 1 and all(map(tables.changes_none, paged[0]))

        def work(db: Connection) -> None:
            nonlocal sent
            holds = [database.hold_of(part.last.run_id) for part in parts]
            if not (sent and is_stored(db, first.last)):  # the connection may have broken after the commit
                sent = True
                for hold, part in zip(holds, parts, strict=True):
                    hold.writing = part.last.hash
                if is_one_statement:
                    insert(db, paged[0])
                else:
                    with transaction(db):
                        self._write(db, parts, imported)
            for hold in holds:
                hold.written = hold.writing

        database.hold_of(first.last.run_id)
        database.use(work, first.last.run_id)

    def append_if(self, run_id: str, decide: Callable[[Execute], Commit | None]) -> None:
        database = self._database
        commit: Commit | None = None

        def work(db: Connection) -> None:
            nonlocal commit
            hold = database.hold_of(run_id)
            if commit and not is_stored(db, commit.rows[-1]):  # what was decided may no longer hold
                raise StorageFailed(f"run {run_id!r} lost its connection while it reserved a call. Resume it.")
            if not commit:
                with transaction(db):
                    if commit := decide(executing(db)):
                        hold.writing = commit.rows[-1].hash
                        self._write(db, [_Part(commit.rows, commit.rows[-1], commit.snapshot)], False)
            hold.written = hold.writing

        database.use(work, run_id)

    def _write(self, db: Connection, parts: Sequence[_Part], imported: bool) -> None:
        execute, runs, wake = executing(db), index.runs_in(db, self._database.known_runs), False
        for placed in insert_all(db, (row for part in parts for row in part.rows)):
            indexed = [(position, row) for position, row in placed if imported or not tables.changes_none(row)]
            index.add(db, indexed, runs)
            for _, row in indexed:
                wake |= tables.add(execute, row, runs, imported=imported)
        if snapshots := [part.snapshot for part in parts if part.snapshot]:
            db.cursor().executemany(_SNAPSHOT, [(each.run_id, each.body) for each in snapshots])
        for snapshot in snapshots:
            keep_if_due(execute, snapshot)
        if wake:
            db.execute(WAKE)

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        return self._select(run_id, "run_id = %s AND seq > %s", "seq", run_id, after, limit)

    def last(self, run_id: str) -> Row | None:
        return next(iter(self._select(run_id, "run_id = %s", "seq DESC", run_id, 1)), None)

    def has_imported(self, run_id: str, since: int = 0) -> bool:
        return bool(self._database.select(tables.HAS_IMPORTED, run_id, since))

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
        def work(execute: Execute) -> None:
            if snapshot:
                execute(_SNAPSHOT, run_id, snapshot)  # first, which waits for an erasure that is under way
            if not snapshot or execute(IS_ERASED, run_id):
                execute("DELETE FROM snapshots WHERE run_id = ?", run_id)

        self._database.change(work)

    def run_ids(self) -> list[str]:
        return [run_id for (run_id,) in self._database.optional("SELECT run_id FROM snapshots")]
