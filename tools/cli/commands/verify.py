"""`loopledger verify`."""

import re
from typing import Annotated

import typer
from rich.text import Text

from ....engine import BadInput, Verification
from ....engine.records import Records
from ...wording import count
from ..errors import FAILED
from ..many_runs import ExitStatus
from ..terminal import DEFAULT_DB, AnyRunId, Db, Json, emit, reading, say, writing
from ..views import verdict


def command(
    run_id: AnyRunId = None,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head that you kept elsewhere, which the run must hold.")
    ] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="First make the caches anew from the events.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Check the record of a run, or of every run, from the log alone."""
    if head is not None and run_id is None:
        raise BadInput("--head is the hash of one run: give that run's id too.")
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", head.strip()):
        raise BadInput(f"--head takes a hash of 64 hexadecimal digits, as `show` prints it, not {head!r}.")
    outcome, held = ExitStatus(), 0
    with writing(db) if rebuild else reading(db) as ledger:
        if rebuild:
            with outcome.reporting_errors():
                ledger.rebuild()
        if run_id is None and (faults := Records(ledger).faults()):
            outcome.worsen(FAILED)
            problem = f"the file itself is damaged ({'; '.join(faults)}). Restore it from a backup"
            file = Records(ledger).location
            emit(Verification(file, False, 0, "", problem=problem)) if as_json else say(verdict(file, False, problem))
        ids = Records(ledger).ids(deleted=True) if run_id is None else [run_id]
        for each in ids:
            with outcome.reporting_errors():
                report = ledger.verify(each, head)
                held += report.ok
                outcome.worsen(0 if report.ok else FAILED)
                emit(report) if as_json else say(_line(report))
    if run_id is None and not as_json:
        say(f"{held:,} of {count(len(ids), 'run')} verified.")
    raise typer.Exit(outcome.status)


def _line(report: Verification) -> Text:
    if report.ok:
        return verdict(report.id, True, f"{count(report.events, 'event')}, head {report.head}")
    return verdict(report.id, False, f"at event {report.seq}: {report.problem}")
