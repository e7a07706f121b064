"""Is a gain outside the noise? Two-sided Student-t intervals for a mean and for a difference of means."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, variance


@dataclass(frozen=True)
class Interval:
    """An estimate, give or take `margin`. One sample says nothing of the noise, so its margin is infinite."""

    mean: float
    margin: float

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin


def mean_interval(samples: Sequence[float], confidence: float = 0.95) -> Interval:
    count = len(samples)
    if count < 2:
        return Interval(mean(samples), math.inf)
    return Interval(mean(samples), t_critical(count - 1, confidence) * math.sqrt(variance(samples) / count))


def paired_gain(before: Sequence[float], after: Sequence[float], confidence: float = 0.95) -> Interval:
    """After minus before, where the two were measured on the same tasks in the same order."""
    return mean_interval([new - old for old, new in zip(before, after, strict=True)], confidence)


def unpaired_gain(before: Sequence[float], after: Sequence[float], confidence: float = 0.95) -> Interval:
    """After minus before, for independent samples whose spreads may differ (Welch's interval)."""
    gain = mean(after) - mean(before)
    if min(len(before), len(after)) < 2:
        return Interval(gain, math.inf)
    old, new = variance(before) / len(before), variance(after) / len(after)
    if not (total := old + new):
        return Interval(gain, 0.0)
    freedom = 1 / ((old / total) ** 2 / (len(before) - 1) + (new / total) ** 2 / (len(after) - 1))
    return Interval(gain, t_critical(freedom, confidence) * math.sqrt(total))


def t_critical(freedom: float, confidence: float = 0.95) -> float:
    """The t for which Student's distribution has `confidence` of its mass between -t and t."""
    if freedom < 1 - 1e-9 or not 0 < confidence < 1:
        raise ValueError(f"need at least 1 degree of freedom and a confidence in (0, 1), not {freedom}, {confidence}")
    # With t = sqrt(freedom) * tan(angle), the density is scale * cos(angle) ** (freedom - 1): bounded, on a finite
    # range, and falling, so Simpson's rule integrates it and Newton's method climbs to the answer from 0.
    scale = 2 * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)

    def density(angle: float) -> float:
        return scale * math.cos(angle) ** (freedom - 1)

    angle = mass = 0.0
    while confidence - mass > 1e-12:
        step = (confidence - mass) / density(angle) / 64
        weights = (1, *(4, 2) * 31, 4, 1)
        mass += step / 3 * math.fsum(weight * density(angle + i * step) for i, weight in enumerate(weights))
        angle += 64 * step
    # Rounded, so that a replay on another machine's maths library reaches the same verdict.
    return round(math.sqrt(freedom) * math.tan(angle), 6)
