"""`loopledger cancel`."""

from ..json_objects import run_object
from ..loop_loader import dreaming
from ..options import DEFAULT_DB, Db, Json, RunId, writing
from ..terminal import emit, say


def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """End a run for good. Its record stays."""
    with writing(db) as ledger, dreaming(ledger.get(run_id)):
        run = ledger.cancel(run_id)
        if as_json:
            emit(run_object(run))
        elif run.status != "finished":
            say(f"Run {run.id!r} will be cancelled before its next step or call.")
        elif run.reason == "cancelled":
            say(f"Run {run.id!r} is cancelled.")
        else:
            say(f"Run {run.id!r} had already finished, as {run.reason!r}.")
