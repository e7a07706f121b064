"""A run's stored snapshot: whether it can stand in for the events before it, and making it anew."""

import zlib
from collections.abc import Callable
from contextlib import suppress

from ...events.chain import payload_of
from ...events.errors import BadInput, Damaged, LedgerError
from ...events.models import Event
from ...events.reader import LAST, EventReader
from ...events.storage.earlier_snapshots import Snapshot
from ...events.storage.log import Log
from ...projections import LoopState, snapshots
from ...projections.loop_state import fold
from ..journal import check_not_cut
from ..store import Loaded

_AT_ONCE = 100  # earlier snapshots in one commit


def usable_snapshot(reader: EventReader, run_id: str, at: int | None) -> Loaded | None:
    """The run's latest snapshot, or the last that was kept before event `at`, which may be an ancestor's."""
    log = reader.log
    latest = _vouched_for(log, run_id, LAST if at is None else at, lambda run_id, _: log.snapshots.get(run_id))
    if latest or at is None:
        return latest
    for segment in reversed(reader.segments(run_id)):
        if found := _vouched_for(log, segment.run_id, min(at, segment.upto), log.earlier_snapshots.before):
            return found
    return None


def _vouched_for(log: Log, run_id: str, upto: int, find: Callable[[str, int], bytes | None]) -> Loaded | None:
    """What is found, if the event that follows it holds its digest, and is no later than event `upto`."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, LedgerError):
        if (stored := find(run_id, upto)) and (view := snapshots.unpack(stored)) and view.seq < upto:
            (row,) = log.events.read(run_id, view.seq, 1)
            if row.seq == view.seq + 1 and payload_of(row).get("snapshot") == snapshots.digest(stored):
                return Loaded(view, len(stored))
    return None


class SnapshotMaker:
    """Shown each event before it is folded, it ends with the snapshots that the run's runners left."""

    def __init__(self) -> None:
        self._earlier: list[Snapshot] = []  # compressed, since a long run has thousands
        self._latest: Snapshot | None = None

    def before(self, view: LoopState, event: Event) -> None:
        if event.snapshot and snapshots.digest(packed := snapshots.pack(view)) == event.snapshot:
            self._latest = made = Snapshot(event.run_id, view.seq, packed)
            if made.seq - (self._earlier[-1].seq if self._earlier else 0) >= made.spacing:
                self._earlier.append(made._replace(body=zlib.compress(packed)))

    def keep_earlier(self, log: Log) -> None:
        for start in range(0, len(self._earlier), _AT_ONCE):
            batch = self._earlier[start : start + _AT_ONCE]
            log.earlier_snapshots.add([each._replace(body=zlib.decompress(each.body)) for each in batch])

    def latest(self, view: LoopState) -> Snapshot:
        """Where no event vouches for one, as in an older version's run, it only shows how far the run got."""
        return self._latest or Snapshot(view.id, 0, snapshots.count_only(view.seq))


def rebuild(reader: EventReader) -> None:
    """Make the caches anew. What a snapshot shows of a damaged run's length is evidence, and stays."""
    log, cuts = reader.log, list[Damaged]()
    log.reindex()
    log.earlier_snapshots.clear()
    known = set(log.events.run_ids())
    for run_id in sorted(known.union(log.snapshots.run_ids())):
        view, maker = LoopState(), SnapshotMaker()
        try:
            for event in reader.events(run_id) if run_id in known else ():
                maker.before(view, event)
                fold(view, event)
        except BadInput:  # a newer version wrote it
            continue
        except Damaged:
            with suppress(ValueError, TypeError, LookupError):
                log.snapshots.put(run_id, snapshots.count_only(snapshots.events_seen(log.snapshots.get(run_id) or b"")))
            continue
        maker.keep_earlier(log)
        if not log.holds.held(run_id) and (
            run_id not in known or (last := log.events.last(run_id)) is None or last.seq == view.seq
        ):
            try:
                check_not_cut(log, run_id, view.seq)
                log.snapshots.put(run_id, maker.latest(view).body if view.seq else None)
            except Damaged as cut:
                cuts.append(cut)
    if cuts:
        raise cuts[0]
