"""What the engine needs of a database. `tests/events/storage/test_log_contract.py` holds each back end to it."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import orjson

from ..chain import MAX_EVENT_BYTES, Row
from ..errors import require
from .url import is_url, parse

Request = Literal["pause", "cancel"]

COLUMNS = ["pos", *Row._fields]  # of the table `events`
PAGE_BYTES = MAX_EVENT_BYTES // 4  # a read ends early once it holds more payload than this
PATIENCE = 60.0  # seconds to wait for a database that is busy or away


class IndexedMemory(NamedTuple):
    id: int  # grows with the order of writing
    run_id: str
    seq: int
    body: str  # the memory's JSON, as in its event


class Log(Protocol):
    """An append-only log of rows, with caches beside it. Safe to share between threads."""

    location: str  # for messages: never holds a password

    def identity(self) -> str:
        """Differs between this ledger and any copy of it."""
        ...

    def append(self, rows: Iterable[Row], snapshot: tuple[str, bytes] | None = None) -> None:
        """Commit the rows, the index of their memories and a run's snapshot: durably, and all or nothing.

        Raises `RunHeld` if a row's `(run_id, seq)` is taken.
        """
        ...

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        """A run's own rows that follow `after`, in order. Large rows may make it fewer than `limit`."""
        ...

    def last(self, run_id: str) -> Row | None: ...

    def openings(self, before: str | None, limit: int) -> list[Row]:
        """The first row of each run, newest first, going on from the run `before`."""
        ...

    def run_ids(self) -> list[str]:
        """Every id that any row bears, sorted."""
        ...

    def snapshot(self, run_id: str) -> bytes | None: ...

    def snapshot_ids(self) -> list[str]:
        """The runs that have a snapshot, which outlives a run whose events were deleted."""
        ...

    def hold(self, run_id: str) -> bool:
        """Become the run's one runner, until `release` or the end of the process. Never waits."""
        ...

    def release(self, run_id: str) -> None: ...

    def held(self, run_id: str) -> bool:
        """Whether anyone holds the run. Asking never gets a runner refused."""
        ...

    def request(self, run_id: str, action: Request | None) -> None:
        """Leave a request for the run's holder. None withdraws a pause; nothing replaces or withdraws a cancel."""
        ...

    def requested(self, run_id: str) -> Request | None: ...

    def memories(
        self, bank: str, kind: str, words: Sequence[str], before: int | None, limit: int
    ) -> list[IndexedMemory]:
        """A bank's memories of one kind that hold all the words, newest first, with ids below `before`."""
        ...

    def memories_of(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        """A run's own memories in order, from the one whose number follows `after`."""
        ...

    def tallies(self, bank: str) -> dict[str, tuple[int, int]]:
        """For each strategy, how many experiences have an outcome and how many succeeded."""
        ...

    def rebuild(self) -> None:
        """Drop the snapshots and index the memories again."""
        ...

    def backup(self, path: str) -> None:
        """Write a whole, consistent copy as a new SQLite ledger."""
        ...

    def close(self) -> None: ...


def open_log(where: str | os.PathLike[str], *, readonly: bool = False, create: bool = True) -> Log:
    """The log at a path, at `:memory:` or at a `postgresql://` URL."""
    where, create = os.fspath(where), create and not readonly
    if is_url(where):
        url = parse(where)
        require("psycopg", extra="postgres")
        from .postgres import PostgresLog

        return PostgresLog(url, readonly=readonly, create=create)
    from .sqlite import SqliteLog

    return SqliteLog(where, readonly=readonly, create=create)


def is_one_statement(rows: Iterable[Row], snapshot: object) -> bool:
    """True of nearly every append: a lone row with nothing to cache, which needs no transaction around it."""
    return isinstance(rows, list) and len(rows) == 1 and snapshot is None and rows[0].payload.find(b'"memories"') < 0


def memories_in(row: Row) -> tuple[str, list[dict[str, Any]]]:
    """The bank that a row writes to, and what it writes."""
    if row.kind not in ("step", "finished") or b'"memories"' not in row.payload:
        return "", []
    payload = orjson.loads(row.payload)
    return payload.get("bank") or "", payload.get("memories") or []
