"""What happened, and where it is kept: the events, their codec, the hash chain and the log."""

from .errors import BadInput, Damaged, LedgerError, RunHeld, StorageFailed, ValueRefused, require
from .models import (
    Answered,
    Asked,
    CallFinished,
    CallStarted,
    Event,
    Failed,
    Finished,
    Forked,
    Paused,
    Resumed,
    Revised,
    Started,
    Step,
)
from .secrets import Secrets

__all__ = [
    "Answered",
    "Asked",
    "BadInput",
    "CallFinished",
    "CallStarted",
    "Damaged",
    "Event",
    "Failed",
    "Finished",
    "Forked",
    "LedgerError",
    "Paused",
    "Resumed",
    "Revised",
    "RunHeld",
    "Secrets",
    "Started",
    "Step",
    "StorageFailed",
    "ValueRefused",
    "require",
]
