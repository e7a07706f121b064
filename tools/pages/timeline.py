"""Chooses what a timeline of bounded size shows: a run's start, its end, and what stands out in between."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import escape

from ...engine.records import Tree, models
from ...projections import LoopState, Spend
from .entries import Calls, Entry, EntrySource, entry

_TAIL = 2000  # how many of the last events may reach the page, besides those that stand out
_ROUTINE = ("step", "paused", "resumed", "queued", "waiting", "sleeping", "slept", "listened", "expired")


class Gap(NamedTuple):
    first: int
    last: int
    kind: str = "gap"


@dataclass
class Iteration:
    """Steps of one iteration that follow each other."""

    number: int
    steps: list[Entry]
    kind: str = "iteration"

    @property
    def cost(self) -> Spend:
        return sum((step.cost for step in self.steps), Spend())

    def score(self, minimize: bool) -> tuple[bool, float] | None:
        """Its best score, of the eligible ones if it has any, and whether that is eligible."""
        scores = (score for step in self.steps for score in step.scores)
        return max(scores, key=lambda score: (score[0], -score[1] if minimize else score[1]), default=None)


@dataclass
class _BoundedEntries:
    """Holds entries up to a count, and to a number of bytes on the page."""

    places: int
    room: int
    held: deque[tuple[Entry, int]] = field(default_factory=deque[tuple[Entry, int]])

    @property
    def full(self) -> bool:
        return self.room <= 0 or len(self.held) >= self.places

    def add(self, source: EntrySource) -> None:
        made = entry(source)
        rows = len(made.notes) + 4 * len(made.calls) + sum(2 + len(change.lines) for change in made.changes)
        weight = len(escape(repr(made)).encode()) + 800 + 40 * rows
        self.held.append((made, weight))
        self.room -= weight

    def roll(self, source: EntrySource) -> None:
        """Add an entry in the place of the oldest, if it needs that."""
        self.add(source)
        while self.room < 0 or len(self.held) > self.places:
            self.room += self.held.popleft()[1]


class Timeline:
    def __init__(self, events: int, start: int = 1) -> None:
        """`events` is the run's length. The first stretch that is shown begins at the event `start`."""
        self._events, self._start = events, start
        self._head, self._tail, self._notable = (
            _BoundedEntries(500, 1_100_000),
            _BoundedEntries(500, 1_000_000),
            _BoundedEntries(100, 400_000),
        )
        self._best: EntrySource | None = None
        self._last: EntrySource | None = None
        self._calls = Calls()
        self._state: dict[str, Tree] = {}
        self._seq = self._active = 0

    def apply(self, event: models.Event, view: LoopState, cost: Spend) -> None:
        """`view` is the run just after the event, which added `cost` to its spend."""
        if isinstance(event, models.CallEvent):
            self._calls.add(event, view, cost)
            if event.seq < self._events:
                return
        best = view.stall.best
        improved = best is not None and best.seq == event.seq
        took = event.active - self._active
        self._last = source = EntrySource(event, self._seq + 1, took, self._state, view.state, self._calls, improved)
        self._calls, self._state, self._seq, self._active = Calls(), view.state, event.seq, event.active
        if improved:
            self._best = source
        if event.seq >= self._start and not self._head.full:
            self._head.add(source)
            return
        if event.seq > self._events - _TAIL:
            self._tail.roll(source)
        if event.kind not in _ROUTINE or (source.calls.troubled and not self._notable.full):
            self._notable.roll(source)

    def entries(self) -> list[Entry]:
        chosen = {made.seq: made for part in (self._head, self._notable, self._tail) for made, _ in part.held}
        for source in filter(None, (self._best, self._last)):
            chosen[source.event.seq] = entry(source)
        return [chosen[seq] for seq in sorted(chosen)]


def rows(entries: list[Entry]) -> Iterator[Gap | Iteration | Entry]:
    """The entries with steps gathered into iterations, and a gap wherever events are left out."""
    seq, current = 0, None
    for made in entries:
        gap = made.first > seq + 1
        if current and (gap or made.kind != "step" or made.iteration != current.number):
            yield current
            current = None
        if gap:
            yield Gap(seq + 1, made.first - 1)
        seq = made.seq
        if made.kind == "step":
            current = current or Iteration(made.iteration, [])
            current.steps.append(made)
        else:
            yield made
    if current:
        yield current
