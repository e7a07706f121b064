"""Chooses the iterations that a run's page has room for: its start, its end, the best, and those that went wrong."""

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from ...engine.records import Fork, Records
from ...projections import LoopState, Spend
from .contents import MANY_THINGS, PLACES, Contents, Span
from .entries import Entries
from .iterations import Gatherer
from .site import Site
from .templating import macro

_TAIL = 2000  # how many of the last events may reach the page, besides those that stand out
_SHARED = 2_000_000  # bytes, of which each iteration may take its share
_LEAST, _AMPLE = 15_000, 500_000  # bytes for any iteration, and for the best and the last
_ROOMS = (200_000, 20_000, 4800, 1200, 300)  # characters for each value, from which the first that fits is taken
_THINGS = 30  # calls or steps of an iteration in a long run, other than its best and its last


class Row(NamedTuple):
    """An iteration, or with no `html` a stretch of them that is left out."""

    first: int
    last: int
    html: Markup | None = None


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
    """It reads only the stretches of the log that it shows."""

    def __init__(
        self,
        records: Records,
        final: LoopState,
        site: Site,
        entries: Entries,
        forks: Sequence[Fork],
        unsettled: Mapping[int, Spend],
    ) -> None:
        """`final` is the run after its last event."""
        self._records, self._final, self._site, self._entries = records, final, site, entries
        self._forks, self._unsettled, self._view = forks, unsettled, LoopState()
        self._best = final.stall.best and final.stall.best.iteration
        places = PLACES // 5 if site.served else PLACES
        self._head, self._tail = _Stretch(places, 1_100_000), _Stretch(places, 1_000_000)
        self._failed, self._notable = _Stretch(2 * places, 1_500_000), _Stretch(places // 5, 400_000)
        self._rows: dict[int, Row] = {}
        self.rows: list[Row] = []

    def draw(self, id: str, contents: Contents, kept: Collection[int]) -> None:
        """The iterations `kept` are shown in any case."""
        spans, kept = contents.spans, {*kept, *(fork.iteration for fork in self._forks[:20])}
        for number in kept - spans.keys():
            if (seqs := self._records.iteration_span(id, number)) and seqs[-1] < self._final.seq:
                spans[number] = Span(number, seqs[0], seqs[-1])
        for span in sorted(spans.values()):
            self._choose(id, span, span.number in kept)
        self.rows = [*self._in_order()]

    def anchor(self, iteration: int) -> str:
        """Of the iteration, or of the note that says how to see it."""
        row = self.rows[max(0, bisect_right(self.rows, iteration, key=lambda row: row.first) - 1)]
        return f"#i{row.first}" if row.html else f"#gap{row.first}"

    def _choose(self, id: str, span: Span, is_kept: bool) -> None:
        events, final = span.last - span.first + 1, self._final
        size = max(_LEAST, 2500 * min(events, 100), _SHARED * events // final.seq)
        most = MANY_THINGS if final.seq <= _TAIL or span.first == 1 else _THINGS
        if span.last == final.seq or span.number in (self._best, final.iteration):
            self._rows[span.number] = self._row(id, span, max(size, _AMPLE), MANY_THINGS)
        elif not self._head.full:
            self._head.add(self._row(id, span, size, most))
        elif span.has_failure and not self._failed.full:
            self._failed.add(self._row(id, span, 3 * size, most))
        elif is_kept:
            self._rows[span.number] = self._row(id, span, size, most)
        elif span.is_notable:
            self._notable.roll(self._row(id, span, size, most))
        elif span.last > final.seq - _TAIL and span.number >= final.iteration - self._tail.places:
            self._tail.roll(self._row(id, span, size, most))

    def _row(self, id: str, span: Span, size: int, most: int) -> Row:
        view = self._view = self._records.skip_to(id, self._view, span.first - 1)
        gatherer, html = Gatherer(view, most, self._unsettled), Markup()
        for event in self._records.advance(id, view, span.last):
            gatherer.add(event, view)
        for self._entries.room in _ROOMS:
            html = macro("timeline.html", "row", gatherer.current, self._final, self._site, self._entries, self._forks)
            if len(html) <= size:
                break
        return Row(span.number, span.number, html)

    def _in_order(self) -> Iterator[Row]:
        parts = self._head, self._failed, self._notable, self._tail
        rows, reached = self._rows | {row.first: row for part in parts for row, _ in part.held}, 0
        for number in sorted(rows):
            if number > reached + 1:
                yield Row(reached + 1, number - 1)
            yield rows[reached := number]
