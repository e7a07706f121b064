"""What any process can do to a run without its code: pause it, cancel it or queue it."""

from collections.abc import Callable
from contextlib import suppress

from ...events.errors import BadInput, RunHeld
from ...events.lifecycle import WAITS
from ...events.models import CallFinished, Event, Paused, Queued
from ...events.storage.log import Request
from ...events.values.masking import Secrets
from ...projections import LoopState
from ...projections.endings import CANCEL
from ...projections.spend import NOTHING, Spend
from ..journal import Journal, holding
from ..store import RunStore
from .lessons import dream_of, with_lessons
from .readiness import status_now

_PAUSABLE = {"running", "ready", *WAITS}


def request(store: RunStore, run_id: str, action: Request) -> None:
    """Leave the request for the run's holder, or carry it out if there is none. A child pauses with its caller."""
    view = store.load(run_id)
    if action == "pause" and view.caller and view.status != "finished" and store.exists(view.caller[0]):
        view = store.load(view.caller[0])
    _request(store, view, action)
    if action == "cancel" and view.caller:
        store.log.schedule.nudge(view.caller[0])


def _request(store: RunStore, view: LoopState, action: Request) -> None:
    if view.status != "finished" and (action == "cancel" or view.status in _PAUSABLE):
        store.log.holds.request(view.id, action)  # first, so that a runner who is just leaving cannot miss it
        with suppress(RunHeld), holding(store.log, view.id):
            honour_request(store, store.journal(view.id))


def honour_request(store: RunStore, journal: Journal) -> bool:
    """For the holder of a run that is not going. False if nothing was asked."""
    view, action = journal.view, store.log.holds.requested(journal.view.id)
    if action == "cancel" and view.status != "finished":
        end_children(store, journal, journal.add)
        journal.write(with_lessons(store, view, dream_of(view), Secrets(), CANCEL.event()))
    elif action == "pause" and view.status in _PAUSABLE:
        pause_children(store, view)
        journal.write(Paused())
    return action is not None


def queue(store: RunStore, run_id: str) -> None:
    view = store.load(run_id)
    if view.status == "finished":
        raise BadInput(f"run {run_id!r} has finished ({view.reason}), so there is nothing to queue. Fork it to go on.")
    if view.caller:
        queue(store, view.caller[0])
        return
    if status_now(store, view) != "ready":
        with holding(store.log, run_id):
            store.log.holds.request(run_id, None)
            store.journal(run_id).write(Queued())


def pause_children(store: RunStore, view: LoopState) -> None:
    for child in view.open_step.children.values():
        if store.exists(child.id):
            _request(store, store.load(child.id), "pause")


def cancel_children(store: RunStore, view: LoopState) -> list[str]:
    """Those that a step leaves behind, whose keys it gives. One that failed stays to be seen."""
    step = view.open_step
    keys = [key for key in step.children if not (key in step.calls and step.calls[key].answered)]
    for child in (step.children[key].id for key in keys):
        if store.exists(child):
            _request(store, store.load(child), "cancel")
    return keys


def end_children(store: RunStore, journal: Journal, add: Callable[[Event], None]) -> None:
    """Their reserves are given up first. After a crash, the phase must not await a child that was cancelled for it."""
    for key in list(journal.view.spending.children):
        release_child(store, journal.view, key, add)
    journal.commit()
    for key in cancel_children(store, journal.view):
        release_child(store, journal.view, key, add)


def release_child(store: RunStore, view: LoopState, key: str, add: Callable[[Event], None]) -> None:
    """Charge what it has spent so far, and free the rest of its reserve."""
    child, record = view.open_step.children[key], view.open_step.calls.get(key)
    owed = uncharged(view, key, store.load(child.id) if store.exists(child.id) else None)
    if record and (owed or key in view.spending.children):
        about = {"name": record.name, "key": key, "within": record.within}
        add(CallFinished.model_validate(about | {"outcome": "cut", "nanos": owed.nanos, "tokens": owed.tokens}))


def uncharged(view: LoopState, key: str, child: LoopState | None) -> Spend:
    charged = view.open_step.children[key]
    return child.spending.total - Spend.exactly(charged.nanos, charged.tokens) if child else NOTHING
