"""Runs a loop as an event-sourced state machine."""

from ..events import LedgerError
from ..projections import Spend
from . import stop
from .call import CallFailed, idempotency_key
from .context import Context
from .effect import Effect, effect
from .ledger import Ledger
from .loop import Loop
from .run import Run
from .testing import assert_replays, try_phase

__all__ = [
    "CallFailed",
    "Context",
    "Effect",
    "Ledger",
    "LedgerError",
    "Loop",
    "Run",
    "Spend",
    "assert_replays",
    "effect",
    "idempotency_key",
    "stop",
    "try_phase",
]
