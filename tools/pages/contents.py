"""Notes a run's failures, and where the iterations that its timeline may show are in the log."""

from collections import deque
from typing import NamedTuple

from ...engine.records import models
from ...projections import LoopState
from .iterations import Gatherer, Iteration

PLACES = 500  # iterations at each end of the longest timeline
MANY_THINGS = 300  # calls or steps of an iteration
_FAILURES = 1000


class Span(NamedTuple):
    """An iteration's number, and its first and last event."""

    number: int
    first: int
    last: int
    has_failure: bool = False
    is_notable: bool = False


class Failure(NamedTuple):
    iteration: int
    seq: int
    where: str
    error: str


class Contents:
    def __init__(self) -> None:
        self.gatherer = Gatherer(LoopState(), MANY_THINGS, {})
        self._early: list[Span] = []  # the first of all, and then the first with a failure
        self._notable, self._late = deque[Span](maxlen=PLACES // 5), deque[Span](maxlen=PLACES)
        self._best: list[Span] = []
        self._failures: list[Failure] = []
        self._failure_count = 0

    def apply(self, event: models.Event, view: LoopState) -> None:
        """`view` is the run just after the event."""
        if not (done := self.gatherer.add(event, view)):
            return
        self._late.append(span := _span(done))
        if len(self._early) < (3 * PLACES if span.has_failure else PLACES):
            self._early.append(span)
        elif span.is_notable:
            self._notable.append(span)
        if view.stall.best and view.stall.best.iteration == done.number:
            self._best = [span]
        self._failure_count += done.failures
        if done.failures and len(self._failures) < _FAILURES:
            self._failures += _failures(done)

    @property
    def spans(self) -> dict[int, Span]:
        """By number, with the iteration in progress."""
        noted = *self._early, *self._notable, *self._late, *self._best, _span(self.gatherer.current)
        return {span.number: span for span in noted}

    @property
    def failures(self) -> list[Failure]:
        return self._failures + _failures(self.gatherer.current)

    @property
    def failure_count(self) -> int:
        return self._failure_count + self.gatherer.current.failures


def _span(whole: Iteration) -> Span:
    return Span(whole.number, whole.first, whole.last, bool(whole.failures), bool(whole.kinds - {"received"}))


def _failures(iteration: Iteration) -> list[Failure]:
    def said(error: models.Failure | None) -> str:
        return f"{error.type}: {error.message[:200]}" if error else "It was cut off."

    found: list[Failure] = []
    for call in iteration.calls():
        if wrong := [attempt for attempt in call.attempts if attempt.went_wrong]:
            end, name = wrong[-1].end, f"{call.first.name}()" + ", then retried" * (wrong[-1] is not call.attempts[-1])
            found.append(Failure(iteration.number, call.first.seq, name, said(end and end.error)))
    for event, *_ in (moment for step in iteration.steps for moment in step.moments):
        if isinstance(event, models.Failed):
            found.append(Failure(iteration.number, event.seq, f"the run, in {event.phase}", said(event.error)))
    return sorted(found)
