"""A logistic regression that learns run by run, and keeps nothing of its examples but two numbers for each feature."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import orjson

from .position import Table

_PRIOR = 0.3
_FIRMEST = 300  # so that a bank goes on adapting, however much it has seen
_ENOUGH = 10  # examples, before a forecast is followed
_STEPS = 4


class Forecast(NamedTuple):
    """The first weight is the constant's. `firmness` is each one's precision: how much evidence it takes to move it."""

    weights: list[float]
    firmness: list[float]
    examples: int = 0
    successes: int = 0

    @classmethod
    def blank(cls, features: int) -> Self:
        return cls([0.0] * (features + 1), [_PRIOR] * (features + 1))

    @property
    def trusted(self) -> bool:
        return self.examples >= _ENOUGH

    def chances(self, rows: Table) -> list[float]:
        return _rounded(self.weights[0] + rows @ np.array(self.weights[1:]))

    def taught(self, rows: Table, outcomes: Sequence[bool]) -> Self:
        """The most probable weights given the old ones and these examples (Laplace's approximation, kept diagonal)."""
        x, y = np.column_stack([np.ones(len(rows)), rows]), np.array(outcomes, dtype=float)
        old, firmness = np.array(self.weights), np.array(self.firmness)
        # This bounds the curvature from above, so no step can overshoot.
        inverse = np.linalg.inv(x.T @ x / 4 + np.diag(firmness))
        weights = old
        for _ in range(_STEPS):
            weights = weights + inverse @ (x.T @ (y - _logistic(x @ weights)) - firmness * (weights - old))
        chance = _logistic(x @ weights)
        firmness = np.minimum(firmness + (chance * (1 - chance)) @ (x * x), _FIRMEST)
        counts = self.examples + len(y), self.successes + int(y.sum())
        return type(self)(weights.round(2).tolist(), firmness.round(1).tolist(), *counts)


def packed(forecasts: Mapping[str, Forecast]) -> str:
    """As one text, which costs a step or a recall far less than its 400 numbers would."""
    return orjson.dumps({name: list(forecast) for name, forecast in forecasts.items()}).decode()


@lru_cache(maxsize=8)
def unpacked(text: str) -> Mapping[str, Forecast]:
    return {name: Forecast(*fields) for name, fields in orjson.loads(text or "{}").items()}


def chances(text: str, rows: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """For each name that has a forecast worth following, the chance in its one row of features."""
    forecasts = unpacked(text)
    if not (names := [name for name in rows if name in forecasts and forecasts[name].trusted]):
        return {}
    odds = np.array([forecasts[name].weights for name in names]) * np.array([[1, *rows[name]] for name in names])
    return dict(zip(names, _rounded(odds.sum(axis=1)), strict=True))


def _rounded(odds: Table) -> list[float]:
    """So that a choice replays the same on another processor."""
    return _logistic(odds).round(3).tolist()


def _logistic(odds: Table) -> Table:
    return 0.5 + 0.5 * np.tanh(odds / 2)
