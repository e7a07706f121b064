"""Checks a run against nothing but its log: the chain, the order of moves, each stop decision, and the caches."""

from collections.abc import Callable
from dataclasses import dataclass

from ...events.errors import Damaged
from ...events.lifecycle import KINDS
from ...events.models import CallEvent, CallStarted, Closing, Event, Finished, Step
from ...events.reader import LAST
from ...projections import LoopState, Spend
from ...projections.endings import CANCELLED, Ending, due, unaffordable
from ...projections.loop_state import fold
from ..machine import IllegalMove, RunMachine
from .cache_check import CacheCheck
from .reader import Reader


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

    def __init__(self, on_passed: Callable[[Event, LoopState], object] | None = None) -> None:
        self.view, self._on_passed = LoopState(), on_passed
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
        if self._on_passed:
            self._on_passed(event, self.view)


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


def verify(reader: Reader, run_id: str, head: str | None, audit: Audit | None = None) -> Verification:
    """An `audit` that is given must be new."""
    audit, caches = audit or Audit(), CacheCheck(reader.log, run_id)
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
