"""Tells a run that was started in this ledger from one that was imported or came in a copied file."""

from hashlib import sha256

from ...events.models import Definition
from ...events.storage.log import Log
from ...events.values.tree import canonical
from ...projections import LoopState


def origin(log: Log, uid: str, definition: Definition) -> str:
    """Covers the settings too, so that it cannot be copied from an export onto other commands."""
    return sha256(canonical([log.identity(), uid, definition.config])).hexdigest()[:32]


def own_origin(log: Log, view: LoopState, definition: Definition) -> str:
    return origin(log, view.ancestors[0].uid if view.ancestors else view.uid, definition)


def began_here(log: Log, view: LoopState) -> bool:
    """False for a run that was imported or came in a copied file, and for its forks."""
    return view.origin == own_origin(log, view, view.definition)
