"""Runs a loop as an event-sourced state machine."""

from ..events.errors import BadInput, Damaged, LedgerError, RunHeld, StorageFailed
from ..events.values.masking import mask_secrets
from ..projections import Spend
from . import stop
from .calls.call import idempotency_key
from .calls.effect import Effect, effect
from .calls.failure import CallFailed
from .calls.output import emit
from .context import Context, current_context
from .history.bank import Bank
from .history.replay import Replay
from .history.stream import Chunk
from .history.tombstones import Tombstone
from .history.verify import Verification
from .ledger import Ledger
from .loop import Loop
from .run import Best, Run
from .testing import assert_replays, try_phase

__all__ = [
    "BadInput",
    "Bank",
    "Best",
    "CallFailed",
    "Chunk",
    "Context",
    "Damaged",
    "Effect",
    "Ledger",
    "LedgerError",
    "Loop",
    "Replay",
    "Run",
    "RunHeld",
    "Spend",
    "StorageFailed",
    "Tombstone",
    "Verification",
    "assert_replays",
    "current_context",
    "effect",
    "emit",
    "idempotency_key",
    "mask_secrets",
    "stop",
    "try_phase",
]
