"""Decides from the projections alone whether a run must end, and says why with the figures."""

from collections.abc import Iterable
from typing import NamedTuple

from ..events.models import Cause, Finished, Rule
from .loop_state import LoopState
from .spend import NOTHING, Spend, dollars


class Ending(NamedTuple):
    reason: str
    cause: Cause
    explanation: str

    def event(self, reserve: Spend = NOTHING) -> Finished:
        """`reserve` is that of the call which did not fit."""
        reason, cause, explanation = self
        return Finished(reason=reason, cause=cause, explanation=explanation, nanos=reserve.nanos, tokens=reserve.tokens)


CANCELLED = "cancelled"
CANCEL = Ending(CANCELLED, "cancel", "It was cancelled.")


def due(view: LoopState) -> Ending | None:
    """The end that the last completed step brings, if any. What the next one has done so far plays no part."""
    if view.ending:
        return Ending(*view.ending[:3]) if view.closed else None
    if view.closed_at is None:  # within an iteration only a timeout is checked, since a phase may cycle for ever
        for rule in view.rules if view.stepped_at is not None else ():
            if rule.kind == "timeout" and (why := _tripped(rule, view, view.stepped_at or 0)):
                return Ending(str(rule.reason), "rule", why)
        return None
    if view.finishing:
        words = view.finishing.replace("_", " ")
        return Ending(view.finishing, "phase", f"The loop ended the run in iteration {view.iterations}: {words}.")
    for rule in view.rules:
        if why := _tripped(rule, view, view.closed_at):
            return Ending(str(rule.reason), "rule", why)
    return None


def _tripped(rule: Rule, view: LoopState, active: int) -> str | None:
    limit, best = rule.limit or 0, view.stall.best
    match rule.kind:
        case "max_iterations" if view.iterations >= limit:
            return f"It reached its limit of {limit} iteration{'s' * (limit != 1)}."
        case "target" if best and not view.stall.beats(limit, best.score):
            return f"The best score, {best.score:g} in iteration {best.iteration}, met the target of {limit:g}."
        case "budget" if rule.limit is not None and view.spending.settled.nanos + kept(view).nanos >= limit:
            return (
                f"It spent {dollars(view.spending.settled.nanos)} of its budget of {dollars(int(limit))}.{_keeps(view)}"
            )
        case "budget" if rule.tokens is not None and view.spending.settled.tokens + kept(view).tokens >= rule.tokens:
            return f"It used {view.spending.settled.tokens:,} of its {rule.tokens:,} tokens.{_keeps(view)}"
        case "patience" if (count := view.stall.count(rule.min_delta)) >= limit:
            margin = f" by {rule.min_delta:g} or more" if rule.min_delta else ""
            lead = (
                f"the best score{margin}; it is {best.score:g}, from iteration {best.iteration}" if best else "nothing"
            )
            failed = f"did not beat {lead}" if best else "gave no eligible score"
            return f"{count} scored iteration{'s' * (count != 1)} in a row {failed}."
        case "pareto_stable" if view.pareto.stable >= limit:
            size = len(view.pareto.leading)
            return (
                f"The Pareto front of {size} point{'s' * (size != 1)} was the same for {view.pareto.stable} iterations."
            )
        case "timeout" if active >= limit * 1e6:
            return f"It ran for {active / 1e6:,.1f} s, and its limit is {limit:g} s."
        case _:
            return None


def kept(view: LoopState) -> Spend:
    """What is held back for the closing phase, until that begins."""
    closing = view.definition.closing
    return Spend.exactly(closing.nanos, closing.tokens) if closing and not view.ending else NOTHING


def _keeps(view: LoopState) -> str:
    return " The rest is for its closing phase." if kept(view) else ""


def unaffordable(view: LoopState, reserve: Spend) -> Ending | None:
    """The end that a call brings if the budget cannot cover it. With no reserve, something must be left."""
    for rule in view.rules:
        if rule.kind == "budget" and (ending := over(rule, view.spending.total, kept(view), reserve)):
            return ending
    return None


def over(rule: Rule, spent: Spend, held_back: Spend, reserve: Spend) -> Ending | None:
    """The same for one budget or account."""
    cause, of = ("call", "") if rule.kind == "budget" else ("account", f" on the account {rule.name!r}")
    rest = " The rest is held back for closing." if held_back else ""
    if rule.limit is not None and spent.nanos + held_back.nanos + max(reserve.nanos, 1) > rule.limit:
        needs = f"needed {dollars(reserve.nanos)}" if reserve.nanos else "was due"
        why = f"A call {needs}, with {dollars(spent.nanos)} of the budget of {dollars(int(rule.limit))} spent{of}."
        return Ending(str(rule.reason), cause, why + rest)
    if rule.tokens is not None and spent.tokens + held_back.tokens + max(reserve.tokens, 1) > rule.tokens:
        needs = f"needed {reserve.tokens:,} tokens" if reserve.tokens else "was due"
        why = f"A call {needs}, with {spent.tokens:,} of {rule.tokens:,} tokens used{of}."
        return Ending(str(rule.reason), cause, why + rest)
    return None


def left(limits: Iterable[tuple[Rule, Spend]]) -> Spend | None:
    """The least that any of these budgets leaves, given what counts against each, in the units limited."""
    usd, tokens = list[int](), list[int]()
    for rule, used in limits:
        usd += [] if rule.limit is None else [max(0, int(rule.limit) - used.nanos)]
        tokens += [] if rule.tokens is None else [max(0, rule.tokens - used.tokens)]
    if usd and tokens:
        return Spend.exactly(min(usd), min(tokens))
    return Spend(usd=min(usd) / 1e9) if usd else Spend(tokens=min(tokens)) if tokens else None
