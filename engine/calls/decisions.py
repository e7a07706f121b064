"""The decisions about a call, as pure functions of the fold: is it on record, does it fit, is it tried again."""

from collections.abc import Collection, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any, Literal, NamedTuple

from ...events.call_keys import outer_key
from ...projections import LoopState, Spend
from ...projections.endings import Ending, kept, left, unaffordable
from ...projections.open_step import CallRecord, OpenStep
from .effect import Effect
from .failure import TimedOut

_LONGEST_BACKOFF = 60.0
LONGEST_RETRY_AFTER = 3600


def standing(step: OpenStep, key: str) -> Literal["answered", "in doubt", "to make"]:
    record = step.calls.get(key)
    return "answered" if record and record.answered else "in doubt" if record and record.in_doubt else "to make"


def forerunners(step: OpenStep, within: str, name: str) -> list[str]:
    """The recorded calls that a new one may have drifted from, in the order in which they were first made."""
    places: dict[str, str] = {}
    for key, record in list(step.calls.items()):
        if (record.within, record.name) == (within, name):
            places[record.place or key] = key
    return [key for key in places.values() if not step.calls[key].outdated or step.calls[key].reused]


def after_drift(record: CallRecord, *, is_child: bool, has_inner: bool) -> Literal["same", "ask", "new"]:
    """Whether the call that differs from this one is taken for it, is made anew, or is for a person to judge."""
    if record.reused:
        return "same"
    if record.declined:
        return "new"
    if is_child or (record.answered and (record.paid or has_inner)):
        return "ask"
    return "same" if record.status == "suspended" or has_inner else "new"


def admission(view: LoopState, reserve: Spend, *, others_in_flight: bool) -> Literal["go", "wait"] | Ending:
    """A call that does not fit waits for those in flight, which may cost less than they reserved."""
    ending = unaffordable(view, reserve)
    return "go" if ending is None else "wait" if others_in_flight else ending


def budget_left(view: LoopState, *, assumed: bool = True) -> Spend | None:
    rules = [rule for rule in view.rules if rule.kind == "budget" and (assumed or not rule.assumed)]
    return left((rule, view.spending.total + kept(view)) for rule in rules)


class AfterFailure(NamedTuple):
    outcome: Literal["failed", "retry", "cut"]
    seconds: float = 0  # before the next attempt
    is_backoff: bool = False


def after_failure(terms: Effect[..., Any], error: BaseException, failures: int) -> AfterFailure:
    """A failure with `seconds` asked for a longer wait than is allowed."""
    asked = getattr(error, "retry_after", None) if failures < terms.retries else None
    if terms.at_most_once and isinstance(error, TimedOut | BrokenExecutor):
        return AfterFailure("cut")
    if isinstance(asked, int | float) and not asked <= LONGEST_RETRY_AFTER:
        return AfterFailure("failed", asked)
    if failures >= terms.retries or not isinstance(error, terms.retry_on):
        return AfterFailure("failed")
    if isinstance(asked, int | float):
        return AfterFailure("retry", asked)
    return AfterFailure("retry", min(terms.backoff * 2 ** min(failures, 30), _LONGEST_BACKOFF), True)


def unused_money(step: OpenStep, asked: Collection[str]) -> int:
    """What was paid for the step's calls that the phase no longer asked for, and for the calls inside them."""
    return sum(record.nanos for key, record in step.calls.items() if _outermost(step, key) not in asked)


def cost_with_inner(step: OpenStep, key: str) -> int:
    return sum(step.calls[each].nanos for each in list(step.calls) if key in _and_outer(step, each))


def _outermost(step: OpenStep, key: str) -> str:
    return list(_and_outer(step, key))[-1]


def _and_outer(step: OpenStep, key: str) -> Iterable[str]:
    while key:
        yield key
        key = outer_key(step.calls[key].within) if key in step.calls else ""
