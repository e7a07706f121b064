"""Finds a ledger's runs, in the order in which they were added to it.

Two tables are caches for this. `tags` has a row for each tag of a run, and `run_statuses` has the status that its
events last led to, with the reason for its end. `pos` in both is that of the run's first event.
"""

import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from ..chain import Row, payload_of
from ..errors import LedgerError, RunErased
from ..lifecycle import FIRST_KINDS, KINDS
from ..upgrades import ONCE_HALTED
from .schedule import STATUS_KINDS
from .sql import Execute, Sql

IS_FIRST = "(" + " OR ".join(f"kind = '{kind}'" for kind in FIRST_KINDS) + ")"
IS_TOMBSTONE = "kind = 'erased' AND seq = 1"
ERASED = f"SELECT run_id FROM events WHERE {IS_TOMBSTONE}"
IS_ERASED = f"{ERASED} AND run_id = ?"
INDEXED_KINDS = (*STATUS_KINDS, *ONCE_HALTED)

_PAGE = 1000
_EVENT = "FROM events WHERE run_id = ? AND seq = ? ON CONFLICT DO NOTHING"
_TAG = f"INSERT INTO tags SELECT run_id, ?, pos {_EVENT}"
_BEGIN = f"INSERT INTO run_statuses SELECT run_id, pos, seq, ?, NULL {_EVENT}"
_FORKS = f"SELECT run_id, iteration, seq, payload FROM events WHERE {IS_FIRST} AND kind = 'forked' ORDER BY pos"
_MOVE = "UPDATE run_statuses SET seq = ?, status = ?, reason = ? WHERE run_id = ?"


class Standing(NamedTuple):
    """A run's row in `run_statuses`."""

    seq: int  # of the event that led to the status
    status: str
    reason: str | None  # its digest


class _Condition(NamedTuple):
    table: str
    column: str
    values: Collection[str]  # of which a run must have one

    @property
    def clause(self) -> str:
        return f"{self.column} IN ({', '.join('?' * len(self.values))})"


def digest(value: object) -> str:
    """A tag or a reason may be of any length and hold a NUL, which a database's index could not take."""
    return sha256(json.dumps(value).encode()).hexdigest()[:24]


def digests(tags: Mapping[str, str]) -> set[str]:
    return set(map(digest, tags.items()))


def index(execute: Execute, row: Row) -> None:
    if row.kind not in INDEXED_KINDS:
        return
    payload: dict[str, Any] = {}
    with suppress(LedgerError):  # a damaged event is for `verify` to report
        payload = payload_of(row)
    status = KINDS.get(str(payload.get("also")), KINDS[row.kind]).status
    if row.kind in FIRST_KINDS:
        execute(_BEGIN, status, *row[:2])
        with suppress(AttributeError):
            for tag in digests(payload.get("tags", {})):
                execute(_TAG, tag, *row[:2])
    elif status:
        execute(_MOVE, row.seq, status, digest(payload.get("reason")) if status == "finished" else None, row.run_id)


def rests_on(first: Any) -> set[str]:
    """From the payload of a run's first event: the runs whose events it inherits or is served from."""
    found: set[str] = set()
    with suppress(LookupError, TypeError):
        found.add(first["parent"]["run_id"])
    with suppress(LookupError, TypeError):
        found.add(first["rerun"]["source"]["run_id"])
    return found


def check_none_erased(execute: Execute, run_ids: Iterable[str]) -> None:
    """Inside a transaction that has written something which needs these runs, since it may race with an erasure."""
    for run_id in run_ids:
        if execute(IS_ERASED, run_id):
            raise RunErased(f"run {run_id!r} has just been erased.")


class RunIndex:
    def __init__(self, sql: Sql) -> None:
        self._select = sql.select

    def ids(
        self,
        tags: Mapping[str, str] | None = None,
        statuses: Collection[str] = (),
        reason: str | None = None,
        *,
        newest_first: bool,
    ) -> Iterator[str]:
        """The runs that have all these tags, one of these statuses and this reason.

        To a reader who cannot have a table, every run meets the conditions that need it.
        """
        conditions = [_Condition("tags", "tag", [tag]) for tag in digests(tags or {})]
        conditions += [_Condition("run_statuses", "status", statuses)] if statuses else []
        conditions += [] if reason is None else [_Condition("run_statuses", "reason", [digest(reason)])]
        counted = sorted((count, each) for each in conditions if (count := self._count(each)) is not None)
        if not counted:
            return (run_id for _, run_id in self._pages(f"events WHERE {IS_FIRST}", [], newest_first))
        rarest, *others = (each for _, each in counted)
        source = f"{rarest.table} AS found WHERE {rarest.column} = ?" + "".join(
            f" AND EXISTS (SELECT 1 FROM {each.table} WHERE run_id = found.run_id AND {each.clause})" for each in others
        )
        values = [value for each in others for value in each.values]
        found = [self._pages(source, [value, *values], newest_first) for value in rarest.values]
        return (run_id for _, run_id in heapq.merge(*found, reverse=newest_first))

    def indexed_tags(self, run_id: str) -> set[str] | None:
        """Their digests. None to a reader who cannot have the table."""
        if self._count(_Condition("tags", "tag", [""])) is None:
            return None
        return {tag for (tag,) in self._select("SELECT tag FROM tags WHERE run_id = ?", run_id)}

    def indexed_standing(self, run_id: str) -> Standing | None:
        """None to a reader who cannot have the table. A run that is not in it has the seq 0."""
        query = "SELECT coalesce(max(seq), 0), max(status), max(reason) FROM run_statuses WHERE run_id = ?"
        return next(map(Standing._make, self._select(query, run_id)), None)

    def forks_of(self, run_id: str) -> Iterator[tuple[str, int, int]]:
        """Each with the iteration that it begins in, and how many events it inherits."""
        for fork, iteration, seq, payload in self._select(_FORKS):
            with suppress(ValueError, LookupError, TypeError):  # a damaged event is for `verify` to report
                if json.loads(payload)["parent"]["run_id"] == run_id:
                    yield fork, int(iteration), seq - 1

    def _count(self, condition: _Condition) -> int | None:
        """Up to a page. None to a reader who cannot have the table."""
        query = f"SELECT count(*) FROM (SELECT 1 FROM {condition.table} WHERE {condition.clause} LIMIT {_PAGE}) AS n"
        return next((count for (count,) in self._select(query, *condition.values)), None)

    def _pages(self, source: str, values: list[str], newest_first: bool) -> Iterator[tuple[int, str]]:
        beyond, order, edge = ("<", "DESC", 2**62) if newest_first else (">", "ASC", -(2**62))
        query = f"SELECT pos, run_id FROM {source} AND pos {beyond} ? ORDER BY pos {order} LIMIT ?"
        size = 100  # most callers want only the first few
        while page := self._select(query, *values, edge, size):
            yield from page
            edge, size = page[-1][0], _PAGE
