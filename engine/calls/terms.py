"""What a call reserves and what it cost, from its effect's terms. These are pure functions."""

from functools import lru_cache
from typing import Any, NamedTuple

from ...events.errors import BadInput
from ...events.models import Rule
from ...projections.spend import NOTHING, Spend, units_of
from ..loop import Loop
from .effect import Effect, as_spend


class Reserve(NamedTuple):
    amount: Spend = NOTHING
    unbounded: frozenset[str] = frozenset()  # the units, "usd" and "tokens", in which the most is not known

    @property
    def is_unknown(self) -> bool:
        return len(self.unbounded) == 2


FREE = Reserve()


class ChildTerms(NamedTuple):
    loop: Loop[Any]
    budget: Spend | None


def child_limits(child: ChildTerms, left: Spend | None, charged: Spend = NOTHING) -> tuple[dict[str, int], bool]:
    """What a child may still spend in each unit that it or its caller limits, and if that is all the caller has."""
    spent = _by_unit(charged)
    limits = {unit: max(0, amount - spent[unit]) for unit, amount in _by_unit(child.budget).items()}
    takes_the_rest = False
    for unit, rest in _by_unit(left).items():
        if unit not in limits:
            own = [rule.limit if unit == "usd" else rule.tokens for rule in child.loop.stop if rule.kind == "budget"]
            wanted = [max(0, int(limit) - spent[unit]) for limit in own if limit is not None]
            limits[unit] = min([rest, *wanted])
            takes_the_rest |= limits[unit] not in wanted
    return limits, takes_the_rest


def _by_unit(amount: Spend | None) -> dict[str, int]:
    return (
        {} if amount is None else {unit: amount.nanos if unit == "usd" else amount.tokens for unit in units_of(amount)}
    )


def child_reserve(child: ChildTerms, left: Spend | None, charged: Spend) -> tuple[Reserve, bool]:
    limits, takes_the_rest = child_limits(child, left, charged)
    return Reserve(Spend.exactly(limits.get("usd", 0), limits.get("tokens", 0))), takes_the_rest


def reserve_for(terms: Effect[..., Any], args: Any, kwargs: Any) -> Reserve:
    if terms.reserve is None and terms.cost is None and terms.failed_cost is None:
        return FREE
    declared = terms.reserve(*args, **kwargs) if callable(terms.reserve) else terms.reserve
    fixed = None if callable(terms.cost) else terms.cost  # a fixed price is its own reserve
    are_numbers = declared.__class__ in _NUMBERS and fixed.__class__ in _NUMBERS
    return (_reserve_of_numbers if are_numbers else _reserve)(declared, fixed, callable(terms.cost))


def _reserve(declared: Any, fixed: Any, reports_cost: bool) -> Reserve:
    amounts = [as_spend(amount) for amount in (declared, fixed) if amount is not None]
    known = {unit for amount in amounts for unit in units_of(amount)}
    if known and not reports_cost:
        known.add("tokens")  # tokens cost money, but money need not buy tokens, and nothing here will report any
    usd, tokens = (next((each for each in amounts if unit in units_of(each)), NOTHING) for unit in ("usd", "tokens"))
    return Reserve(Spend.exactly(usd.nanos, tokens.tokens), frozenset({"usd", "tokens"} - known))


_NUMBERS = (int, float, type(None))
_reserve_of_numbers = lru_cache(maxsize=256)(_reserve)


def check_bounded(name: str, reserve: Reserve, rules: list[Rule]) -> None:
    """No budget could hold against a call that may cost any amount."""
    for rule in rules if reserve.unbounded else ():
        if rule.kind not in ("budget", "account") or rule.assumed:
            continue
        if rule.limit is not None and "usd" in reserve.unbounded:
            unit, how = "dollars", "effect(reserve=USD); for a ready-made loop, --reserve or reserve_usd"
        elif rule.tokens is not None and "tokens" in reserve.unbounded:
            unit, how = "tokens", "effect(reserve=Spend(usd=, tokens=)), or --reserve-tokens or reserve_tokens"
        else:
            continue
        advice = f"Declare that, or 0 if it is free: {how}."
        if name.startswith("chat:"):
            advice = (
                "An agent takes price= and max_tokens=, and with files or hosted tools, reserve=. "
                "For a call of chat, use effect(call, reserve=...)."
            )
        limit = "a budget" if rule.kind == "budget" else "an account"
        raise BadInput(
            f"the run has {limit} in {unit}, but the most that {name} can cost in {unit} is not known, so it was not "
            f"called. {advice}"
        )


def cost_of(terms: Effect[..., Any], result: Any, error: BaseException | None) -> Spend | None:
    """None where the terms do not say, and then the reserve stands."""
    price: Any = terms.cost if error is None else terms.failed_cost
    amount: Any = price(result if error is None else error) if callable(price) else price
    return None if amount is None else as_spend(amount)
