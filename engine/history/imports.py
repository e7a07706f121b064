"""Adds an exported run to a ledger: verified first, and then all of it or nothing."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from ...events.chain import Row, unseal
from ...events.errors import BadInput, Damaged
from ...events.export_file import ExportFile
from ...events.models import CallEvent, Event, Finished, Forked, Parent, Started, Step
from ...events.reader import check_id
from ...events.storage.earlier_snapshots import Snapshot
from ...projections import LoopState
from ..journal import check_not_cut, holding
from .reader import Reader
from .snapshots import SnapshotMaker
from .verify import Audit


class Section(NamedTuple):
    """One run of an export, verified."""

    export: ExportFile
    view: LoopState
    snapshots: SnapshotMaker

    @property
    def snapshot(self) -> Snapshot:
        return self.snapshots.latest(self.view)


def add_export(reader: Reader, sections: list[Section]) -> int:
    """Append the events that the ledger lacks, and say how many of them are the first run's."""
    with ExitStack() as stack:
        held: set[str] = set()
        known = [_hold_and_compare(reader, section, stack, held) for section in sections]
        new = [(section, seq) for section, seq in zip(sections, known, strict=True) if seq < section.view.seq]
        if new:
            reader.log.events.append(_each_once(new), new[0][0].snapshot, imported=True)
        for section, _ in new[1:]:
            reader.log.snapshots.put(section.view.id, section.snapshot.body)
        for section, _ in new:
            section.snapshots.keep_earlier(reader.log)
        for export, view, *_ in sections:
            last = reader.log.events.last(view.id)
            for message in export.messages() if last and last.seq == view.seq else ():
                reader.log.inbox.put(view.id, [message], view.id)
    return sections[0].view.seq - known[0]


def _each_once(sections: list[tuple[Section, int]]) -> Iterator[Row]:
    """The rows that follow each section's seq. A fork and the run that it is served from begin with the same."""
    last: dict[str, tuple[int, bytes]] = {}
    for section, known in sections:
        for row in section.export.rows():
            seq, digest = last.get(row.run_id, (0, b""))
            if row.seq == seq and row.hash != digest:
                raise section.export.refusal(f"run {row.run_id!r} has another event {seq} earlier in the export")
            if row.seq > max(known, seq):
                last[row.run_id] = row.seq, row.hash
                yield row


def _hold_and_compare(reader: Reader, section: Section, stack: ExitStack, held: set[str]) -> int:
    """Up to which event the ledger has the run already."""
    export, view, *_ = section
    runs = [*view.ancestors, Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex())]
    for run in runs:
        if _stored(reader, run) < run.seq and run.run_id not in held:
            held.add(run.run_id)
            stack.enter_context(holding(reader.log, run.run_id))
    # Looked up again, since a runner may have written before it was shut out.
    known, holder = max((_stored(reader, run), run.run_id) for run in runs)
    if known:
        _check_same_past(export, reader, holder, known)
    if known < view.seq:
        check_not_cut(reader.log, view.id, view.seq)
    return known


def verified_export(first: ExportFile, head: str | None) -> list[Section]:
    children: dict[str, str | None] = {}  # those that the runs so far began, with the head that each finished at
    sections = [_verified(first, head, children)]
    sources: dict[str, str] = {}  # those that they are served from, with a hash that each must have
    while export := sections[-1].export.next_section():
        sources |= {source.run_id: source.hash for source in sections[-1].view.sources}
        if export.header.id in sources:
            sections.append(_verified(export, sources[export.header.id], children))
            continue
        if export.header.id not in children:
            raise export.refusal(f"run {export.header.id!r} is no child of the runs before it")
        sections.append(_verified(export, children.pop(export.header.id), children))
        if not sections[-1].view.caller:
            raise export.refusal(f"run {export.header.id!r} has no caller, so it is no child")
    return sections


def _verified(export: ExportFile, head: str | None, children: dict[str, str | None]) -> Section:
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
        if isinstance(event, CallEvent) and (child := audit.view.open_step.children.get(event.key)):
            result: Any = getattr(event, "result", None)
            children[child.id] = str(result.get("head")) if result.__class__ is dict else None
        if wanted and wanted == row.hash.hex():
            wanted = None
    if wanted is not None:
        raise export.refusal(f"no event has the hash {head}, so the export was rewritten or cut short")
    deque(export.messages(), 0)
    return Section(export, audit.view, maker)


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
    if isinstance(event, Step | Finished) and event.embedded and len(event.embedded.vectors) != len(memories or ()):
        raise Damaged(event.run_id, event.seq, "its vectors are not one for each memory")


def _stored(reader: Reader, run: Parent) -> int:
    """Up to which event the ledger has this part of the export; 0 if it has none of it."""
    reader.check_not_erased(run.run_id)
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
