"""Chooses the iterations that a run's page has room for: its start, its end, the best, and those that went wrong."""

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from ...engine.records import Fork, models
from ...projections import LoopState, Spend
from .entries import Entries
from .iterations import Gatherer, Iteration
from .templating import Site, macro

_TAIL = 2000  # how many of the last events may reach the page, besides those that stand out
_SHARED = 2_000_000  # bytes, of which each iteration may take its share
_LEAST, _AMPLE = 15_000, 500_000  # bytes for any iteration, and for the best and the last
_ROOMS = (200_000, 20_000, 4800, 1200, 300)  # characters for each value, from which the first that fits is taken
_THINGS, _MANY_THINGS = 30, 300  # calls or steps of an iteration in a long run, and in the best or a short run
_FAILURES = 1000


class Row(NamedTuple):
    """An iteration, or with no `html` a stretch of them that is left out."""

    first: int
    last: int
    html: Markup | None = None


class Failure(NamedTuple):
    iteration: int
    seq: int
    where: str
    error: str


@dataclass
class _Stretch:
    """Holds rows up to a count, and to a number of bytes."""

    places: int
    room: int
    held: deque[tuple[Row, int]] = field(default_factory=deque[tuple[Row, int]])

    @property
    def full(self) -> bool:
        return self.room <= 0 or len(self.held) >= self.places

    def add(self, row: Row) -> None:
        self.held.append((row, size := len(str(row.html).encode())))
        self.room -= size

    def roll(self, row: Row) -> None:
        """Add a row in the place of the oldest, if it needs that."""
        self.add(row)
        while self.room < 0 or len(self.held) > self.places:
            self.room += self.held.popleft()[1]


class Timeline:
    def __init__(
        self,
        final: LoopState,
        site: Site,
        entries: Entries,
        forks: Sequence[Fork],
        unsettled: Mapping[int, Spend],
        kept: Collection[int],
    ) -> None:
        """`final` is the run after its last event. The iterations `kept` are shown in any case."""
        self._final, self._site, self._entries, self._forks = final, site, entries, forks
        self._best = final.stall.best and final.stall.best.iteration
        self._kept = {self._best, *kept, *(fork.iteration for fork in forks[:20])}
        self.gatherer = Gatherer(LoopState(), _MANY_THINGS, unsettled)
        places = 100 if site.served else 500
        self._head, self._tail = _Stretch(places, 1_100_000), _Stretch(places, 1_000_000)
        self._failed, self._notable = _Stretch(2 * places, 1_500_000), _Stretch(places // 5, 400_000)
        self._rows: dict[int, Row] = {}
        self.rows: list[Row] = []
        self.failures: list[Failure] = []
        self.failure_count = 0

    def apply(self, event: models.Event, view: LoopState) -> None:
        """`view` is the run just after the event."""
        if done := self.gatherer.add(event, view):
            self._choose(done, is_last=False)
            is_ample = self._final.seq <= _TAIL or event.iteration in (self._best, self._final.iteration)
            self.gatherer.most = _MANY_THINGS if is_ample else _THINGS
        if event.seq == self._final.seq:
            self._choose(self.gatherer.current, is_last=True)
            self.rows = [*self._in_order()]

    def anchor(self, iteration: int) -> str:
        """Of the iteration, or of the note that says how to see it."""
        row = self.rows[max(0, bisect_right(self.rows, iteration, key=lambda row: row.first) - 1)]
        return f"#i{row.first}" if row.html else f"#gap{row.first}"

    def _choose(self, iteration: Iteration, is_last: bool) -> None:
        self.failure_count += iteration.failures
        if iteration.failures and (is_last or len(self.failures) < _FAILURES):
            self.failures += _failures(iteration)
        events = iteration.last - iteration.first + 1
        size = max(_LEAST, 2500 * min(events, 100), _SHARED * events // self._final.seq)
        if is_last or iteration.number == self._best:
            self._rows[iteration.number] = self._row(iteration, max(size, _AMPLE))
        elif not self._head.full:
            self._head.add(self._row(iteration, size))
        elif iteration.failures and not self._failed.full:
            self._failed.add(self._row(iteration, 3 * size))
        elif iteration.number in self._kept:
            self._rows[iteration.number] = self._row(iteration, size)
        elif iteration.kinds - {"received"}:
            self._notable.roll(self._row(iteration, size))
        elif iteration.last > self._final.seq - _TAIL and iteration.number >= self._final.iteration - self._tail.places:
            self._tail.roll(self._row(iteration, size))

    def _row(self, iteration: Iteration, size: int) -> Row:
        html = Markup()
        for self._entries.room in _ROOMS:
            html = macro("timeline.html", "row", iteration, self._final, self._site, self._entries, self._forks)
            if len(html) <= size:
                break
        return Row(iteration.number, iteration.number, html)

    def _in_order(self) -> Iterator[Row]:
        parts = self._head, self._failed, self._notable, self._tail
        rows, reached = self._rows | {row.first: row for part in parts for row, _ in part.held}, 0
        for number in sorted(rows):
            if number > reached + 1:
                yield Row(reached + 1, number - 1)
            yield rows[reached := number]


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
