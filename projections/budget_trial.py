"""Plays recorded calls against another budget: which would have been refused, and what was spent by then."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..events.models import CallEvent, CallFinished
from .endings import Ending, unaffordable
from .loop_state import LoopState
from .spend import NOTHING, Spend, Spending


class Refusal(NamedTuple):
    ending: Ending
    spent: Spend
    seq: int  # the refused call's first event


@dataclass(slots=True)
class _Attempt:
    seq: int
    checked: bool  # against the budget, which a free call is not
    reserve: Spend
    cost: Spend


class BudgetTrial:
    """The calls that one runner made in one step, in the order in which they began."""

    def __init__(self, spent: Spend) -> None:
        self._before = spent
        self._attempts: list[_Attempt] = []
        self._in_flight: dict[str, _Attempt] = {}
        self._last_end = 0
        self._overlapped = False
        self.has_unreserved = self.has_children = False

    def apply(self, event: CallEvent) -> None:
        self.has_children |= bool(getattr(event, "child", None))
        self.has_unreserved |= event.metered
        amount = Spend.exactly(event.nanos, event.tokens)
        if not isinstance(event, CallFinished):
            self._overlapped |= bool(self._in_flight)
            self._in_flight[event.key] = _Attempt(event.seq, bool(amount) or event.metered, amount, amount)
            self._attempts.append(self._in_flight[event.key])
        elif event.key in self._in_flight:
            self._in_flight.pop(event.key).cost = amount
            self._last_end = event.active
        elif amount or event.metered:  # a call with no reserve has no event for its start
            self._overlapped |= bool(self._in_flight) or event.active - event.took < self._last_end
            self._attempts.append(_Attempt(event.seq, event.metered, NOTHING, amount))
            self._last_end = event.active

    def refusal(self, view: LoopState) -> Refusal | None:
        """A call that does not fit waits for those in flight, so it meets their costs and not their reserves."""
        spent = self._before
        for attempt in self._attempts:
            if ending := _refused(view, spent, attempt):
                return Refusal(ending, spent, attempt.seq)
            spent += attempt.cost
        return None

    def hangs_on_timing(self, view: LoopState) -> bool:
        """Whether calls that ran side by side could have fared otherwise in another order."""
        if not self._overlapped:
            return False
        first = self._attempts[0]
        alike = len({(attempt.checked, attempt.reserve, attempt.cost) for attempt in self._attempts}) == 1
        if alike and first.cost.nanos <= first.reserve.nanos and first.cost.tokens <= first.reserve.tokens:
            return False
        total = sum((attempt.cost for attempt in self._attempts), self._before)
        return any(_refused(view, total - attempt.cost, attempt) for attempt in self._attempts)


def _refused(view: LoopState, spent: Spend, attempt: _Attempt) -> Ending | None:
    return unaffordable(replace(view, spending=Spending(total=spent)), attempt.reserve) if attempt.checked else None
