"""The kinds of component besides a list of options: a number in a range, and a text that is rewritten."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from ...engine import BadInput

LONGEST_TEXT = 200_000  # characters
_OFF = ("off", "none", "no", "false", "disabled", "")


@dataclass(frozen=True)
class Range:
    """A component that is a number.

    Attributes:
        low: The lowest value.
        high: The highest value.
        step: Allow only `low` plus a multiple of this. Without it, the number is real.
        log: Spread the search evenly over the orders of magnitude.
    """

    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if not all(map(is_number, (self.low, self.high))) or not 0 < self.high - self.low < math.inf:
            raise BadInput(f"a Range needs two numbers, the lower first, not {self.low!r} and {self.high!r}")
        if self.step is not None and not (is_number(self.step) and 0 < self.step <= self.high - self.low):
            raise BadInput(f"a Range's step must be above 0 and fit between its ends, which {self.step!r} does not")
        if type(self.log) is not bool or (self.log and self.low <= 0):
            raise BadInput("a Range's log must be true or false, and if it is true, low must be above 0")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def steps_in(span: Range) -> float:
    return math.floor((span.high - span.low) / span.step + 1e-9) if span.step else math.inf


def position_in(span: Range, value: float) -> float:
    """From 0 at the low end to 1 at the high end."""
    if span.log:
        return math.log(max(value, 1e-300) / span.low) / math.log(span.high / span.low)
    return (value - span.low) / (span.high - span.low)


def value_at(span: Range, position: float) -> int | float:
    """A real one is rounded to a thousandth of the range, or on a log scale to three digits."""
    position = min(1, max(0, position))
    value = span.low * (span.high / span.low) ** position if span.log else span.low + position * (span.high - span.low)
    if span.step:
        value = span.low + span.step * int(min(steps_in(span), round((value - span.low) / span.step)))
        return value if isinstance(value, int) else float(f"{value:.12g}")
    digits = 3 - math.floor(math.log10(min(value * 10, span.high - span.low) if span.log else span.high - span.low))
    return float(min(span.high, max(span.low, round(value, digits))))


class Failure(BaseModel):
    """A task that a text did badly on, with what the attempt gave as its `output` and `feedback`."""

    task: Any
    output: Any = None
    feedback: str | None = None


@dataclass(frozen=True)
class Text:
    """A component that is a text, such as a prompt, of up to 200,000 characters. The first text goes in `start`.

    Attributes:
        rewrite: `rewrite(text, failures)` returns a better text. It is given up to eight of that text's failures, each
            with its `task` and the attempt's `output` and `feedback`. It may be an effect, which is paid from the run's
            budget.
    """

    rewrite: Callable[[str, list[Failure]], Any]

    def __post_init__(self) -> None:
        if not callable(self.rewrite):
            raise BadInput("Text takes a function, rewrite(text, failures). The first text goes in start.")


Component = Sequence[Any] | Range | Text


def has_off(component: Component) -> bool:
    """Whether its first option, or the low end of its range, plainly switches it off."""
    if isinstance(component, Text):
        return False
    first = component.low if isinstance(component, Range) else component[0]
    return first.lower() in _OFF if isinstance(first, str) else not first
