"""Reads a run's events back from a log, through any forks, with the chain checked."""

from collections.abc import Iterator
from datetime import UTC, datetime
from operator import itemgetter
from typing import NamedTuple, cast

from .chain import GENESIS, Row, payload_of, unseal
from .errors import BadInput, Damaged, RunErased, near
from .lifecycle import KINDS
from .models import Erased, Event, Parent
from .storage.log import Log

LAST = 2**62

_PAGE = 1000


class Segment(NamedTuple):
    """A stretch of a run's history that is stored under one id: the run's own, or an ancestor's."""

    run_id: str
    after: int
    upto: int
    previous: bytes


class EventReader:
    def __init__(self, log: Log) -> None:
        self.log = log

    def exists(self, run_id: str) -> bool:
        check_id(run_id)
        return bool(self.log.events.read(run_id, -LAST, 1))

    def unknown(self, run_id: str) -> BadInput:
        known = self.log.events.run_ids()
        alike = [other for other in known if other.lower().startswith(run_id.lower())][:3]
        hint = near(run_id, alike) or near(run_id, known) or " `loopledger list` shows the runs that it has."
        return BadInput(f"there is no run {run_id!r} in {self.log.location}.{hint}")

    def tombstone(self, run_id: str) -> Erased | None:
        check_id(run_id)
        rows = self.log.events.read(run_id, 0, 1)
        if not rows or (rows[0].seq, rows[0].kind) != (1, "erased"):
            return None
        if more := self.log.events.read(run_id, 1, 1):
            raise Damaged(run_id, more[0].seq, "the run has a tombstone, but this event is still there")
        return cast(Erased, unseal(rows[0], GENESIS))

    def check_not_erased(self, run_id: str) -> None:
        if erased := self.tombstone(run_id):
            when = f"{datetime.fromtimestamp(erased.at // 10**6, UTC):%Y-%m-%d at %H:%M} UTC"
            raise RunErased(
                f"run {run_id!r} was erased on {when} by {erased.by}{f' ({erased.why})' * bool(erased.why)}. "
                "Only its tombstone is left, and its id cannot be used again."
            )

    def segments(self, run_id: str) -> list[Segment]:
        """Oldest first."""
        check_id(run_id)
        found: list[Segment] = []
        upto = LAST
        while True:
            rows = self.log.events.read(run_id, 0, 1)
            if not rows and not found:
                raise Damaged(run_id, 1, "it is missing") if self.exists(run_id) else self.unknown(run_id)
            if not rows or not isinstance(rows[0].seq, int) or rows[0].seq > upto:  # pyright: ignore[reportUnnecessaryIsInstance]
                raise Damaged(run_id, upto if found else 1, "it is missing")
            if rows[0].kind == "erased":
                if found:
                    raise Damaged(run_id, upto, "it was erased, though a fork needs it")
                self.check_not_erased(run_id)
            if rows[0].seq == 1:
                return [Segment(run_id, 0, upto, GENESIS), *found]
            parent, previous = _parent(rows[0])
            found.insert(0, Segment(run_id, parent.seq, upto, previous))
            run_id, upto = parent.run_id, parent.seq

    def rows(self, run_id: str, after: int = 0, upto: int = LAST) -> Iterator[tuple[Row, Event]]:
        """The run's history between two seqs, each row checked against the one before it."""
        reached: bytes | None = None
        for segment in self.segments(run_id):
            seq, stop, previous = max(after, segment.after), min(upto, segment.upto), segment.previous
            if seq >= stop:
                continue
            if reached not in (None, previous):
                raise Damaged(segment.run_id, seq + 1, "its parent's history is not the one that it was forked from")
            if seq > segment.after:
                before = self.log.events.read(segment.run_id, seq - 1, 1)
                if not before:
                    return
                if before[0].seq != seq:
                    raise Damaged(segment.run_id, seq, "it is missing")
                previous = before[0].hash
            row = None
            while seq < stop and (page := self.log.events.read(segment.run_id, seq, min(_PAGE, stop - seq))):
                if page[0].kind == "erased":
                    self.check_not_erased(run_id)
                for row in page:
                    seq += 1
                    if row.seq != seq:
                        raise Damaged(segment.run_id, seq, "it is missing")
                    yield row, unseal(row, previous)
                    previous = row.hash
            if seq < stop and (segment.upto != LAST or (row and not KINDS[row.kind].halts)):
                self.check_not_erased(run_id)  # while it was being read
            if seq < stop and segment.upto != LAST:
                raise Damaged(segment.run_id, seq + 1, "it is missing")
            reached = previous

    def events(self, run_id: str, after: int = 0, upto: int = LAST) -> Iterator[Event]:
        return map(itemgetter(1), self.rows(run_id, after, upto))

    def event(self, run_id: str, seq: int) -> Event:
        for event in self.events(run_id, seq - 1, seq):
            return event
        raise Damaged(run_id, seq, "it is missing")


def check_id(run_id: object) -> None:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= 200:
        raise BadInput(f"a run's id must be text of 1 to 200 characters, not {run_id!r:.60}")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in run_id):
        raise BadInput(f"a run's id must be valid Unicode with no NUL in it, not {run_id!r}")


def _parent(row: Row) -> tuple[Parent, bytes]:
    """Only a fork begins after event 1."""
    try:
        parent = Parent.model_validate(payload_of(row)["parent"])
        previous = bytes.fromhex(parent.hash)
    except (Damaged, ValueError, LookupError, TypeError):
        if row.kind == "forked":
            raise Damaged(row.run_id, row.seq, "it does not name its parent") from None
        raise Damaged(row.run_id, row.seq - 1, "it is missing") from None
    unseal(row, previous)
    if parent.seq != row.seq - 1:
        raise Damaged(row.run_id, row.seq, "it does not follow the event that it names as its parent")
    return parent, previous
