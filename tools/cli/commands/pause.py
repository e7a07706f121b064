"""`loopledger pause`."""

from ..hints import next_step
from ..json_objects import run_object
from ..options import DEFAULT_DB, Db, Json, RunId, writing
from ..terminal import emit, say


def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Ask a run to pause before its next step or call."""
    with writing(db) as ledger:
        run = ledger.pause(run_id)
        if as_json:
            emit(run_object(run))
        elif run.status == "running":
            say(f"Run {run.id!r} will pause before its next step or call.")
        else:
            say(f"Run {run.id!r} is {run.status}.", *next_step(ledger, run, db))
