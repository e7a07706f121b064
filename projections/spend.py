"""What a run has spent. Sums are kept in whole billionths of a dollar, so they never drift."""

import math
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, SupportsFloat

from ..events.errors import BadInput
from ..events.models import CallFinished, CallStarted, Closing, Event, Forked, Step


class _Unsaid(int):
    """A zero that the caller did not write."""


_UNSAID = _Unsaid()


@dataclass(frozen=True, init=False, repr=False)
class Spend:
    """An amount of money and of tokens. Amounts can be added and subtracted, exactly.

    Args:
        usd: US dollars.
        tokens: Tokens, which are counted beside the dollars.

    Attributes:
        nanos: The dollars in whole billionths, which is how they are kept.
    """

    nanos: int
    tokens: int

    def __init__(self, usd: SupportsFloat = _UNSAID, tokens: int = _UNSAID) -> None:
        dollars, count = _amount(usd, "usd", 10**9), _amount(tokens, "tokens", 10**15)
        vars(self).update(nanos=round(dollars * 1e9), tokens=math.ceil(count))
        if (usd is _UNSAID) != (tokens is _UNSAID):
            vars(self)["_only"] = "tokens" if usd is _UNSAID else "usd"

    @classmethod
    def exactly(cls, nanos: int, tokens: int) -> "Spend":
        spend = cls.__new__(cls)
        vars(spend).update(nanos=nanos, tokens=tokens)
        return spend

    @property
    def usd(self) -> float:
        """The amount in US dollars."""
        return self.nanos / 1e9

    def __add__(self, other: "Spend") -> "Spend":
        return Spend.exactly(self.nanos + other.nanos, self.tokens + other.tokens)

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend.exactly(self.nanos - other.nanos, self.tokens - other.tokens)

    def __bool__(self) -> bool:
        return bool(self.nanos or self.tokens)

    def __repr__(self) -> str:
        return f"Spend(usd={self.usd}, tokens={self.tokens})"


def units_of(spend: Spend) -> tuple[str, ...]:
    """Those that it states. `Spend(tokens=500)` does not say that the tokens are free, but `Spend()` is nothing."""
    return (vars(spend)["_only"],) if "_only" in vars(spend) else ("usd", "tokens")


def _amount(value: Any, name: str, most: int) -> float:
    amount: Any = value
    if isinstance(value, bool) or not isinstance(value, Number) or not 0 <= float(amount) <= most:
        raise BadInput(f"{name} must be a number from 0 to {most:,}, not {value!r}")
    return float(amount)


def dollars(nanos: int) -> str:
    """`$0.10`, with more digits only where there are more."""
    whole, fraction = divmod(nanos, 10**9)
    return f"${whole:,}.{f'{fraction:09}'.rstrip('0'):0<2}"


NOTHING = Spend()


@dataclass(slots=True)
class Spending:
    """What a run has spent. A reserve counts from when it is made, and stays if its call never reports back.

    Attributes:
        total: All of it.
        inherited: The part that a fork's parent paid.
    """

    total: Spend = NOTHING
    settled: Spend = NOTHING  # the total when the last step completed
    inherited: Spend = NOTHING  # a fork's share of the total that its parent paid
    for_children: Spend = NOTHING  # the share that its own children have spent, or have set aside for them
    unknown: int = 0  # attempts that had no reserve and have reported no cost
    unknown_elsewhere: int = 0  # those of them that a parent or a child made
    unused: int = 0  # billionths of a dollar, for results that the code then no longer asked for
    children: list[str] = field(default_factory=list[str])  # the reserves that outlive a runner
    reserves: dict[str, Spend] = field(default_factory=dict[str, Spend])

    @property
    def own(self) -> Spend:
        """What the run's own calls have cost. Over a ledger's runs, this adds up to what was paid."""
        return self.total - self.inherited - self.for_children

    @property
    def charged(self) -> Spend:
        """The total without what is only set aside for unfinished children."""
        return self.total - sum((self.reserves[key] for key in self.children), NOTHING) if self.children else self.total

    def apply_for_child(self, event: Event) -> None:
        total, unknown = self.total, self.unknown
        self.apply(event)
        self.for_children += self.total - total
        self.unknown_elsewhere += self.unknown - unknown

    def apply(self, event: Event) -> None:
        """Take in the run's next `event`."""
        kind = type(event)
        if isinstance(event, Step) or kind is Closing:
            self.settled = self.total
            self.unused += getattr(event, "unused", 0)
            if self.reserves:
                self.reserves, self.children = {}, []
        elif isinstance(event, CallStarted):
            self.children += [event.key] * bool(event.child and event.key not in self.children)
            self.reserves[event.key] = Spend.exactly(event.nanos, event.tokens)
            self.total += self.reserves[event.key]
            self.unknown += event.metered
        elif isinstance(event, CallFinished):
            if event.key in self.children:
                self.children.remove(event.key)
            self.unknown += event.cost_unknown - (event.metered and event.key in self.reserves)
            self.total += Spend.exactly(event.nanos, event.tokens) - self.reserves.pop(event.key, NOTHING)
        elif kind is Forked:  # it runs children of its own, so what was set aside for the parent's is free
            self.total -= sum((self.reserves.pop(key, NOTHING) for key in self.children), NOTHING)
            self.inherited, self.children = self.total, []
            self.for_children, self.unknown_elsewhere = NOTHING, self.unknown
        elif event.kind == "resumed":
            self.reserves = {key: amount for key, amount in self.reserves.items() if key in self.children}
