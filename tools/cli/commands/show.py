"""`loopledger show`."""

from typing import Annotated

import typer

from ....engine import Damaged, Ledger, Run
from ....engine.records import Records
from ...audit import diagram
from ..errors import print_error
from ..hints import command_for, next_step
from ..json_objects import run_object
from ..options import DEFAULT_DB, At, Db, Json, RunId, reading
from ..terminal import emit, note, say
from ..tombstones import tombstone_object, tombstone_view
from ..views import run_view

_VERIFIED = 10_000  # the most events that are verified unasked


def command(
    run_id: RunId,
    at: At = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print the loop's machine as a Mermaid diagram.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show where a run stands, why it ended, what it cost and whether its record holds."""
    with reading(db) as ledger:
        if at is None and not mermaid and (erased := Records(ledger).tombstone(run_id)):
            emit(tombstone_object(erased)) if as_json else say(*tombstone_view(erased))
            return
        try:
            run = ledger.get(run_id, at)
        except Damaged as damage:
            status = print_error(damage.seen_from(run_id))
            if damage.seq > 1:
                note(f"To see it before the damage: {command_for('show', run_id, '--at', str(damage.seq - 1), db=db)}")
            raise typer.Exit(status) from None
        if mermaid:
            emit({"id": run.id, "mermaid": diagram.mermaid(run)}) if as_json else say(diagram.mermaid(run))
        elif as_json:
            emit(run_object(run))
        elif at is not None:
            say(*run_view(run))
        else:
            verified, record = _record(ledger, run, db)
            say(*run_view(run, ("Record", record), children=Records(ledger).descendants(run)))
            note(
                *next_step(ledger, run, db)
                if verified
                else [f"Warning: run {run.id!r} does not verify, so do not rely on this."]
            )


def _record(ledger: Ledger, run: Run, db: str) -> tuple[bool, str]:
    """The rest comes from a snapshot, which looks the same whatever was done to the events before it."""
    if run.seq > _VERIFIED:
        return True, f"not checked, since it is long: {command_for('verify', run.id, db=db)}"
    report = ledger.verify(run.id)
    return report.ok, "verified" if report.ok else f"FAILED at event {report.seq}: {report.problem}"
