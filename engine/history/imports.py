"""Adds an exported run to a ledger: verified first, and then all of it or nothing."""

from contextlib import ExitStack

from ...events.chain import unseal
from ...events.errors import BadInput, Damaged
from ...events.export_file import ExportFile
from ...events.models import Event, Finished, Forked, Parent, Started, Step
from ...events.reader import check_id
from ...projections import LoopState
from ..journal import check_not_cut, holding
from .reader import Reader
from .snapshots import SnapshotMaker
from .verify import Audit


def add_export(reader: Reader, export: ExportFile, view: LoopState, snapshot: bytes) -> int:
    """Append the events that the ledger lacks, and say how many. `verified_export` gives the last two."""
    with ExitStack() as stack:
        runs = [*view.ancestors, Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex())]
        for run in runs:
            if _stored(reader, run) < run.seq:
                stack.enter_context(holding(reader.log, run.run_id))
        # Looked up again, since a runner may have written before it was shut out.
        known, holder = max((_stored(reader, run), run.run_id) for run in runs)
        if known:
            _check_same_past(export, reader, holder, known)
        if known < view.seq:
            check_not_cut(reader.log, view.id, view.seq)
            reader.log.events.append(
                (row for row in export.rows() if row.seq > known), (view.id, snapshot), imported=True
            )
    return view.seq - known


def verified_export(export: ExportFile, head: str | None) -> tuple[LoopState, bytes]:
    """The run that it holds, and a snapshot for it."""
    audit, maker, wanted = Audit(), SnapshotMaker(), head and head.strip().lower()
    for row in export.rows():
        try:
            event = unseal(row, None)
            _check_belongs(audit.view, event)
            maker.before(audit.view, event)
            audit.apply(event)
        except Damaged as damage:
            raise export.refusal(f"event {row.seq} does not verify: {damage.why}") from None
        except BadInput as error:
            raise export.refusal(str(error).removesuffix(".")) from None
        if wanted and wanted == row.hash.hex():
            wanted = None
    if wanted is not None:
        raise export.refusal(f"no event has the hash {head}, so the export was rewritten or cut short")
    return audit.view, maker.result(audit.view)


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
    first, last = reader.log.events.read(run.run_id, 0, 1), reader.log.events.last(run.run_id)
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
