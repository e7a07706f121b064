"""Runs a loop as an event-sourced state machine."""

from ..events.errors import BadInput, LedgerError
from ..projections import Spend
from . import stop
from .calls.call import idempotency_key
from .calls.effect import Effect, effect
from .calls.failure import CallFailed
from .context import Context
from .history.bank import Bank
from .ledger import Ledger
from .loop import Loop
from .run import Run
from .testing import assert_replays, try_phase

__all__ = [
    "BadInput",
    "Bank",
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
