"""How far the budget goes, in calls to the system."""

import math
from collections.abc import Sequence

from ...engine import Context, Spend
from ..costs import NOTHING, Amounts
from .state import Purse


class Funds:
    def __init__(self, ctx: Context, purse: Purse) -> None:
        self._ctx, self.purse = ctx, purse
        limits = [rule for rule in ctx.stop if rule.kind in ("budget", "account")]
        self._limited = any(rule.limit is not None for rule in limits), any(rule.tokens is not None for rule in limits)
        self.is_the_users = any(not rule.assumed for rule in limits)

    def left(self) -> Amounts:
        left = self._ctx.remaining or Spend()
        return left.nanos if self._limited[0] else math.inf, left.tokens if self._limited[1] else math.inf

    def cost_of(self, calls: float, nanos: float = 0) -> Amounts:
        """Of so many calls, and so much money besides."""
        price = self.purse.price or NOTHING
        return calls * price[0] + nanos, calls * price[1]

    def calls_left(self, keep: Amounts = NOTHING) -> float:
        """Each must fit with its reserve, though it may cost less."""
        units = zip(self.left(), keep, self.purse.price or NOTHING, self.purse.dearest, strict=True)
        counts = [(left - kept - most) // price + 1 for left, kept, price, most in units if price and left < math.inf]
        return max(0, min(counts, default=math.inf))

    def fitting(self, reserves: Sequence[Amounts | None], left: Amounts, keep: Amounts) -> int:
        """How many of these calls are sure to fit. One that declares nothing counts as the dearest so far."""
        nanos, tokens = (max(0, amount - kept) for amount, kept in zip(left, keep, strict=True))
        for count, reserve in enumerate(reserves):
            most = reserve or self.purse.dearest
            if (nanos := nanos - most[0]) < 0 or (tokens := tokens - most[1]) < 0:
                return count
        return len(reserves)

    def note(self, costs: Sequence[Amounts], reserves: Sequence[Amounts | None]) -> None:
        """What some calls cost, and what they had reserved."""
        purse, calls = self.purse, len(costs)
        weight, old = (calls / (calls + 10), purse.price) if purse.price else (1, NOTHING)
        nanos, tokens = (
            old[unit] + weight * (sum(each[unit] for each in costs) / calls - old[unit]) for unit in (0, 1)
        )
        known = [purse.dearest, *costs, *filter(None, reserves)]
        purse.price, purse.dearest = (nanos, tokens), (max(most[0] for most in known), max(most[1] for most in known))
