"""`loopledger queue`."""

from ..json_objects import run_object
from ..options import DEFAULT_DB, Db, Json, RunId, writing
from ..terminal import emit, say


def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Make an unfinished run ready for workers."""
    with writing(db) as ledger:
        run = ledger.queue(run_id)
        if as_json:
            emit(run_object(run))
        else:
            say(f"Run {run.id!r} is {run.status}." + (" Its caller is queued, and will run it." if run.caller else ""))
