"""What a halted run waits for, and whether that has come."""

from collections.abc import Collection

from ...events.lifecycle import WAITS, Status
from ...events.models import Sleeping, Waiting
from ...projections import LoopState
from ..calls.arrivals import arrivals
from ..calls.waits import now
from ..store import RunStore


def can_move(store: RunStore, view: LoopState) -> bool:
    """False only for a run that waits or sleeps, and would do so again at once."""
    if view.status not in WAITS or (view.wake_at is not None and view.wake_at <= now()):
        return True
    if arrivals(store.log, view, view.open_step.waits.values()):
        return True
    return any(not store.exists(child) or can_move(store, store.load(child)) for child in view.waiting_for)


def is_scheduled(store: RunStore, view: LoopState) -> bool:
    """Whether workers take it up by themselves, which they do not with what came from elsewhere."""
    return view.scheduled and not store.log.events.has_imported(view.id, view.seq)


def status_now(store: RunStore, view: LoopState) -> Status:
    """A run becomes ready with no event, when its time or its message comes."""
    if view.status == "ready" or (view.status in WAITS and can_move(store, view)):
        return "ready" if is_scheduled(store, view) else "paused" if view.status == "ready" else view.status
    return view.status


def halt_for(view: LoopState, waits: Collection[str], children: list[LoopState]) -> Waiting:
    """The event of a run that can do nothing until one of these is resolved."""
    on = [wait for wait in view.open_step.waits.values() if wait.id in waits]
    times = [
        time for time in [*(wait.expires for wait in on), *(child.wake_at for child in children)] if time is not None
    ]
    only_time = all(wait.kind == "sleep" for wait in on) and all(child.status == "sleeping" for child in children)
    return (Sleeping if only_time else Waiting)(
        on=[wait.id for wait in on], children=[child.id for child in children], wake_at=min(times, default=None)
    )
