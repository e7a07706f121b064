"""Decides whether a run's stored snapshot can stand in for its first events."""

from contextlib import suppress

from ...events.errors import StorageFailed
from ...events.storage.log import Log
from ...projections import snapshots
from ..store import Loaded


def usable_snapshot(log: Log, run_id: str, upto: int) -> Loaded | None:
    """The run's snapshot, if it is whole, no later than event `upto`, and of an event that the log has."""
    with suppress(ValueError, TypeError, LookupError, StorageFailed):
        view = snapshots.unpack(stored := log.snapshots.get(run_id) or b"")
        if view and view.seq <= upto and [row.hash for row in log.events.read(run_id, view.seq - 1, 1)] == [view.head]:
            return Loaded(view, len(stored))
    return None
