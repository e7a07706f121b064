"""Erasing runs, as far as it is alike on both databases. A tombstone is the only row left under its run's id."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import orjson

from ..chain import Row
from ..errors import BadInput, LedgerError
from ..models import Charges
from . import accounts, tables
from .indexing import Entry, counts_of, outcome_of
from .runs import IS_FIRST, IS_TOMBSTONE, rests_on
from .sql import Execute, Sql

_OF_A_RUN = (
    "snapshots",
    "earlier_snapshots",
    "requests",
    "imported",
    "inbox",
    "chunks",
    "schedule",
    "reserves",
    "tags",
    "run_statuses",
    "memories",
)
_RESTING = f"SELECT run_id, payload FROM events WHERE {IS_FIRST} AND (kind = 'forked' OR payload LIKE ?)"
# The newest chunk leaves an empty row, or SQLite would use its number again and watchers would miss chunks.
_BLANK_CHUNK = "UPDATE chunks SET top = '', run_id = '', call = '', body = NULL, expires = 0"
_INDEXED = "SELECT id, scope, part, number, body, words, model, vector FROM memories"
_CITING = "SELECT pos, run_id, payload FROM events WHERE pos > ? AND payload LIKE ? ORDER BY pos LIMIT 100"
_SOURCE = re.compile(r'"number":\d+,"run_id":("(?:[^"\\]|\\.)*"),"seq":\d')  # how a recalled memory is recorded

# Gives the tombstones. It is called inside the transaction, when nobody else can append.
Tombstones = Callable[[Execute], list[Row]]


class Shares(NamedTuple):
    """What some runs added to the parts of the bank's index that runs share."""

    counts: list[tuple[str, str, int]]  # scope, name and amount
    outcomes: Counter[tuple[str, str, bool]]  # by scope, strategy and success


def check_unchanged(execute: Execute, last_rows: Sequence[Row]) -> None:
    """Inside the transaction: since the runs were chosen, nobody has forked or erased one of them."""
    ids = {row.run_id for row in last_rows}
    for row in last_rows:
        if not execute("SELECT 1 FROM events WHERE run_id = ? AND seq = ? AND hash = ?", *row[:2], row.hash):
            raise BadInput(f"someone else has just erased run {row.run_id!r}, so this erased nothing. Try again.")
    for run_id, payload in execute(_RESTING, '%"rerun"%'):
        with suppress(ValueError, TypeError):  # a damaged event is for `verify` to report
            if run_id not in ids and (needed := ids.intersection(rests_on(orjson.loads(payload)))):
                raise BadInput(f"run {min(needed)!r} has just been forked as {run_id!r}. Nothing was erased.")


def remove_copies(execute: Execute, ids: Sequence[str]) -> Shares:
    """Deletes the runs' rows in every table but `events`. The back end must take their shares out of its index."""
    indexed: list[tuple[int, Entry]] = []
    outcomes: Counter[tuple[str, str, bool]] = Counter()
    for some in _batches(ids):
        where = f"WHERE run_id IN ({', '.join('?' * len(some))})"
        for memory_id, scope, part, number, body, words, model, vector in execute(f"{_INDEXED} {where}", *some):
            scopes, memory = list(dict.fromkeys([scope, part or scope])), orjson.loads(body)
            if words is not None:  # or else an older version wrote it, which counted nothing
                indexed.append((memory_id, Entry(scopes, number, "", words.split(), model, vector, [])))
            if outcome := outcome_of(memory):
                outcomes.update((each, *outcome) for each in scopes)
        execute(f"{_BLANK_CHUNK} {where} AND number = (SELECT max(number) FROM chunks)", *some)
        for table in _OF_A_RUN:
            execute(f"DELETE FROM {table} {where}", *some)
    return Shares(counts_of(indexed), outcomes)


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + 500] for start in range(0, len(ids), 500))


def charges_of(rows: Iterable[Row]) -> dict[str, Charges]:
    """What these events of one run have added to each account, by the same code that charged them."""
    with closing(sqlite3.connect(":memory:")) as db:

        def execute(statement: str, /, *values: object) -> list[Any]:
            return db.execute(statement, values).fetchall()

        for table in ("accounts", "charges", "reserves"):
            execute(tables.TABLES[table].format(text="text", narrow=""))
        for row in filter(accounts.is_changed_by, rows):
            with suppress(LedgerError, ValueError, TypeError, LookupError, AttributeError):  # as a rebuild skips it
                accounts.index(execute, row)
        days = "SELECT day, nanos, tokens FROM charges WHERE account = ? ORDER BY day"
        # A call with no reserve is charged without a row in `accounts`.
        periods = dict.fromkeys((name for (name,) in execute("SELECT DISTINCT account FROM charges")), "")
        periods.update(execute("SELECT name, per FROM accounts"))
        return {name: Charges(per=per, days=execute(days, name)) for name, per in periods.items()}


def with_periods(execute: Execute, charged: dict[str, Charges]) -> dict[str, Charges]:
    """With each account's period as it is now, which a later run may have changed."""
    periods = {name: execute("SELECT per FROM accounts WHERE name = ?", name) for name in charged}
    return {
        name: Charges(per=periods[name][0][0] if periods[name] else each.per, days=each.days)
        for name, each in charged.items()
    }


class Erasures:
    """What there is to read before and after an erasure. Each back end adds how it deletes."""

    def __init__(self, sql: Sql) -> None:
        self._select = sql.select

    def ids(self) -> list[str]:
        """Of the runs that were erased, in the order in which they were."""
        return [run_id for (run_id,) in self._select(f"SELECT run_id FROM events WHERE {IS_TOMBSTONE} ORDER BY pos")]

    def imported(self, run_id: str) -> set[int]:
        """The seqs of a run's events that came from an export, and so were charged to no account here."""
        return {seq for (seq,) in self._select("SELECT seq FROM imported WHERE run_id = ?", run_id)}

    def recalls(self, ids: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each of these runs with another that has one of its memories on record. It reads the whole ledger."""
        after = -(2**62)
        while page := self._select(_CITING, after, '%,"run_id":"%'):
            for _, holder, payload in page:
                cited: set[str] = set()
                with suppress(ValueError, TypeError):
                    cited = {orjson.loads(quoted) for quoted in _SOURCE.findall(payload)}
                yield from ((run_id, holder) for run_id in cited if run_id in ids and holder not in ids)
            after = page[-1][0]
