"""Moves a run between ledgers as JSON Lines, with its chain intact and, for a fork, its past."""

import io
import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import BinaryIO, cast

from ...engine import Ledger
from ...engine.execution.journal import holding
from ...engine.history.reader import Reader
from ...engine.history.verify import Audit
from ...engine.ledger import reader_of
from ...events.chain import unseal
from ...events.errors import BadInput, Damaged
from ...events.export_file import ExportFile, Header, line_of
from ...events.models import Event, Finished, Forked, Parent, Started, Step
from ...events.reader import check_id
from ...projections import LoopState, snapshots
from .destination import File, destination


@dataclass(frozen=True)
class Exported:
    id: str
    events: int
    head: str


@dataclass(frozen=True)
class Imported(Exported):
    added: int  # the events that the ledger did not have


def export_run(ledger: Ledger, id: str, to: File) -> Exported:
    """Write the run's events so far to a path or a binary file."""
    run = ledger.get(id)
    with destination(ledger, to) as stream:
        stream.write(Header(id=id, events=run.seq, head=run.head).model_dump_json().encode() + b"\n")
        for row, _ in reader_of(ledger).rows(id, 0, run.seq):
            stream.write(line_of(row))
    return Exported(id, run.seq, run.head)


def import_run(ledger: Ledger | str | os.PathLike[str], file: File, *, head: str | None = None) -> Imported:
    """Verify an export, then add the events that the ledger lacks, all or none.

    Given a ledger's path, the file is made only for an export that holds. With `head`, a hash kept elsewhere, the
    export must have an event with that hash.
    """
    with _opened(file) as export, ExitStack() as stack:
        view = _verified(export, head)
        reader = reader_of(ledger if isinstance(ledger, Ledger) else stack.enter_context(Ledger(ledger)))
        runs = [*view.ancestors, Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex())]
        for run in runs:
            if _stored(reader, run) < run.seq:
                stack.enter_context(holding(reader.log, run.run_id))
        # Looked up again, since a runner may have written before it was shut out.
        known, holder = max((_stored(reader, run), run.run_id) for run in runs)
        if known:
            _check_same_past(export, reader, holder, known)
        if known < view.seq:
            reader.log.append((row for row in export.rows() if row.seq > known), (view.id, snapshots.pack(view)))
    return Imported(view.id, view.seq, view.head.hex(), view.seq - known)


@contextmanager
def _opened(file: File) -> Generator[ExportFile]:
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            name = os.fspath(file)
            try:
                file = stack.enter_context(open(name, "rb"))
            except OSError as error:
                raise BadInput(f"cannot read {name}: {error.strerror}.") from None
        else:
            name = str(getattr(file, "name", "the export"))
        if not file.seekable():  # it is read once to verify and again to write
            piped, file = file, cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile()))
            file.write(start := piped.read(2**16))
            ExportFile(io.BytesIO(start), name)  # what has no header is refused before it can fill the disk
            shutil.copyfileobj(piped, file)
            file.seek(0)
        yield ExportFile(file, name)


def _verified(export: ExportFile, head: str | None) -> LoopState:
    audit, wanted = Audit(), head and head.strip().lower()
    for row in export.rows():
        try:
            event = unseal(row, None)
            _check_belongs(audit.view, event)
            audit.apply(event)
        except Damaged as damage:
            raise export.refusal(f"event {row.seq} does not verify: {damage.why}") from None
        except BadInput as error:
            raise export.refusal(str(error).removesuffix(".")) from None
        if wanted and wanted == row.hash.hex():
            wanted = None
    if wanted is not None:
        raise export.refusal(f"no event has the hash {head}, so the export was rewritten or cut short")
    return audit.view


def _check_belongs(view: LoopState, event: Event) -> None:
    """What a ledger's own indexes guarantee when it is read, a file has to be checked for."""
    if isinstance(event, Started | Forked):
        check_id(event.run_id)
    elif view.seq and event.run_id != view.id:
        raise Damaged(event.run_id, event.seq, f"it belongs to run {event.run_id!r}, not {view.id!r}")
    if isinstance(event, Forked):
        if event.parent != Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex()):
            raise Damaged(event.run_id, event.seq, "it names another parent than the event before it")
        if event.run_id in (parent.run_id for parent in [*view.ancestors, event.parent]):
            raise Damaged(event.run_id, event.seq, "the fork has the id of one of its ancestors")
    memories = event.memories if isinstance(event, Step | Finished) else None
    if any(memory.number != number for number, memory in enumerate(memories or (), view.memories + 1)):
        raise Damaged(event.run_id, event.seq, "its memories are not numbered in order")


def _stored(reader: Reader, run: Parent) -> int:
    """Up to which event the ledger has this part of the export; 0 if it has none of it."""
    first, last = reader.log.read(run.run_id, 0, 1), reader.log.last(run.run_id)
    if not first or last is None:
        return 0
    if getattr(unseal(first[0], None), "uid", None) != run.uid:
        raise BadInput(
            f"{reader.log.location} has another run with the id {run.run_id!r}. An id is part of a run's hashes and "
            "cannot change, so import into another ledger. Nothing was imported."
        )
    return min(last.seq, run.seq)


def _check_same_past(export: ExportFile, reader: Reader, run_id: str, upto: int) -> None:
    for (ours, _), theirs in zip(reader.rows(run_id, 0, upto), export.rows(), strict=False):
        if ours.hash != theirs.hash:
            raise export.refusal(
                f"run {ours.run_id!r} has another event {ours.seq} in {reader.log.location}: it went on differently "
                "in the two places. Import into another ledger"
            )
