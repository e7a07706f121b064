"""Folds a run's record again under other stop rules, by the decisions that the engine itself makes."""

from collections.abc import Iterable
from dataclasses import replace

from ..events.lifecycle import HALTED, KINDS
from ..events.models import CallEvent, Closing, Event, Finished, Forked, InStep, Revised, Rule, Started
from .budget_trial import BudgetTrial
from .endings import Ending, due, unaffordable
from .limits import dollar_limit, in_force, overridden
from .loop_state import LoopState, fold
from .spend import Spend


class RuleTrial:
    """The run under the other rules. Rules of kinds that were not named stay as they were at each point."""

    def __init__(self, rules: list[Rule]) -> None:
        self.view = LoopState()
        self.doubt: str | None = None
        self._named = rules
        self._recorded: list[Rule] = []  # the rules that were really in force
        self._places: dict[str, int] = {}
        self._calls: BudgetTrial | None = None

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
            if isinstance(event, Finished | Closing) and event.cause == "account":
                return Ending(event.reason, event.cause, event.explanation)
            if isinstance(event, Finished | Closing):
                return unaffordable(view, Spend.exactly(event.nanos, event.tokens)) if event.cause == "call" else None
            self._fold(event)
        return self._settle_calls() or due(view)

    def _may_be_lifted(self, event: Event) -> bool:
        """The real run was due to end here too, and a fork or a new limit may yet let it go on."""
        kind = KINDS[event.kind]
        between_runners = not isinstance(event, CallEvent) and (kind.during != "running" or kind.status in HALTED)
        return between_runners and due(replace(self.view, rules=self._recorded)) is not None

    def _fold(self, event: Event) -> None:
        view = self.view
        if isinstance(event, Started | Forked | Revised):
            overrides = overridden(event.overrides, self._named)
            overrides.sort(key=lambda rule: self._places.setdefault(rule.kind, len(self._places)))
            fold(view, event.model_copy(update={"overrides": overrides}))
            view.stall.track(event.overrides)
            self._recorded = in_force(view.definition.stop, event.overrides)
            return
        if isinstance(event, CallEvent):
            self._calls = self._calls or BudgetTrial(view.spending.total)
            self._calls.apply(event)
        fold(view, event)

    def _settle_calls(self) -> Ending | None:
        """Calls change nothing but the spend, so they are judged together once their costs are known."""
        view, calls, self._calls = self.view, self._calls, None
        if calls and _accounts(view.rules) != _accounts(self._recorded):
            self._cannot_tell("made a call, and what other runs had left in the account by then is not on its record")
        if calls is None or _budgets(view.rules) == _budgets(self._recorded):
            return None
        if calls.has_children:
            self._cannot_tell("ran a child, whose own budget may have been another")
        if calls.has_unreserved:
            self._cannot_tell("made a call with no reserve, which a budget would have refused")
        if calls.hangs_on_timing(view):
            self._cannot_tell("made calls side by side, and which of them fit the budget depends on their timing")
        if refusal := calls.refusal(view):
            view.spending.total, view.seq = refusal.spent, refusal.seq - 1
            view.spending.children = [
                key for key in view.spending.children if view.open_step.calls[key].seq <= view.seq
            ]
            return refusal.ending
        return None

    def _seen_otherwise(self, event: Event) -> str | None:
        """What the phase looked at that these rules would have changed, if anything."""
        readings = (isinstance(event, InStep) and event.readings) or {}
        if "budget" in readings and readings["budget"] != dollar_limit(self.view.rules):
            return "budget"
        if any(name.startswith("remaining") for name in readings) and _budgets(self.view.rules) != _budgets(
            self._recorded
        ):
            return "budget"
        if "stop" in readings and readings["stop"] != [rule.stored() for rule in self.view.rules]:
            return "stop rules"
        if "stall" in readings:
            min_delta = next((rule.min_delta for rule in self.view.rules if rule.kind == "patience"), None)
            if readings["stall"] != self.view.stall.count(min_delta):
                return "stall count"
        return None

    def _cannot_tell(self, why: str) -> None:
        self.doubt = self.doubt or f"in iteration {self.view.iterations + 1}, phase {self.view.phase!r} {why}"


def _budgets(rules: list[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.kind == "budget"]


def _accounts(rules: list[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.kind == "account"]
