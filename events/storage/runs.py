"""Finds a ledger's runs, oldest first. The table `tags` is a cache of their first events, with a row for each tag."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from ..chain import Row, payload_of
from ..errors import LedgerError, RunErased
from ..lifecycle import FIRST_KINDS
from .sql import Execute, Sql

IS_FIRST = "(" + " OR ".join(f"kind = '{kind}'" for kind in FIRST_KINDS) + ")"
IS_TOMBSTONE = "kind = 'erased' AND seq = 1"
ERASED = f"SELECT run_id FROM events WHERE {IS_TOMBSTONE}"
IS_ERASED = f"{ERASED} AND run_id = ?"

_PAGE = 1000
_BEGUN = f"SELECT pos, run_id FROM events WHERE {IS_FIRST} AND pos > ? ORDER BY pos LIMIT {_PAGE}"
_HEADLESS = f"SELECT run_id FROM events EXCEPT SELECT run_id FROM events WHERE {IS_FIRST} EXCEPT {ERASED}"
_COUNT = f"SELECT count(*) FROM (SELECT 1 FROM tags WHERE tag = ? LIMIT {_PAGE}) AS found"
_TAGGED = f"SELECT at, run_id FROM tags WHERE tag = ? AND (at, run_id) > (?, ?) ORDER BY at, run_id LIMIT {_PAGE}"


def digests(tags: Mapping[str, str]) -> set[str]:
    """A tag may be of any length and hold a NUL, which a database's index could not take."""
    return {sha256(json.dumps(tag).encode()).hexdigest()[:24] for tag in tags.items()}


def index(execute: Execute, row: Row) -> None:
    with suppress(LedgerError, AttributeError):  # a damaged event is for `verify` to report
        for tag in digests(payload_of(row).get("tags", {})):
            execute("INSERT INTO tags VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row.run_id, tag, row.at)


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

    def ids(self, tags: Mapping[str, str]) -> Iterator[str]:
        """The runs that may have all these tags. That is every run to a reader who cannot have the table."""
        counts = [(found[0][0], tag) for tag in digests(tags) if (found := self._select(_COUNT, tag))]
        return self._tagged(min(counts)[1]) if counts else self._all()

    def indexed_tags(self, run_id: str) -> set[str] | None:
        """Their digests. None to a reader who cannot have the table."""
        if not self._select(_COUNT, ""):
            return None
        return {tag for (tag,) in self._select("SELECT tag FROM tags WHERE run_id = ?", run_id)}

    def _tagged(self, tag: str) -> Iterator[str]:
        after = -(2**62), ""
        while page := self._select(_TAGGED, tag, *after):
            yield from (run_id for _, run_id in page)
            after = page[-1]

    def _all(self) -> Iterator[str]:
        after = -(2**62)
        while page := self._select(_BEGUN, after):
            yield from (run_id for _, run_id in page)
            after = page[-1][0]
        yield from (run_id for (run_id,) in self._select(_HEADLESS))  # those that have lost their first event
