"""A run's events as they come, and among them the chunks of its calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...events.models import Event
from ...events.storage.chunks import Stored
from ...events.values.tree import decode
from .reader import Reader
from .whole_values import WholeValues

_PAGE = 500  # events
_POLL = 0.025  # seconds between looks


@dataclass(frozen=True, slots=True)
class Chunk:
    """One value that a called function emitted.

    Attributes:
        run_id: The run that made the call, which may be a child.
        name: The call's name.
        call: The `key` of the call's events.
        attempt: Which attempt this is, from 1. When it changes, clear what you have shown of that call.
        value: What was emitted.
        kind: Always `"chunk"`, which tells it from an event.
    """

    run_id: str
    name: str
    call: str
    attempt: int
    value: Any
    kind: str = "chunk"


class Watcher:
    def __init__(self, reader: Reader, run_id: str, after: int, *, chunks: bool) -> None:
        reader.segments(run_id)  # an unknown id is refused now, not at the first event
        self._reader, self._id, self._after = reader, run_id, after
        self._whole = WholeValues(reader, run_id)
        self._top, self._since, self._number = "", 0, 0
        self._early: list[Stored] = []  # read after the events, so their call's start may not be among those
        if chunks:
            self._top = [*reader.load(run_id).caller, run_id][0]
            self._since = max((event.at for event in reader.events(run_id, max(0, after - 1), after)), default=0)

    def look(self) -> list[Any] | None:
        """What is new. None once there can be no more."""
        last = self._reader.log.events.last(self._id)
        if last and last.kind == "finished" and last.seq <= self._after:
            return None
        events = list(map(self._whole.of, self._reader.events(self._id, self._after, self._after + _PAGE)))
        self._after = events[-1].seq if events else self._after
        if not self._top:
            return events
        earlier, new = self._early, list(self._reader.log.chunks.read(self._top, self._number, self._since))
        self._number = new[-1].number if new else self._number
        rows = [row for row in earlier + new if self._id in row.runs]
        seen = earlier[-1].number if earlier and len(events) < _PAGE else 0
        upto = events[-1].at if events else 0
        self._early = [row for row in rows if row.at > upto and row.number > seen]
        return _merged(events, [row for row in rows if row.at <= upto or row.number <= seen])

    def pause_after(self, found: list[Any]) -> float:
        return 0 if len(found) >= _PAGE or (self._early and not found) else _POLL

    def follow(self) -> Iterator[Any]:
        while (found := self.look()) is not None:
            yield from found
            time.sleep(self.pause_after(found))


async def afollow(watch: Callable[[], Watcher], wait: bool) -> AsyncIterator[Any]:
    watcher = await asyncio.to_thread(watch)
    while (found := await asyncio.to_thread(watcher.look)) is not None and (found or wait):
        for each in found:
            yield each
        await asyncio.sleep(watcher.pause_after(found) * wait)


def _merged(events: list[Event], rows: list[Stored]) -> list[Event | Chunk]:
    """Each in its own order. A batch of chunks goes before the first event that is not older."""
    merged: list[Event | Chunk] = []
    rows = sorted(rows, key=lambda row: (row.at, row.number), reverse=True)
    for event in [*events, None]:
        while rows and (event is None or rows[-1].at <= event.at):
            row = rows.pop()
            merged += [Chunk(row.run_id, row.name, row.call, row.attempt, decode(value)) for value in row.values]
        merged += [event] if event else []
    return merged
