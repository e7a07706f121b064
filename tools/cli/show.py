"""`loopledger show`."""

from typing import Annotated

import typer

from .. import diagram
from .terminal import DEFAULT_DB, At, Db, Json, RunId, emit, note, reading, say
from .views import next_step, run_object, run_view


def command(
    run_id: RunId,
    at: At = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print the loop's machine as a Mermaid diagram.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show where a run stands, why it ended and what it cost."""
    with reading(db) as ledger:
        run = ledger.get(run_id, at)
        if mermaid:
            emit({"id": run.id, "mermaid": diagram.mermaid(run)}) if as_json else say(diagram.mermaid(run))
        elif as_json:
            emit(run_object(run))
        else:
            say(*run_view(run))
            if at is None:
                note(*next_step(run, db))
