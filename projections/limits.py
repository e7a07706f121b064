"""A run's limits: the loop's own stop rules, with those set for this run standing in for rules of the same kind."""

from collections.abc import Sequence

from ..events.models import Rule
from .spend import dollars

REASONS = {
    "target": "target_met",
    "budget": "budget_exhausted",
    "patience": "patience_exhausted",
    "pareto_stable": "pareto_stable",
    "max_iterations": "max_iterations",
    "timeout": "timeout",
    "account": "account_exhausted",
}


def overridden(rules: Sequence[Rule], overrides: Sequence[Rule]) -> list[Rule]:
    """An override keeps the place of the rule that it replaces, and whatever of that rule it does not set itself."""
    merged = list(rules)
    for override in overrides:
        places = [
            place for place, rule in enumerate(merged) if (rule.kind, rule.name) == (override.kind, override.name)
        ]
        for place in places:
            merged[place] = (
                override
                if override.kind == "account"
                else merged[place].model_copy(
                    update=override.model_dump(exclude_none=True) | {"assumed": override.assumed}
                )
            )
        if not places:
            merged.append(override)
    return merged


def in_force(rules: Sequence[Rule], overrides: Sequence[Rule]) -> list[Rule]:
    """The rules to check, in order, each with its reason."""
    merged = overridden(rules, overrides)
    return [rule.model_copy(update={"reason": rule.reason or REASONS[rule.kind]}) for rule in merged]


def dollar_limit(rules: Sequence[Rule]) -> float | None:
    limits = [rule.limit for rule in rules if rule.kind == "budget" and rule.limit is not None]
    return min(limits) / 1e9 if limits else None


def rule_text(rule: Rule) -> str:
    """A stop rule in a few words."""
    if rule.kind in ("budget", "account"):
        label = "budget " if rule.kind == "budget" else f"account {rule.name}{f' per {rule.per}' if rule.per else ''}: "
        parts = [] if rule.limit is None else [dollars(int(rule.limit))]
        return label + " and ".join(
            parts if rule.tokens is None else [*parts, f"{rule.tokens:,} token{'s' * (rule.tokens != 1)}"]
        )
    unit = " s" if rule.kind == "timeout" else f" (min delta {rule.min_delta:g})" if rule.min_delta else ""
    return f"{rule.kind.replace('_', ' ')} {rule.limit or 0:.12g}{unit}"
