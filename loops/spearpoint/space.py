"""Candidates as rows of numbers, and how alike two values of a component are."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .candidates import Candidate, key
from .components import Component, Range, Text, is_number, position_in, steps_in, value_at
from .state import Version

Array = NDArray[Any]

_GRID = 9  # values of a range that stand for all of it
_NEARBY = (-0.08, -0.03, 0.03, 0.08)
_MOST_ALTERNATIVES = 24  # of one component, that are compared at a time


class Options:
    """A list's options by their places. One that is no longer listed gets a place after them."""

    is_discrete = True

    def __init__(self, options: Sequence[Any]) -> None:
        self.listed, self._known = list(options), list(options)
        self._places = {key(option): place for place, option in enumerate(options)}
        self.size: float = len(options)
        self.looks_ordered = sum(map(is_number, options)) >= max(3, len(options) - 1)

    def encode(self, value: Any) -> float:
        if (name := key(value)) not in self._places:
            self._places[name] = len(self._known)
            self._known.append(value)
        return self._places[name]

    def decode(self, number: float) -> Any:
        return self._known[int(number)]

    def has(self, value: Any) -> bool:
        return self._places.get(key(value), math.inf) < len(self.listed)

    def allows(self, numbers: Array) -> Array:
        return numbers < len(self.listed)

    def likeness(self, one: Array, other: Array) -> tuple[Array, Array]:
        """If neighbours have nothing to do with each other, and if they have."""
        apart = np.subtract.outer(one, other)
        return 1.0 * (apart == 0), np.exp(-0.5 * (apart / max(1, 0.3 * (len(self.listed) - 1))) ** 2)

    def spread(self, count: int, chance: np.random.Generator) -> Array:
        """Each about equally often, in no order."""
        rounds = [chance.permutation(len(self.listed)) for _ in range(math.ceil(count / len(self.listed)))]
        return chance.permutation(np.concatenate(rounds)[:count])

    def every(self) -> Array:
        return np.arange(len(self.listed), dtype=float)

    def alternatives(self, number: float, chance: np.random.Generator | None = None) -> Array:
        """With `chance`, no more than can be compared at a time."""
        return chance.permutation(self.every())[:_MOST_ALTERNATIVES] if chance else self.every()


class Versions(Options):
    """A text is the more like another, the fewer rewrites lie between them."""

    def __init__(self, versions: Sequence[Version]) -> None:
        super().__init__([version.text for version in versions])
        self.size, self.looks_ordered = math.inf, True
        self._apart = np.zeros((len(versions), len(versions)))
        for place, version in enumerate(versions[1:], 1):
            self._apart[place, :place] = self._apart[:place, place] = self._apart[version.parent, :place] + 1

    def likeness(self, one: Array, other: Array) -> tuple[Array, Array]:
        apart = self._apart[np.ix_(one.astype(int), other.astype(int))]
        return 1.0 * (apart == 0), 0.95**apart


class Numbers:
    is_discrete = False

    def __init__(self, span: Range) -> None:
        self._span, self.size, self.looks_ordered = span, steps_in(span) + 1, True
        self._known: dict[float, Any] = {}
        self.listed = list(dict.fromkeys(value_at(span, float(at)) for at in np.linspace(0, 1, _GRID)))

    def encode(self, value: Any) -> float:
        position = position_in(self._span, value) if is_number(value) else -1.0
        self._known.setdefault(position, value)
        return position

    def decode(self, number: float) -> Any:
        return self._known[number]

    def has(self, value: Any) -> bool:
        return is_number(value) and self._span.low <= value <= self._span.high

    def allows(self, numbers: Array) -> Array:
        return (numbers >= 0) & (numbers <= 1)

    def likeness(self, one: Array, other: Array) -> tuple[Array, Array]:
        apart = np.subtract.outer(one, other)
        return np.exp(-np.abs(apart) / 0.25), np.exp(-0.5 * (apart / 0.35) ** 2)

    def _snapped(self, positions: Array) -> Array:
        return np.array([self.encode(value_at(self._span, float(position))) for position in positions])

    def every(self) -> Array:
        span = self._span
        values = [span.low + count * (span.step or 0) for count in range(int(self.size))]
        return self._snapped(np.array([position_in(span, value) for value in values]))

    def spread(self, count: int, chance: np.random.Generator) -> Array:
        return self._snapped((chance.permutation(count) + chance.random(count)) / count)

    def alternatives(self, number: float, chance: np.random.Generator | None = None) -> Array:
        nearby = [number + shift for shift in _NEARBY] if chance else []
        return np.unique(self._snapped(np.array([*np.linspace(0, 1, _GRID), *nearby])))


class Space:
    def __init__(self, components: Mapping[str, Component], texts: Mapping[str, Sequence[Version]]) -> None:
        self.names = list(components)
        self.axes = [
            Numbers(each)
            if isinstance(each, Range)
            else Versions(texts[name])
            if isinstance(each, Text)
            else Options(each)
            for name, each in components.items()
        ]
        self.size = math.prod(float(axis.size) for axis in self.axes)

    def encode(self, candidates: Sequence[Candidate]) -> Array:
        rows = [
            [axis.encode(each[name]) for name, axis in zip(self.names, self.axes, strict=True)] for each in candidates
        ]
        return np.array(rows, dtype=float).reshape(len(rows), len(self.axes))

    def decode(self, row: Array) -> Candidate:
        return {name: axis.decode(float(at)) for name, axis, at in zip(self.names, self.axes, row, strict=True)}

    def has(self, candidate: Candidate) -> bool:
        return all(axis.has(candidate[name]) for name, axis in zip(self.names, self.axes, strict=True))

    def allows(self, rows: Array) -> Array:
        return np.all([axis.allows(column) for axis, column in zip(self.axes, rows.T, strict=True)], axis=0)

    def spread(self, count: int, chance: np.random.Generator) -> Array:
        """A balanced design."""
        return np.column_stack([axis.spread(count, chance) for axis in self.axes]).astype(float)

    def whole(self) -> Array:
        """Every candidate, where `size` is small."""
        return np.array(list(itertools.product(*(axis.every() for axis in self.axes))), dtype=float)

    def around(self, row: Array, chance: np.random.Generator | None = None) -> list[Array]:
        """For each component, the rows that differ from this one at most in that."""
        found: list[Array] = []
        for place, axis in enumerate(self.axes):
            values = np.union1d(axis.alternatives(row[place], chance), row[place])
            found.append(rows := np.tile(row, (len(values), 1)))
            rows[:, place] = values
        return found
