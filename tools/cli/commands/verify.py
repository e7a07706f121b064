"""`loopledger verify`."""

import re
from dataclasses import replace
from typing import Annotated

import typer
from rich.text import Text

from ....engine import BadInput, Damaged, Ledger, Tombstone, Verification
from ....engine.records import Records
from ...audit.seal import Seal, read_seal
from ...wording import count, erasure
from ..errors import FAILED
from ..many_runs import ExitStatus
from ..options import DEFAULT_DB, AnyRunId, Db, Json, reading, writing
from ..terminal import emit, note, say
from ..tombstones import tombstone_object
from ..views import verdict

_ERASED = "gone since the seal"


def command(
    run_id: AnyRunId = None,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head that you kept elsewhere, which the run must hold.")
    ] = None,
    seal: Annotated[
        str | None, typer.Option(metavar="FILE", help="What `seal` wrote earlier, all of which the ledger must hold.")
    ] = None,
    allow_erased: Annotated[
        bool, typer.Option("--allow-erased", help="Let runs pass that were erased since the seal.")
    ] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First rebuild all snapshots and indexes. This writes.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Check the record of a run, or of every run, from the log alone."""
    if head is not None and run_id is None:
        raise BadInput("--head is the hash of one run: give that run's id too.")
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", head.strip()):
        raise BadInput(f"--head takes a hash of 64 hexadecimal digits, as `show` prints it, not {head!r}.")
    if allow_erased and seal is None:
        raise BadInput("--allow-erased is about the runs in a seal: give --seal FILE too.")
    sealed = None if seal is None else read_seal(seal)
    outcome, held, erased = ExitStatus(), 0, list[Verification]()
    with writing(db) if rebuild else reading(db) as ledger:
        records = Records(ledger)
        if rebuild:
            with outcome.reporting_errors():
                ledger.rebuild()
        if run_id is None and (faults := records.faults()):
            outcome.worsen(FAILED)
            problem = f"the file itself is damaged ({'; '.join(faults)}). Restore it from a backup"
            file = records.location
            emit(Verification(file, False, 0, "", problem=problem)) if as_json else say(verdict(file, False, problem))
        named = [*sealed.runs, *sealed.tombstones] if sealed else []
        ids = sorted({*records.ids(deleted=True), *records.erased_ids(), *named}) if run_id is None else [run_id]
        for each in ids:
            with outcome.reporting_errors():
                if run_id is not None and not sealed:
                    report, tombstone = ledger.verify(each, head), None
                else:
                    report, tombstone = _checked(ledger, each, head, sealed, allow_erased)
                if tombstone:
                    erased.append(report)
                else:
                    held += report.ok
                outcome.worsen(0 if report.ok else FAILED)
                if tombstone:
                    _print_erased(report, tombstone, bool(sealed and each not in sealed.tombstones), as_json)
                else:
                    emit(report) if as_json else say(_line(report))
    if run_id is None and not as_json:
        against = f" against the seal of {sealed.at:%Y-%m-%d %H:%M} UTC" if sealed else ""
        more = f" {len(erased):,} more {'was' if len(erased) == 1 else 'were'} erased." * bool(erased)
        say(f"{held:,} of {count(len(ids) - len(erased), 'run')} verified{against}.{more}")
    if any(report.problem == _ERASED for report in erased):
        note("Whoever can delete a run can forge its tombstone. If you know of these erasures, add --allow-erased.")
    raise typer.Exit(outcome.status)


def _checked(
    ledger: Ledger, id: str, head: str | None, seal: Seal | None, allow_erased: bool
) -> tuple[Verification, Tombstone | None]:
    records = Records(ledger)
    try:
        erased = records.tombstone(id)
    except Damaged as damage:
        return Verification(id, False, 0, "", damage.seq, damage.why), None
    problem = seal and (seal.problem_before(erased) if erased and id in seal.runs else seal.problem(records, id))
    if erased:
        if seal and id not in seal.tombstones and not allow_erased:
            problem = problem or (1, _ERASED)
        if head and head.strip().lower() != erased.head:
            problem = problem or (1, "its tombstone has another head")
        report = Verification(id, True, 0, erased.head)
    elif problem and not records.last(id):
        report = Verification(id, False, 0, "")
    else:
        report = ledger.verify(id, head)
        if not report.ok and report.seq and problem and report.seq < problem[0]:
            problem = None  # the chain shows the place more exactly
    return replace(report, ok=False, seq=problem[0], problem=problem[1]) if problem else report, erased


def _print_erased(report: Verification, erased: Tombstone, since_seal: bool, as_json: bool) -> None:
    if as_json:
        emit({**vars(report), "erased": tombstone_object(erased), "since_seal": since_seal})
    else:
        what = report.problem or _ERASED * since_seal
        say(verdict(report.id, report.ok, f"{what}: {erasure(erased)}" if what else erasure(erased)))


def _line(report: Verification) -> Text:
    if report.ok:
        return verdict(report.id, True, f"{count(report.events, 'event')}, head {report.head}")
    return verdict(report.id, False, f"at event {report.seq}: {report.problem}")
