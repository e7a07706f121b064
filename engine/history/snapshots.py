"""A run's stored snapshot: whether it can stand in for the events before it, and making it anew."""

from contextlib import suppress

from ...events.chain import payload_of
from ...events.errors import BadInput, Damaged, LedgerError
from ...events.models import Event
from ...events.reader import EventReader
from ...events.storage.log import Log
from ...projections import LoopState, snapshots
from ...projections.loop_state import fold
from ..journal import check_not_cut
from ..store import Loaded


def usable_snapshot(log: Log, run_id: str, upto: int) -> Loaded | None:
    """The run's snapshot, if it is no later than event `upto`, and the event that follows it holds its digest."""
    with suppress(ValueError, TypeError, LookupError, LedgerError):
        view = snapshots.unpack(stored := log.snapshots.get(run_id) or b"")
        if view and view.seq < upto:
            (row,) = log.events.read(run_id, view.seq, 1)
            if row.seq == view.seq + 1 and payload_of(row).get("snapshot") == snapshots.digest(stored):
                return Loaded(view, len(stored))
    return None


class SnapshotMaker:
    """Shown each event before it is folded, it ends with the snapshot that the run's runner last wrote."""

    def __init__(self) -> None:
        self._latest: bytes | None = None

    def before(self, view: LoopState, event: Event) -> None:
        if event.snapshot and snapshots.digest(packed := snapshots.pack(view)) == event.snapshot:
            self._latest = packed

    def result(self, view: LoopState) -> bytes:
        """Where no event vouches for one, as in an older version's run, it only shows how far the run got."""
        return self._latest or snapshots.count_only(view.seq)


def rebuild(reader: EventReader) -> None:
    """Make the caches anew. What a snapshot shows of a damaged run's length is evidence, and stays."""
    log, cuts = reader.log, list[Damaged]()
    log.reindex()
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
        if not log.holds.held(run_id) and (
            run_id not in known or (last := log.events.last(run_id)) is None or last.seq == view.seq
        ):
            try:
                check_not_cut(log, run_id, view.seq)
                log.snapshots.put(run_id, maker.result(view) if view.seq else None)
            except Damaged as cut:
                cuts.append(cut)
    if cuts:
        raise cuts[0]
