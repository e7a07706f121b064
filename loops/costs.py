"""What a call may cost, and what a command said that it did cost."""

from collections.abc import Sequence
from typing import Any

from ..engine import Effect, Spend

Amounts = tuple[float, float]  # billionths of a dollar, and tokens
NOTHING: Amounts = (0, 0)


def declared(terms: Effect[..., Any], arguments: Sequence[Any] | None = None) -> Amounts | None:
    """What a call reserves. Without its arguments, only a constant can be told."""
    amount: Any = terms.cost if terms.reserve is None else terms.reserve
    if callable(amount):
        amount = None if terms.reserve is None or arguments is None else amount(*arguments)
    if amount is None:
        return None
    spend = amount if isinstance(amount, Spend) else Spend(amount)
    return spend.nanos, spend.tokens


def reserve_of(usd: float | None, tokens: int | None) -> Spend | None:
    """The most that a command can cost, in the units that the user gave. One that costs no money uses no tokens."""
    if tokens is None:
        return None if usd is None else Spend(usd=usd) if usd else Spend()
    return Spend(tokens=tokens) if usd is None else Spend(usd, tokens)


def reported(usd: float | None, tokens: int | None, reserve: Spend | None) -> Spend | None:
    """What a command said that it cost, with the reserve for the dollars if it named only tokens."""
    if usd is None and tokens is None:
        return None
    return Spend(usd=(reserve or Spend()).usd if usd is None else usd, tokens=tokens or 0)
