"""Keep a measured change, or not."""

from statistics import mean

from ..noise import unpaired_gain
from .calls import Measurement
from .state import Attempt


def figure(value: float, digits: int = 6) -> str:
    """Rounded for reading, but with every digit of a count of bytes or instructions."""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def measured(attempt: Attempt, readings: list[Measurement]) -> Attempt:
    """The attempt with its samples, and the mean of the score and of each metric that every repeat printed."""
    samples = [reading.score for reading in readings if reading.score is not None]
    names = [name for name in readings[0].metrics if all(name in reading.metrics for reading in readings)]
    metrics = {name: mean(reading.metrics[name] for reading in readings) for name in names}
    return attempt.model_copy(update={"score": mean(samples), "samples": samples, "metrics": metrics})


def judged(attempt: Attempt, best: Attempt, minimize: bool) -> Attempt:
    """A change is kept if it beats the best, and with repeats, only if the gain's 95 % interval lies above zero."""
    assert attempt.score is not None and best.score is not None
    gain = best.score - attempt.score if minimize else attempt.score - best.score
    repeated = len(attempt.samples) > 1
    margin = unpaired_gain(best.samples, attempt.samples).margin if repeated else 0.0
    noise = f" ± {figure(margin, 3)}" if repeated else ""
    old = figure(best.score)
    if gain > margin:
        reason = f"better than {old} by {figure(gain, 3)}{noise}"
    elif gain > 0:
        reason = f"a gain of {figure(gain, 3)}{noise} on {old} is inside the noise"
    elif gain == 0:
        reason = f"no better than {old}"
    else:
        reason = f"worse than {old} by {figure(-gain, 3)}{noise}"
    return attempt.model_copy(update={"outcome": "kept" if gain > margin else "rejected", "reason": reason})
