"""How near a run came to each of its stop rules."""

from collections.abc import Iterator
from typing import NamedTuple

from ...engine.records import rule_text
from ...engine.stop import Rule
from ...projections import LoopState, Spend
from ..wording import duration, figure, round_dollars, shortened


class LimitUse(NamedTuple):
    name: str
    reading: str
    share: float | None  # of the limit; a target has no natural zero to measure from
    tripped: bool


def limits_used(view: LoopState, spent: Spend) -> list[LimitUse]:
    found: list[LimitUse] = []
    for rule in view.rules[:20]:
        readings = list(_read(rule, view, spent))
        nearest = max(readings, key=lambda reading: reading[2] or 0, default=None)  # a budget can have two limits
        found += [LimitUse(*reading, rule.reason == view.reason and reading is nearest) for reading in readings]
    return found


def _read(rule: Rule, view: LoopState, spent: Spend) -> Iterator[tuple[str, str, float | None]]:
    limit, best = rule.limit or 0, view.stall.best

    def counted(name: str, used: int, most: float) -> tuple[str, str, float]:
        return name, f"{used:,} of {most:,.0f}", _share(used, most)

    match rule.kind:
        case "target":
            yield "Target", f"{figure(best and best.score)}, aiming at {figure(limit)}", None
        case "budget":
            if rule.limit is not None:
                yield (
                    "Budget",
                    f"{round_dollars(spent.nanos)} of {round_dollars(int(limit))}",
                    _share(spent.nanos, limit),
                )
            if rule.tokens is not None:
                yield counted("Tokens", spent.tokens, rule.tokens)
        case "account":
            yield "Account", shortened(rule_text(rule).removeprefix("account "), 100), None
        case "patience":
            yield counted("Patience", view.stall.count(rule.min_delta), limit)
        case "pareto_stable":
            yield counted("Stable front", view.pareto.stable, limit)
        case "max_iterations":
            yield counted("Iterations", view.iterations, limit)
        case "timeout":
            yield "Time", f"{duration(view.active)} of {duration(limit * 1e6)}", _share(view.active, limit * 1e6)


def _share(used: float, limit: float) -> float:
    return min(used / limit, 1) if limit else 1
