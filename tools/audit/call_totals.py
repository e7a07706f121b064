"""Attempts at calls, added up by day, name, run or tag."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

from ...engine import BadInput
from ...engine.records import Attempt

_DAY = 86_400 * 10**6
_FIRST_DAY = date(1970, 1, 1).toordinal()
_GROUPS: dict[str, Callable[[Attempt], str | None]] = {
    "day": lambda attempt: date.fromordinal(_FIRST_DAY + attempt.at // _DAY).isoformat(),
    "name": lambda attempt: attempt.event.name,
    "run": lambda attempt: attempt.event.run_id,
}


@dataclass(slots=True)
class Total:
    attempts: int = 0
    failures: int = 0
    nanos: int = 0
    tokens: int = 0
    unknown_costs: int = 0
    took: int = 0

    def add(self, attempt: Attempt) -> None:
        end = attempt.end
        self.attempts += attempt.outcome != "replaced"
        self.failures += attempt.outcome in ("failed", "retry", "cut")
        self.nanos += attempt.event.nanos
        self.tokens += attempt.event.tokens
        self.unknown_costs += attempt.cost_unknown
        self.took += end.took if end else 0

    def as_dict(self) -> dict[str, Any]:
        counts = {"attempts": self.attempts, "failures": self.failures}
        money = {"usd": self.nanos / 1e9, "tokens": self.tokens, "unknown_costs": self.unknown_costs}
        return counts | money | {"seconds": self.took / 1e6}


def grouping(by: str) -> Callable[[Attempt], str | None]:
    """The group of an attempt. It is None where its run lacks the tag."""
    if by.startswith("tag:") and (key := by.removeprefix("tag:")):
        return lambda attempt: attempt.tags.get(key)
    if by not in _GROUPS:
        raise BadInput(f"--by takes day, name, run or tag:KEY, not {by!r}.")
    return _GROUPS[by]


def totals(attempts: Iterable[Attempt], by: str) -> Iterator[tuple[str | None, Total]]:
    """Runs come as they are read, so that none is kept. Other groups are sorted."""
    group_of, groups = grouping(by), dict[str | None, Total]()
    for group, alike in groupby(attempts, group_of):
        total = Total() if by == "run" else groups.setdefault(group, Total())
        for attempt in alike:
            total.add(attempt)
        if by == "run":
            yield group, total
    yield from sorted(groups.items(), key=lambda entry: (entry[0] is None, entry[0]))
