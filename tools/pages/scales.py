"""Places values along an axis, in percent of its length, so that a chart can take any width."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

_HUGE = 1e300  # beyond this the length of an axis could overflow


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[Tick]
    flipped: bool

    def __call__(self, value: float) -> float:
        """What lies beyond an end, as infinity does, is put at that end."""
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(100 * (1 - share if self.flipped else share), 2)


def _short(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e3:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"
    return f"{value:,g}"


def scale(
    values: Iterable[float], *, flipped: bool = False, whole: bool = False, label: Callable[[float], str] = _short
) -> Scale:
    """An axis with round ticks that spans the finite values. With `whole` it counts, and ends where they do."""
    finite = [max(-_HUGE, min(value, _HUGE)) for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    if high - low <= max(abs(high) * 1e-12, 1 / _HUGE):
        margin = 1 if whole or abs(high) < 1 / _HUGE else abs(high) / 10
        low, high = low if whole else low - margin, high + margin
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * size for size in (1, 2, 5, 10) if power * size >= rough * 0.999), whole)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    marks = [place * step for place in range(first, last + 1)]
    labels = [label(mark) for mark in marks]
    if len(set(labels)) < len(labels):  # the values differ only in their late digits
        labels = [f"{mark:.13g}" for mark in marks]
    if whole:
        margin = (high - low) / 30 * bool(low)  # so that the marks at either end stand clear of it
        axis = Scale(low - margin, high + margin, [], flipped)
    else:
        axis = Scale(marks[0], marks[-1], [], flipped)
    for mark, text in zip(marks, labels, strict=True):
        if not whole or low <= mark <= high:
            axis.ticks.append(Tick(axis(mark), text))
    return axis
