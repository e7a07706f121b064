"""The part of `verify` that compares the snapshots and the indexes with what a run's events give."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

import orjson

from ...events.chain import Row
from ...events.errors import Damaged
from ...events.lifecycle import status_after
from ...events.models import Event
from ...events.storage.indexing import SIZES, memories_in, outcome_of
from ...events.storage.log import IndexedMemory, Log
from ...events.storage.refusals import OutOfReach
from ...events.storage.runs import Standing, digest, digests
from ...events.storage.words import terms_of
from ...projections import LoopState, snapshots
from ..journal import check_not_cut

_REBUILD = "The events are intact: `loopledger verify --rebuild` makes the caches anew"


def _is_of(snapshot: bytes, view: LoopState) -> bool:
    """One that another version wrote is never used, and so passes."""
    try:
        stored = snapshots.unpack(snapshot)
    except (ValueError, TypeError, LookupError, AttributeError):
        return False
    return not stored or snapshots.pack(stored) == snapshots.pack(view)


def _can_read_index(log: Log) -> bool:
    """An auditor's role may have been granted the events alone."""
    try:
        log.bank.of_run("", 0, 1), log.bank.tallies(""), log.bank.models("", "")  # pyright: ignore[reportUnusedExpression]
    except OutOfReach:
        return False
    return True


class CacheCheck:
    """Compares the caches with the fold as it goes. A fault in the events themselves is reported first."""

    def __init__(self, log: Log, run_id: str) -> None:
        self._log, self._id = log, run_id
        self._fault: tuple[int | None, str] | None = None
        self._snapshot, self._events_seen = None, 0
        self._earlier = log.earlier_snapshots.of_run(run_id)
        self._next_earlier = next(self._earlier, None)
        self._standing: Standing | None = None  # as the events so far give it
        self._indexed = self._index()
        self._has_index = _can_read_index(log)
        self._outcomes: Counter[tuple[str, bool]] = Counter()
        self._sample: tuple[int, str, str] | None = None  # a memory's id and kind, and a word that must find it
        try:
            stored = log.snapshots.get(run_id)  # before the events, so that it cannot be ahead of them in a live run
            if stored is not None:
                self._events_seen, self._snapshot = snapshots.events_seen(stored), snapshots.unpack(stored)
        except (ValueError, TypeError, LookupError):
            self._fault = None, "the run's snapshot is damaged"

    def _index(self) -> Iterator[IndexedMemory]:
        count = 0
        while page := self._log.bank.of_run(self._id, count, 500):
            yield from page
            count = orjson.loads(page[-1].body)["number"]

    def compare(self, row: Row, event: Event, view: LoopState) -> None:
        if status := status_after(event):
            self._standing = Standing(row.seq, status, digest(view.reason) if status == "finished" else None)
        if self._next_earlier and self._next_earlier.seq == row.seq:
            if not _is_of(self._next_earlier.body, view):
                self._fault = self._fault or (row.seq, "an earlier snapshot differs from what the run's events give")
            self._next_earlier = next(self._earlier, None)
        if (
            not self._fault
            and self._snapshot
            and self._snapshot.seq == row.seq
            and snapshots.pack(self._snapshot) != snapshots.pack(view)
        ):
            self._fault = row.seq, "the run's snapshot differs from what its events give"
        if self._fault or row.run_id != self._id:
            return
        _, memories, _, vectors = memories_in(row)
        for memory, vector in zip(memories, vectors, strict=False) if self._has_index else ():
            try:
                entry = next(self._indexed)
                same = entry.seq == row.seq and orjson.loads(entry.body) == memory and entry.vector == vector
                self._note(entry.id, memory)
            except (StopIteration, ValueError, LookupError, TypeError):
                same = False
            if not same:
                self._fault = row.seq, "the bank's index differs from the memories in this event"
                return

    def _note(self, memory_id: int, memory: dict[str, Any]) -> None:
        if outcome := outcome_of(memory):
            self._outcomes[outcome] += 1
        if not self._sample and (words := [w for w in memory["text"].split() if w.isascii() and w.isalpha()]):
            self._sample = memory_id, memory.get("kind", "experience"), terms_of(words[0])[0]

    def _bank_problem(self, view: LoopState) -> str | None:
        """The tallies and the search index are shared with other runs, so only this one's part is checked."""
        extra = self._log.bank.of_run(self._id, view.memories, 1)
        if extra and extra[0].seq <= view.seq:
            return "the bank's index has a memory that no event holds"
        tallies = self._log.bank.tallies(view.bank) if self._outcomes else {}
        for (strategy, success), count in self._outcomes.items():
            tried, succeeded = tallies.get(strategy, (0, 0))
            if count > (succeeded if success else tried - succeeded):
                return f"the bank's tally for {strategy!r} lacks outcomes of this run"
        if self._sample:
            wanted, kind, word = self._sample
            found = [each // SIZES for each in self._log.bank.holders(view.bank, kind, [word], wanted + 1, 1)]
            if found != [wanted] or not self._log.bank.counts(view.bank, kind, [word]).get(word):
                return "the bank's search index does not find this run's memories"
        return None

    def _runs_problem(self, view: LoopState) -> str | None:
        if self._log.runs.indexed_tags(self._id) not in (None, digests(view.tags)):
            return "the index of tags differs from the run's"
        indexed = self._log.runs.indexed_standing(self._id)
        if not view.seq or indexed in (None, self._standing) or self._log.events.read(self._id, view.seq, 1):
            return None  # in the last case its runner has gone on since
        if indexed and isinstance(cast(object, indexed.seq), int) and indexed.seq > view.seq:
            why = f"it is missing: the index of statuses shows that the run once had {indexed.seq} events"
            raise Damaged(self._id, view.seq + 1, why)
        return "the index of statuses differs from the run's"

    def conclude(self, view: LoopState) -> None:
        if self._events_seen > view.seq:
            check_not_cut(self._log, self._id, view.seq)
        if not self._fault and self._has_index and (problem := self._bank_problem(view)):
            self._fault = None, problem
        if not self._fault and (problem := self._runs_problem(view)):
            self._fault = None, problem
        if self._fault:
            raise Damaged(self._id, self._fault[0] or view.seq, f"{self._fault[1]}. {_REBUILD}")
