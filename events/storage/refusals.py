"""What every back end of `Log` refuses, in the same words."""

from ..chain import Row
from ..errors import BadInput, RunHeld


def read_only(location: str) -> BadInput:
    return BadInput(f"{location} was opened read-only. Open it without readonly=True to change it.")


def closed(location: str) -> BadInput:
    return BadInput(f"the ledger {location} is closed. Read what you need inside its `with` block.")


def too_new(location: str) -> BadInput:
    return BadInput(f"{location} was written by a newer version of loopledger. Upgrade to open it.")


def taken(row: Row) -> RunHeld:
    return RunHeld(f"another runner has written event {row.seq} of run {row.run_id!r}, so this one stops.")
