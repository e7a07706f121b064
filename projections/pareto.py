"""The Pareto history: every measured point, the front after each iteration, and ranks, by strict dominance."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..events.models import Event, Revised, Started, Step
from ..events.values.tree import Tree, canonical, decode

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Point:
    """One measurement of the objectives.

    Attributes:
        iteration: The iteration that measured it.
        candidate: What was measured.
        objectives: Each objective's value. `None` is unknown.
    """

    iteration: int
    candidate: Any
    objectives: dict[str, float | None]  # None is unknown


@dataclass(frozen=True, slots=True)
class _Entry:
    iteration: int
    candidate: Tree
    values: tuple[float | None, ...]


@dataclass
class Pareto:
    """The trade-offs that a run has found among its objectives.

    One point dominates another if it is no worse in any objective, and better in at least one.
    """

    directions: dict[str, str] = field(default_factory=dict[str, str])
    entries: list[_Entry] = field(default_factory=list[_Entry])  # replaced ones too, for the earlier fronts
    named: dict[str, int] = field(default_factory=dict[str, int])
    leading: list[int] = field(default_factory=list[int])
    leading_before: list[int] = field(default_factory=list[int])  # when the last iteration ended
    iterations: int = 0
    stable: int = 0  # how many iterations in a row have ended with this front

    @property
    def front(self) -> list[Point]:
        """The points that no other dominates."""
        return self._points(self.leading)

    @property
    def points(self) -> list[Point]:
        """Each measured point; for a candidate measured again, the latest."""
        return self._points(self._current())

    def ranks(self) -> list[int]:
        """For each of `points`, 1 plus the number of points that dominate it."""
        costs = self._costs(self._current())
        return [1 + int(_dominating(costs, cost).sum()) for cost in costs]

    def fronts(self) -> list[list[Point]]:
        """The front after each completed iteration."""
        again = Pareto(self.directions)
        fronts: list[list[Point]] = []
        for iteration in range(1, self.iterations + 1):
            known = len(again.entries)
            while (count := len(again.entries)) < len(self.entries) and self.entries[count].iteration <= iteration:
                again._add(self.entries[count])
            fronts.append(fronts[-1] if fronts and known == count else again.front)
        return fronts

    def copied(self) -> "Pareto":
        lists = {name: copy(getattr(self, name)) for name in ("entries", "named", "leading", "leading_before")}
        return replace(self, **lists)

    def apply(self, event: Event) -> None:
        """Take in the run's next `event`."""
        if isinstance(event, Step):
            for seen in event.observations or ():
                if seen.objectives:
                    values = tuple(seen.objectives[name] for name in self.directions)
                    self._add(_Entry(event.iteration, seen.candidate, values))
            if event.closes:
                self.iterations += 1
                if self.leading:
                    self.stable = self.stable + 1 if self._front_is_as_before() else 1
                    self.leading_before = self.leading
        elif isinstance(event, Started | Revised) and event.definition and not self.entries:
            self.directions = dict(event.definition.objectives)

    def _front_is_as_before(self) -> bool:
        """The front is known by its candidates, and a point that names none by its values."""

        def members(indexes: set[int]) -> set[object]:
            entries = (self.entries[index] for index in indexes)
            return {entry.values if entry.candidate is None else canonical(entry.candidate) for entry in entries}

        if self.leading == self.leading_before:
            return True
        now, before = set(self.leading), set(self.leading_before)
        changed = members(now - before) ^ members(before - now)
        # What came or went can still be a twin of a point that stayed.
        return all(type(member) is tuple for member in changed) and all(
            any(
                self.entries[index].values == member and self.entries[index].candidate is None for index in now & before
            )
            for member in changed
        )

    def _add(self, entry: _Entry) -> None:
        index = len(self.entries)
        self.entries.append(entry)
        replaced = None
        if entry.candidate is not None:
            name = canonical(entry.candidate).decode()
            replaced, self.named[name] = self.named.get(name), index
        if replaced is None or replaced not in self.leading:
            return self._contend(index)
        self.leading = [other for other in self.leading if other != replaced]
        current = self._current()[:-1]
        freed = _dominating(-self._costs(current), -self._costs([replaced])[0])
        for other in [*(current[place] for place in freed.nonzero()[0]), index]:
            self._contend(other)
        self.leading.sort()
        return None

    def _contend(self, index: int) -> None:
        front, cost = self._costs(self.leading), self._costs([index])[0]
        if not _dominating(front, cost).any():
            beaten = _dominating(-front, -cost).tolist()
            self.leading = [other for other, out in zip(self.leading, beaten, strict=True) if not out] + [index]

    def _current(self) -> list[int]:
        latest = set(self.named.values())
        return [index for index, entry in enumerate(self.entries) if entry.candidate is None or index in latest]

    def _points(self, indexes: Sequence[int]) -> list[Point]:
        return [
            Point(entry.iteration, decode(entry.candidate), dict(zip(self.directions, entry.values, strict=True)))
            for entry in map(self.entries.__getitem__, indexes)
        ]

    @cached_property
    def _table(self) -> "_CostTable":
        return _CostTable([1.0 if direction == "min" else -1.0 for direction in self.directions.values()])

    def _costs(self, indexes: list[int]) -> "NDArray[Any]":
        return self._table.rows(self.entries)[indexes]


class _CostTable:
    """The entries as an array in which lower is better and unknown is worst, grown as entries arrive."""

    def __init__(self, signs: list[float]) -> None:
        import numpy

        self._signs = signs
        self._rows: NDArray[Any] = numpy.empty((0, len(signs)))
        self._filled = 0

    def rows(self, entries: list[_Entry]) -> "NDArray[Any]":
        if self._filled < len(entries):
            if len(self._rows) < len(entries):
                self._rows.resize((2 * len(entries), len(self._signs)), refcheck=False)
            self._rows[self._filled : len(entries)] = [
                [math.inf if v is None else sign * v for sign, v in zip(self._signs, entry.values, strict=True)]
                for entry in entries[self._filled :]
            ]
            self._filled = len(entries)
        return self._rows


def _dominating(costs: "NDArray[Any]", cost: "NDArray[Any]") -> "NDArray[Any]":
    """Which rows are nowhere worse than `cost`, and somewhere better."""
    dominating: Any = (costs <= cost).all(axis=1) & (costs < cost).any(axis=1)
    return dominating
