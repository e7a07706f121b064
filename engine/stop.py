"""Stop rules. They are data, checked in the order given at the end of each iteration, and a timeout after each step.

`reason=` renames an end.
"""

import math
from numbers import Integral, Real
from typing import Any, Literal

from ..events.errors import BadInput
from ..events.models import Rule
from ..projections import Spend

__all__ = ["Rule", "account", "budget", "max_iterations", "pareto_stable", "patience", "target", "timeout"]


def target(score: float, *, reason: str | None = None) -> Rule:
    """End as `target_met`, or as `reason`, once the best score reaches `score`."""
    return Rule(kind="target", limit=_number("target", score, -math.inf), reason=reason)


def budget(usd: float | None = None, tokens: int | None = None, *, reason: str | None = None) -> Rule:
    """End as `budget_exhausted` once this much is spent, or before a call whose reserve does not fit.

    Args:
        usd: The limit in US dollars.
        tokens: The limit in tokens. Give either limit, or both.
        reason: Another name for the end.
    """
    if usd is None and tokens is None:
        raise BadInput("a budget needs usd=, tokens= or both")
    limit = None if usd is None else Spend(_number("budget", usd, 0)).nanos
    return Rule(
        kind="budget", limit=limit, tokens=None if tokens is None else _count("tokens", tokens, 0), reason=reason
    )


def account(
    name: str,
    usd: float | None = None,
    tokens: int | None = None,
    per: Literal["day", "month"] | None = None,
    *,
    reason: str | None = None,
) -> Rule:
    """End as `account_exhausted` before a call that would pass a cap shared by many runs.

    Args:
        name: The account. All runs in the ledger that name it share the cap, in any process.
        usd: The cap in US dollars.
        tokens: The cap in tokens. Give either cap, or both.
        per: Renew the cap each `"day"` or `"month"`, in UTC.
        reason: Another name for the end.
    """
    given: Any = name
    if not (isinstance(given, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise BadInput(f"an account's name must be printable text of 1 to 200 characters, not {name!r:.60}")
    if usd is None and tokens is None:
        raise BadInput("an account needs usd=, tokens= or both")
    if per not in (None, "day", "month"):
        raise BadInput(f'per= must be "day", "month" or None, not {per!r}')
    return budget(usd, tokens, reason=reason).model_copy(update={"kind": "account", "name": name, "per": per})


def patience(n: int, min_delta: float | None = None, *, reason: str | None = None) -> Rule:
    """End as `patience_exhausted` when the score has stopped improving.

    Args:
        n: How many iterations in a row may fail to beat the best. One with no score does not count.
        min_delta: The least gain that counts as progress.
        reason: Another name for the end.
    """
    gain = None if min_delta is None else _number("min_delta", min_delta, 0)
    return Rule(kind="patience", limit=_count("patience", n), min_delta=gain, reason=reason)


def pareto_stable(window: int, *, reason: str | None = None) -> Rule:
    """End as `pareto_stable`, or as `reason`, once `window` iterations in a row end with the same Pareto front."""
    return Rule(kind="pareto_stable", limit=_count("pareto_stable", window), reason=reason)


def max_iterations(n: int, *, reason: str | None = None) -> Rule:
    """End as `max_iterations`, or as `reason`, after `n` iterations."""
    return Rule(kind="max_iterations", limit=_count("max_iterations", n), reason=reason)


def timeout(seconds: float, *, reason: str | None = None) -> Rule:
    """End as `timeout`, or as `reason`, after the step that passes `seconds` of work. Paused time does not count."""
    return Rule(kind="timeout", limit=_number("timeout", seconds, 0), reason=reason)


def _number(name: str, value: Any, least: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value) or float(value) < least:
        raise BadInput(f"{name} must be a finite number{'' if least else ' of 0 or more'}, not {value!r}")
    return float(value)


def _count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise BadInput(f"{name} must be a whole number of {least} or more, not {value!r}")
    return int(value)
