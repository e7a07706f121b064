"""Tells a run that was started in this ledger from one that was imported or came in a copied file."""

from hashlib import sha256

from ...events.models import Definition
from ...events.storage.log import Log
from ...events.values.tree import Tree, canonical
from ...projections import LoopState


def origin(log: Log, uid: str, definition: Definition) -> str:
    """Covers the settings and the code's place too, so that it cannot be copied from an export onto others."""
    return _digest(log.identity(), uid, definition.config, definition.source)


def _digest(*parts: Tree) -> str:
    return sha256(canonical(parts)).hexdigest()[:32]


def _first_uid(view: LoopState) -> str:
    return view.ancestors[0].uid if view.ancestors else view.uid


def own_origin(log: Log, view: LoopState, definition: Definition) -> str:
    return origin(log, _first_uid(view), definition)


def began_here(log: Log, view: LoopState) -> bool:
    """False for a run that was imported or came in a copied file, and for its forks."""
    of_format_1 = _digest(log.identity(), _first_uid(view), view.definition.config)
    return view.origin in (own_origin(log, view, view.definition), of_format_1)
