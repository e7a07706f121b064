"""Some of each long run's snapshots are kept after the next is written, so that any point in it is quick to reach."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .sql import Execute, Sql

_EVENTS_APART = 512  # at least
_BYTES_AN_EVENT = 16  # at most, so the larger a run's state is, the fewer are kept

# It asks for the event, since the run may have been erased meanwhile.
_KEEP = """INSERT INTO earlier_snapshots SELECT run_id, seq, ? FROM events WHERE run_id = ? AND seq = ?
    AND NOT EXISTS (SELECT 1 FROM earlier_snapshots WHERE run_id = ? AND seq > ? AND seq <= events.seq)
    ON CONFLICT DO NOTHING"""
_SELECT = "SELECT seq, body FROM earlier_snapshots WHERE run_id = ?"


class Snapshot(NamedTuple):
    run_id: str
    seq: int  # of the last event that it stands for
    body: bytes

    @property
    def spacing(self) -> int:
        """It is kept if none was kept in so many events before it."""
        return max(_EVENTS_APART, len(self.body) // _BYTES_AN_EVENT)


def keep_if_due(execute: Execute, snapshot: Snapshot) -> None:
    run_id, seq, body = snapshot
    if seq >= snapshot.spacing:
        execute(_KEEP, body, run_id, seq, run_id, seq - snapshot.spacing)


class EarlierSnapshots:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def before(self, run_id: str, seq: int) -> bytes | None:
        """The last that does not yet stand for that event."""
        found = self._sql.select(f"{_SELECT} AND seq < ? ORDER BY seq DESC LIMIT 1", run_id, seq)
        return found[0][1] if found else None

    def of_run(self, run_id: str) -> Iterator[Snapshot]:
        seq = 0
        while found := self._sql.select(f"{_SELECT} AND seq > ? ORDER BY seq LIMIT 1", run_id, seq):
            ((seq, body),) = found
            yield Snapshot(run_id, seq, body)

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        """Oldest first. One that is too near those that its run has is left out."""
        if snapshots:
            self._sql.change(lambda execute: [keep_if_due(execute, snapshot) for snapshot in snapshots])

    def clear(self) -> None:
        self._sql.change(lambda execute: execute("DELETE FROM earlier_snapshots"))
