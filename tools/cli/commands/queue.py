"""`loopledger queue`."""

from ..terminal import DEFAULT_DB, Db, Json, RunId, emit, say, writing
from ..views import run_object


def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Make an unfinished run ready for workers."""
    with writing(db) as ledger:
        run = ledger.queue(run_id)
        if as_json:
            emit(run_object(run))
        else:
            say(f"Run {run.id!r} is {run.status}." + (" Its caller is queued, and will run it." if run.caller else ""))
