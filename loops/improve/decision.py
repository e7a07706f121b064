"""Keep a measured change, or not.

An exact measure is taken once. A noisy one is taken of the best version and the change in turns, so that both meet the
same load, and the pairs are ranked, so that an outlier counts for no more than any other pair.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import median
from typing import Literal

from ..noise import unpaired_gain
from .calls import Measurement
from .state import Attempt

# For each look. All the looks together let through about 2 in 100 changes that do nothing.
_SIGNIFICANT = 0.004
_PLAIN = 0.999  # the confidence at which a few pairs, with no overlap, are enough
_GIVE_UP = ((5, 0.5), (10, 0.25), (16, 0.1))  # from so many pairs on, a p-value at which a gain is past hoping for


def figure(value: float, digits: int = 6) -> str:
    """Rounded for reading, but with every digit of a count of bytes or instructions."""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def scores(readings: Sequence[Measurement]) -> list[float]:
    return [reading.score for reading in readings if reading.score is not None]


def measured(attempt: Attempt, readings: list[Measurement]) -> Attempt:
    """The attempt with its samples, and the median of the score and of each metric that every repeat printed."""
    names = [name for name in readings[0].metrics if all(name in reading.metrics for reading in readings)]
    metrics = {name: median(reading.metrics[name] for reading in readings) for name in names}
    return attempt.model_copy(
        update={"score": median(scores(readings)), "samples": scores(readings), "metrics": metrics}
    )


def compared(attempt: Attempt, best: Attempt, against: list[float]) -> Attempt:
    """The load may differ from when the best was scored: the change's score is the best's, moved as the pairs say."""
    assert best.score is not None
    pairs = list(zip(against, attempt.samples, strict=True))
    if min(best.score, *against, *attempt.samples) > 0:
        score = best.score * _centre([new / old for old, new in pairs])
    else:
        score = best.score + _centre([new - old for old, new in pairs])
    return attempt.model_copy(update={"score": float(f"{score:.12g}"), "against": against})


def evidence(old: Sequence[float], new: Sequence[float], minimize: bool) -> Literal["gain", "none", "unsure"]:
    """What the pairs so far show."""
    before, after = ([-value if minimize else value for value in each] for each in (old, new))
    chance = _signed_rank([b - a for a, b in zip(before, after, strict=True)])
    if chance <= _SIGNIFICANT or (
        len(old) >= 4 and min(after) > max(before) and unpaired_gain(before, after, _PLAIN).low > 0
    ):
        return "gain"
    is_hopeless = any(len(old) >= pairs and chance >= least for pairs, least in _GIVE_UP)
    return "none" if is_hopeless or (len(old) >= 3 and max(after) < min(before)) else "unsure"


def _signed_rank(gains: list[float]) -> float:
    """The chance of gains this good if the change did nothing: Wilcoxon's exact one-sided test."""
    sizes = sorted(abs(gain) for gain in gains if gain)
    ranks = {size: 2 * sizes.index(size) + sizes.count(size) + 1 for size in sizes}  # doubled, for ties
    ways = Counter({0: 1})
    for size in sizes:
        ways += Counter({total + ranks[size]: count for total, count in ways.items()})
    seen = sum(ranks[gain] for gain in gains if gain > 0)
    return sum(count for total, count in ways.items() if total >= seen) / 2 ** len(sizes)


def _centre(values: list[float]) -> float:
    """The estimate that goes with that test (Hodges and Lehmann's)."""
    return median((one + other) / 2 for one, other in combinations_with_replacement(values, 2))


def judged(attempt: Attempt, best: Attempt, minimize: bool) -> Attempt:
    assert attempt.score is not None and best.score is not None
    gain = best.score - attempt.score if minimize else attempt.score - best.score
    is_kept = gain > 0 and (not attempt.against or evidence(attempt.against, attempt.samples, minimize) == "gain")
    old, turns = figure(best.score), f", in {len(attempt.against)} turns" if attempt.against else ""
    if is_kept:
        reason = f"better than {old} by {figure(gain, 3)}"
    elif gain > 0:
        reason = f"a gain of {figure(gain, 3)} on {old} is inside the noise"
    else:
        reason = f"worse than {old} by {figure(-gain, 3)}" if gain else f"no better than {old}"
    return attempt.model_copy(update={"outcome": "kept" if is_kept else "rejected", "reason": reason + turns})
