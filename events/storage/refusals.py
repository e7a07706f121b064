"""What every back end of `Log` refuses, in the same words."""

from ..chain import Row
from ..errors import BadInput, RunHeld


class OutOfReach(BadInput):
    """A table is missing or forbidden, and a reader can do nothing about it."""


def out_of_reach(location: str, said: str | None) -> OutOfReach:
    return OutOfReach(
        f"{location} refused: {said}. The owner of its tables can grant SELECT on them, and make a missing one again "
        "with `loopledger verify --rebuild`."
    )


def in_use_by_older_version(location: str) -> RunHeld:
    return RunHeld(
        f"{location} must be migrated before this version can write to it, but an older loopledger is running a run "
        "in it. Let that run end, or stop its process, and try again. Reading works meanwhile."
    )


def read_only(location: str) -> BadInput:
    return BadInput(f"{location} was opened read-only. Open it without readonly=True to change it.")


def closed(location: str) -> BadInput:
    return BadInput(f"the ledger {location} is closed. Read what you need inside its `with` block.")


def too_new(location: str) -> BadInput:
    return BadInput(f"{location} was written by a newer version of loopledger. Upgrade to open it.")


def taken(row: Row) -> RunHeld:
    return RunHeld(f"another runner has written event {row.seq} of run {row.run_id!r}, so this one stops.")
