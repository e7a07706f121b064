"""Checks a run against nothing but its log: the chain, the order of moves, each stop decision, and the caches."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from ...events.chain import Row
from ...events.errors import Damaged
from ...events.lifecycle import KINDS, status_after
from ...events.models import CallEvent, CallStarted, Closing, Event, Finished, Step
from ...events.reader import LAST
from ...events.storage.indexing import SIZES, memories_in
from ...events.storage.log import IndexedMemory, Log
from ...events.storage.refusals import OutOfReach
from ...events.storage.runs import Standing, digest, digests
from ...events.storage.words import terms_of
from ...projections import LoopState, Spend, snapshots
from ...projections.endings import CANCELLED, Ending, due, unaffordable
from ...projections.loop_state import fold
from ..journal import check_not_cut
from ..machine import IllegalMove, RunMachine
from .reader import Reader

_REBUILD = "The events are intact: `loopledger verify --rebuild` makes the caches anew"


@dataclass(frozen=True)
class Verification:
    """What `Ledger.verify` found. It is true if the record is sound.

    Attributes:
        id: The run.
        ok: Whether every check passed.
        events: How many events passed.
        head: The hash of the last of them.
        seq: The first bad event.
        problem: What is wrong with it.
    """

    id: str
    ok: bool
    events: int
    head: str
    seq: int | None = None
    problem: str | None = None

    def __bool__(self) -> bool:
        """So that a bare `assert` of a failed check fails."""
        return self.ok


class Audit:
    """A fold that also checks that each event was a legal move and a right decision."""

    def __init__(self) -> None:
        self.view = LoopState()
        self._machine: RunMachine | None = None

    def apply(self, event: Event) -> None:
        try:
            if self._machine:
                self._machine.fire(self.view, event)
                _check_decision(self.view, event)
            fold(self.view, event)
            if KINDS[event.kind].redefines:
                self._machine = RunMachine(self.view)
        except (IllegalMove, ValueError, LookupError) as error:
            raise Damaged(event.run_id, event.seq, str(error)) from None


def _check_decision(view: LoopState, event: Event) -> None:
    ending = due(view)
    if isinstance(event, Finished | Closing):
        if view.ending:
            ending = Ending(*view.ending[:3])
        elif event.cause == "call":
            ending = unaffordable(view, Spend.exactly(event.nanos, event.tokens))
        elif event.cause == "account":  # what other runs had spent is in its explanation, and cannot be checked here
            reasons = [rule.reason for rule in view.rules if rule.kind == "account"]
            ending = Ending(event.reason, "account", "") if event.reason in reasons else None
        expected = (CANCELLED, "cancel") if event.cause == "cancel" else ending and ending[:2]
        if expected != (event.reason, event.cause):
            raise IllegalMove(
                f"it ends the run as {event.reason!r}, but the stop rules give {ending and ending.reason!r}"
            )
        if isinstance(event, Finished) and view.definition.closing and not view.ending and event.cause != "cancel":
            raise IllegalMove("it ends the run without its closing phase")
    elif ending and isinstance(event, Step | CallEvent):
        raise IllegalMove(f"the run went on, though it had to end as {ending.reason!r}")
    elif isinstance(event, CallStarted):
        reserve = Spend.exactly(event.nanos, event.tokens)
        if reserve and unaffordable(view, reserve):
            raise IllegalMove("a call was started that the budget could not cover")


def verify(reader: Reader, run_id: str, head: str | None) -> Verification:
    audit, caches = Audit(), _Caches(reader.log, run_id)
    view, wanted = audit.view, head and head.strip().lower()
    passed = 0, view.head
    try:
        if not reader.exists(run_id):
            caches.conclude(view)  # a snapshot shows that the run was deleted
        for row, event in reader.rows(run_id):
            audit.apply(event)
            caches.compare(row, event, view)
            passed = row.seq, row.hash
            if wanted and wanted == row.hash.hex():
                wanted = None
        if stray := [row for row in reader.log.events.read(run_id, -LAST, 1) if row.seq < 1]:
            raise Damaged(run_id, view.seq + 1, f"an event is numbered {stray[0].seq}")
        caches.conclude(view)
        if wanted is not None:
            raise Damaged(run_id, view.seq, f"no event has the hash {head}, so the record was rewritten or cut short")
    except Damaged as damage:
        return Verification(run_id, False, passed[0], passed[1].hex(), damage.seq, damage.seen_from(run_id).why)
    return Verification(run_id, True, view.seq, view.head.hex())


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


class _Caches:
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
        kind = memory.get("kind", "experience")
        if kind == "experience" and memory.get("strategy") and memory.get("success") is not None:
            self._outcomes[memory["strategy"], memory["success"]] += 1
        if not self._sample and (words := [w for w in memory["text"].split() if w.isascii() and w.isalpha()]):
            self._sample = memory_id, kind, terms_of(words[0])[0]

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

    def _has_moved_on(self, view: LoopState) -> bool:
        return bool(self._log.events.read(self._id, view.seq, 1))

    def conclude(self, view: LoopState) -> None:
        if self._events_seen > view.seq:
            check_not_cut(self._log, self._id, view.seq)
        if not self._fault and self._has_index and (problem := self._bank_problem(view)):
            self._fault = None, problem
        if not self._fault and self._log.runs.indexed_tags(self._id) not in (None, digests(view.tags)):
            self._fault = None, "the index of tags differs from the run's"
        indexed = self._log.runs.indexed_standing(self._id) if view.seq else None
        if not self._fault and indexed and indexed != self._standing and not self._has_moved_on(view):
            self._fault = None, "the index of statuses differs from the run's"
        if self._fault:
            raise Damaged(self._id, self._fault[0] or view.seq, f"{self._fault[1]}. {_REBUILD}")
