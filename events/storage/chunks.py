"""What called functions emit while they run. It is no part of the log: it is written with no sync, and may be lost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from ..values.tree import Tree
from .runs import IS_ERASED
from .sql import Execute, Sql

_LINGER = 300 * 10**6  # how long a finished call's chunks stay, for watchers that are behind
_PAGE = 200
# A call that was cut off may go on emitting after its run has ended and been erased.
_INSERT = f"""INSERT INTO chunks (top, run_id, step, call, attempt, at, body)
    SELECT ?, ?, ?, ?, ?, ?, ? WHERE NOT EXISTS ({IS_ERASED})"""
_OF_CALL = "run_id = ? AND step = ? AND call = ?"
_SELECT = "SELECT number, run_id, step, call, attempt, at, body FROM chunks"


@dataclass(eq=False)
class Source:
    """One attempt at a call."""

    runs: list[str]  # its own run, after those that this is beneath
    step: int
    call: str
    name: str
    attempt: int
    is_numbered: bool = False  # its attempt has been checked against those that left no event


class Batch(NamedTuple):
    source: Source
    at: int
    values: list[Tree]
    ended: int | None = None
    succeeded: bool = False


class Stored(NamedTuple):
    number: int
    run_id: str
    step: int
    call: str
    attempt: int
    at: int
    name: str
    runs: list[str]
    values: list[Tree]


class Chunks:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def write(self, batches: Sequence[Batch]) -> None:
        def work(execute: Execute) -> None:
            for batch in batches:
                _write(execute, batch)
            if now := max(batch.ended or 0 for batch in batches):
                # Never the newest row, whose number SQLite would use again.
                execute("DELETE FROM chunks WHERE expires < ? AND number < (SELECT max(number) FROM chunks)", now)

        self._sql.change(work, synced=False)

    def read(self, top: str, after: int, open_at: int) -> Iterator[Stored]:
        """Of a run and all beneath it, from a row's number on, unless their attempt was over at the time `open_at`."""
        query = f"{_SELECT} WHERE top = ? AND number > ? AND (ended IS NULL OR ended > ?) ORDER BY number LIMIT ?"
        while True:
            rows = self._sql.select(query, top, after, open_at, _PAGE)
            yield from map(_stored, rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]

    def unfinished(self, run_id: str) -> list[Stored]:
        """Those of a run's attempts that failed, were cut off or are still going."""
        query = f"{_SELECT} WHERE run_id = ? AND expires IS NULL ORDER BY number"
        return [*map(_stored, self._sql.select(query, run_id))]


def _write(execute: Execute, batch: Batch) -> None:
    source = batch.source
    call = source.runs[-1], source.step, source.call
    if not source.is_numbered:
        earlier = execute(f"SELECT max(attempt) FROM chunks WHERE {_OF_CALL}", *call)[0][0] or 0
        source.attempt, source.is_numbered = max(source.attempt, earlier + 1), True
        if earlier:  # whose process died
            execute(f"UPDATE chunks SET ended = ? WHERE {_OF_CALL} AND ended IS NULL", batch.at, *call)
    if batch.values:
        body = orjson.dumps([source.name, source.runs, batch.values])
        execute(_INSERT, source.runs[0], *call, source.attempt, batch.at, body, source.runs[-1])
    if batch.ended:
        expires = batch.ended + _LINGER if batch.succeeded else None
        update = f"UPDATE chunks SET ended = ?, expires = ? WHERE {_OF_CALL} AND attempt = ?"
        execute(update, batch.ended, expires, *call, source.attempt)


def _stored(row: Sequence[Tree]) -> Stored:
    return Stored._make([*row[:-1], *orjson.loads(row[-1])])
