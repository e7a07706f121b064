"""What if a run had had other stop rules? Its record is folded again under them, by the engine's own decisions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ...engine import Ledger, Run
from ...engine.ledger import reader_of
from ...engine.loop import checked_rules
from ...engine.run import Best
from ...events.errors import BadInput
from ...events.models import CallEvent, Event, Finished, Forked, InStep, Revised, Rule, Started
from ...projections import LoopState, Spend
from ...projections.budget_trial import Admission
from ...projections.endings import Ending, due, unaffordable
from ...projections.limits import dollar_limit, in_force, overridden
from ...projections.loop_state import fold
from ..wording import count

_BETWEEN_RUNNERS = ("paused", "resumed", "revised", "forked", "answered")


@dataclass(frozen=True)
class WhatIf:
    """`reason` is None unless the `outcome` is `ends`. `seq` is the last recorded event that would have happened.

    With `past_record` the figures are those at the record's end. With `unknown` they assume that all went as recorded.
    """

    id: str
    outcome: Literal["ends", "past_record", "unknown"]
    reason: str | None
    iterations: int
    best: Best | None
    spent: Spend
    saved: Spend
    seq: int
    explanation: str


def what_if(ledger: Ledger, id: str, stop: Sequence[Rule]) -> WhatIf:
    """Where the run would have ended had `stop` stood in for its rules of the same kinds from the start."""
    rules = checked_rules(stop)
    if not rules:
        raise BadInput("what-if needs at least one stop rule to try, such as a patience or a budget.")
    actual, reader = ledger.get(id), reader_of(ledger)
    trial = _Trial(rules)
    ending = trial.play(reader.events(id, 0, actual.seq))
    view, best = trial.view, Run(trial.view, reader).best
    spent, done = view.spending.total, count(view.iterations, "iteration")
    if ending:
        verdict = f"would have ended {ending.reason} after {done}. {ending.explanation}"
    else:
        there = f"ended {actual.reason}" if actual.reason else f"is {actual.status}"
        verdict = f"would have gone past the end of the record, where it {there} after {done}."
    if trial.doubt:
        explanation = f"The record cannot tell: {trial.doubt}. Had all gone as recorded, it {verdict}"
        return WhatIf(id, "unknown", None, view.iterations, best, spent, actual.spent - spent, view.seq, explanation)
    outcome, reason = ("ends", ending.reason) if ending else ("past_record", None)
    return WhatIf(id, outcome, reason, view.iterations, best, spent, actual.spent - spent, view.seq, f"It {verdict}")


class _Trial:
    """The run under the other rules. Rules of kinds that were not named stay as they were at each point."""

    def __init__(self, rules: list[Rule]) -> None:
        self.view = LoopState()
        self.doubt: str | None = None
        self._named = rules
        self._recorded: list[Rule] = []  # the rules that were really in force
        self._places: dict[str, int] = {}
        self._calls: Admission | None = None

    def play(self, events: Iterable[Event]) -> Ending | None:
        view = self.view
        for event in events:
            if (ending := due(view)) and not self._may_be_lifted(event):
                return ending
            seen = self._seen_otherwise(event)
            if (seen or not isinstance(event, CallEvent)) and (ending := self._settle_calls()):
                return ending
            if seen:
                self._cannot_tell(f"read its {seen}, so it may have acted otherwise under these rules")
            if isinstance(event, Finished):
                return unaffordable(view, Spend.exactly(event.nanos, event.tokens)) if event.cause == "call" else None
            self._fold(event)
        return self._settle_calls() or due(view)

    def _may_be_lifted(self, event: Event) -> bool:
        """The real run was due to end here too, and a fork or a new limit may yet let it go on."""
        return event.kind in _BETWEEN_RUNNERS and due(replace(self.view, rules=self._recorded)) is not None

    def _fold(self, event: Event) -> None:
        view = self.view
        if isinstance(event, Started | Forked | Revised):
            overrides = overridden(event.overrides, self._named)
            overrides.sort(key=lambda rule: self._places.setdefault(rule.kind, len(self._places)))
            fold(view, event.model_copy(update={"overrides": overrides}))
            view.stall.watch(event.overrides)
            self._recorded = in_force(view.definition.stop, event.overrides)
            return
        if isinstance(event, CallEvent):
            self._calls = self._calls or Admission(view.spending.total)
            self._calls.apply(event)
        fold(view, event)

    def _settle_calls(self) -> Ending | None:
        """Calls change nothing but the spend, so they are judged together once their costs are known."""
        view, calls, self._calls = self.view, self._calls, None
        if calls is None or _budgets(view.rules) == _budgets(self._recorded):
            return None
        if calls.hangs_on_timing(view):
            self._cannot_tell("made calls side by side, and which of them fit the budget depends on their timing")
        if refusal := calls.refusal(view):
            view.spending.total, view.seq = refusal.spent, refusal.seq - 1
            return refusal.ending
        return None

    def _seen_otherwise(self, event: Event) -> str | None:
        """What the phase looked at that these rules would have changed, if anything."""
        readings = (isinstance(event, InStep) and event.readings) or {}
        if "budget" in readings and readings["budget"] != dollar_limit(self.view.rules):
            return "budget"
        if "stall" in readings:
            min_delta = next((rule.min_delta for rule in self.view.rules if rule.kind == "patience"), None)
            if readings["stall"] != self.view.stall.count(min_delta):
                return "stall count"
        return None

    def _cannot_tell(self, why: str) -> None:
        self.doubt = self.doubt or f"in iteration {self.view.iterations + 1}, phase {self.view.phase!r} {why}"


def _budgets(rules: list[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.kind == "budget"]
