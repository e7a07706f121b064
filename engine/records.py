"""All that loopledger's own tools may use of the engine, besides the public names. It is not for users.

`Records` answers questions about a ledger, so that no tool knows of rows, snapshots or locks. The other names are the
terms that its answers come in. A tool that needs more gets a method here, and not another import.
"""

import json
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from ..events import lifecycle, models
from ..events.call_keys import outer_key
from ..events.errors import BadInput, Damaged, LedgerError, RunErased, near
from ..events.export_file import Header, line_of, message_line, open_export
from ..events.reader import LAST, Segment, check_id
from ..events.storage.chunks import Stored
from ..events.storage.url import is_url, without_password
from ..events.times import time_of
from ..events.values.delta import difference
from ..events.values.paths import step_into
from ..events.values.tree import Tree, decode, identical, tag_of
from ..events.values.untagged import jsonable
from ..projections import LoopState, Spend
from ..projections.endings import Ending, due
from ..projections.fields import Fields, trees_of
from ..projections.limits import rule_text
from ..projections.loop_state import fold
from ..projections.rule_trial import RuleTrial
from ..projections.spend import dollars
from .drivers import run_blocking
from .execution.children import DEEPEST
from .execution.definition import definition_of
from .execution.finished import AlreadyFinished, check_same_terms
from .execution.origin import began_here
from .execution.sending import chosen_question
from .execution.source import loading
from .execution.worker import Worker
from .history.attempts import Attempt, CallQuery, Outcome, attempts, holds
from .history.bank import count_embedded
from .history.erasure import Choice, drafts, plan
from .history.imports import add_export, verified_export
from .history.listing import RunQuery, Unreadable, candidates, read_each
from .history.snapshots import usable_snapshot
from .history.state_edits import Unquoted
from .history.stream import Chunk
from .history.tombstones import Tombstone, tombstone_of, tombstones
from .history.verify import Audit, Verification, verify
from .history.whole_values import made_whole
from .ledger import Ledger, reader_of
from .loop import Loop, checked_rules
from .machine import machine_of
from .questions import Question
from .run import Run, live_view_of, unsettled, view_of

__all__ = ["AlreadyFinished", "Audit", "Choice", "Fork", "Records", "RunErased", "Unfinished", "rule_text"]
__all__ += ["lifecycle", "models"]  # the table of what each kind of event does, and the typed events
__all__ += ["live_view_of", "machine_of", "view_of"]  # the fold behind a `Run`, and its machine
__all__ += ["Tree", "decode", "difference", "dollars", "identical", "jsonable", "step_into", "tag_of"]  # stored values
__all__ += ["Fields", "trees_of"]  # a state as the fold holds it, which costs nothing to keep
__all__ += ["Attempt", "CallQuery", "Outcome", "holds", "made_whole"]  # calls, and events with whole values
__all__ += ["outer_key", "time_of"]  # how events spell the call that another is within, and a time
__all__ += ["count_embedded"]  # the memories of a bank that have a vector
__all__ += [
    "Unquoted",
    "check_id",
    "imported_loop",
    "near",
    "shown_url",
]  # what a user types, before any ledger is open

_NEAR = 100  # events, which are quicker to fold than a snapshot is to find


class LastEvent(NamedTuple):
    seq: int
    status: lifecycle.Status | None  # that it leads to
    hash: bytes


class Fork(NamedTuple):
    id: str
    iteration: int  # in which it parts from its parent
    shared: int  # events


class Unfinished(NamedTuple):
    """What an attempt emitted, which then failed, was cut off, or is still going."""

    at: int
    step: int
    call: str
    name: str
    attempt: int
    text: str


class Records:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._reader = ledger, reader_of(ledger)
        self._log = self._reader.log
        self.location = self._log.location  # never holds a password
        self.address = self._log.address  # the same, with a file's whole path

    def ids(self, *, deleted: bool = False) -> list[str]:
        """Sorted. With `deleted`, also those of runs whose events are gone but have left a trace."""
        return (
            sorted({*self._log.events.run_ids(), *self._log.snapshots.run_ids()})
            if deleted
            else self._log.events.run_ids()
        )

    def candidates(self, status: str | None, tags: Mapping[str, str], reason: str | None = None) -> Iterator[str]:
        """The ids of the runs that may match, newest first."""
        return candidates(self._log, RunQuery(status, tags, reason))

    def runs(
        self, status: str | None = None, tags: Mapping[str, str] | None = None, reason: str | None = None
    ) -> Iterator[Run | Unreadable]:
        """Those that match, newest first, with any that cannot be read."""
        query = RunQuery(status, tags, reason)
        return read_each(self._ledger.get, candidates(self._log, query), query)

    def attempts(
        self, query: CallQuery, on_error: Callable[[LedgerError], object], *, arguments: bool = True
    ) -> Iterator[Attempt]:
        """What `Ledger.calls` is made from. It is quicker without `arguments`. `on_error` is told of damaged runs."""
        return attempts(self._reader, query, on_error, arguments=arguments)

    def last(self, id: str) -> LastEvent | None:
        """A quick look, which checks nothing and so works on a damaged run. None if there is no such run."""
        row = self._log.events.last(id)
        kind = row and lifecycle.KINDS.get(row.kind)
        return row and LastEvent(row.seq, kind.status if kind else None, row.hash)

    def iteration_at(self, id: str, seq: int = LAST) -> int:
        """Of an event, by default the last. As quick a look as `last`."""
        last = self._log.events.last(id)
        return self._iteration(self._reader.segments(id), min(seq, last.seq if last else 1))

    def iteration_span(self, id: str, number: int) -> range:
        """The seqs of an iteration's events, found by bisection. It is empty if the run has no such iteration."""
        segments, last = self._reader.segments(id), self._log.events.last(id)
        seqs, key = range(1, (last.seq if last else 0) + 1), partial(self._iteration, segments)
        return seqs[bisect_left(seqs, number, key=key) : bisect_left(seqs, number + 1, key=key)]

    def _iteration(self, segments: list[Segment], seq: int) -> int:
        """A run's end counts with the event before it, so that the numbers never fall."""
        owner = next(segment.run_id for segment in segments if seq <= segment.upto)
        for row in self._log.events.read(owner, seq - 1, 1):
            if row.kind == "finished" and seq > 1:
                return self._iteration(segments, seq - 1)
            return row.iteration if row.iteration.__class__ is int else 0
        return 0

    def hash_at(self, id: str, seq: int | None = None) -> tuple[int, str] | None:
        """The seq and stored hash of one of a run's own rows, by default its last. It checks nothing."""
        events = self._log.events
        row = events.last(id) if seq is None else next(iter(events.read(id, seq - 1, 1)), None)
        return (row.seq, row.hash.hex()) if row and seq in (None, row.seq) else None

    def erased_ids(self) -> list[str]:
        """In the order of erasing."""
        return self._log.erasures.ids()

    def tombstone(self, id: str) -> Tombstone | None:
        """None unless the run was erased."""
        return (event := self._reader.tombstone(id)) and tombstone_of(event)

    def tombstones(self, on_error: Callable[[LedgerError], object]) -> Iterator[Tombstone]:
        return tombstones(self._reader, on_error)

    def to_erase(self, choice: Choice) -> list[Tombstone]:
        """The tombstones that `Ledger.erase` would leave, without who and when. It refuses what that would refuse."""
        return [*map(tombstone_of, drafts(self._reader, plan(self._reader, choice)).values())]

    def held(self, id: str) -> bool:
        """Whether a runner has the run."""
        return self._log.holds.held(id)

    def asked_to_stop(self, id: str) -> bool:
        """Whether a pause or a cancel is waiting for the run's runner."""
        return self._log.holds.requested(id) is not None

    def question(self, id: str, named: str | None) -> Question:
        """The one that an answer would be for. Where there is none, it raises what `Ledger.answer` would."""
        listed, asker, wait = chosen_question(self._reader, self._reader.load(id), named)
        return Question(listed, wait.text, decode(wait.schema), decode(wait.data), None, asker.id)

    def view(self, id: str, at: int | None = None) -> LoopState:
        """The fold of a run's events up to `at`, by default all."""
        return LoopState() if at == 0 else self._reader.load(id, at)

    def skip_to(self, id: str, view: LoopState, at: int) -> LoopState:
        """The fold up to `at`: from a snapshot if there is one on the way, and otherwise `view` moved on."""
        if at - view.seq > _NEAR and (nearer := usable_snapshot(self._reader, id, at)) and nearer.view.seq > view.seq:
            view = nearer.view
        for event in self._reader.events(id, view.seq, at):
            fold(view, event)
        return view

    def verify(self, id: str, audit: Audit) -> Verification:
        """`Ledger.verify`, with a new `audit` that can afterwards be given the run's later events."""
        return verify(self._reader, id, None, audit)

    def stored_events(self, id: str, upto: int = LAST, after: int = 0) -> Iterator[models.Event]:
        """With their changes as they are stored, for a tool that folds them itself or needs no values."""
        return self._reader.events(id, after, upto)

    def advance(self, id: str, view: LoopState, upto: int = LAST) -> Iterator[models.Event]:
        """The events that follow `view`. Each is folded into it before it is given."""
        for event in self._reader.events(id, view.seq, upto):
            fold(view, event)
            yield event

    def follow(self, id: str, view: LoopState, on_chunk: Callable[[Chunk], object]) -> Iterator[models.Event]:
        """`advance` until the run has finished, which also tells of the chunks in between."""
        for item in self._ledger.stream(id, view.seq):
            if isinstance(item, Chunk):
                on_chunk(item)
            else:
                fold(view, item)
                yield item

    def unfinished_output(self, id: str) -> list[Unfinished]:
        """Oldest first. A chunk that is no text is a line of JSON."""
        attempts: dict[object, list[Stored]] = {}
        for row in self._log.chunks.unfinished(id):
            attempts.setdefault((row.step, row.call, row.attempt), []).append(row)
        return [
            Unfinished(first.at, first.step, first.call, first.name, first.attempt, "".join(map(_text, [first, *rest])))
            for first, *rest in attempts.values()
        ]

    def run_at(self, view: LoopState) -> Run:
        """A `Run` with plain data for its state, which moves on as `view` does."""
        return Run(view, self._reader)

    def unsettled(self, view: LoopState) -> dict[int, Spend]:
        """What its unfinished children have spent beyond `spending.charged`, by the event that runs each."""
        return unsettled(self._reader, view)

    def began_here(self, run: Run) -> bool:
        """False for a run that was imported or came in a copied file, and for its forks."""
        return began_here(self._log, view_of(run))

    def imported(self, run: Run) -> bool:
        """Whether any of its events, or of those that it inherits, came from an export."""
        return any(map(self._log.events.has_imported, [run.id, *(past.run_id for past in view_of(run).ancestors)]))

    def forks(self, id: str) -> list[Fork]:
        """Those that were made straight from the run, oldest first."""
        return [Fork(*found) for found in self._log.runs.forks_of(id)]

    def fork_points(self) -> Iterator[tuple[str, int]]:
        """Each run that a readable fork descends from, with the last event that the fork has from it."""
        for id in self.ids():
            with suppress(BadInput, Damaged):
                yield from ((segment.run_id, segment.upto) for segment in self._reader.segments(id)[:-1])

    def end_due(self, run: Run) -> Ending | None:
        """The end that the run would come to at once, were it resumed."""
        return due(view_of(run))

    def check_same_limits(self, run: Run, stop: Sequence[models.Rule]) -> None:
        """Refuses limits that a finished run did not have."""
        check_same_terms(self._reader, view_of(run), view_of(run).definition, stop)

    def faults(self) -> list[str]:
        """What the database's own check of its files finds."""
        return self._log.faults()

    def under_rules(self, run: Run, stop: Sequence[models.Rule]) -> tuple[LoopState, Ending | None, str | None]:
        """With `stop` from the start: where the run would stand, its end if any, and any reason to doubt that."""
        trial = RuleTrial(checked_rules(stop))
        ending = trial.play(self._reader.events(run.id, 0, run.seq))
        return trial.view, ending, trial.doubt

    def write_export(self, run: Run, stream: BinaryIO) -> None:
        """With its unread messages, the runs that it is served from, and their descendants, inherited ones too."""
        views, seen = [view_of(run)], {run.id}
        for view in views:
            pasts = [view, *(self._reader.load(past.run_id, past.seq) for past in view.ancestors)]
            for id in [*(id for past in pasts for id in past.children), *(source.run_id for source in view.sources)]:
                if id not in seen and self._reader.exists(id):
                    seen.add(id)
                    views.append(self._reader.load(id))
        for view in views:
            unread, descendants = self._log.inbox.unread(view.id), (len(views) - 1) * (view is views[0])
            stream.write(
                Header(
                    id=view.id, events=view.seq, head=view.head.hex(), unread=len(unread), descendants=descendants
                ).line()
            )
            for row, _ in self._reader.rows(view.id, 0, view.seq):
                stream.write(line_of(row))
            for message in unread:
                stream.write(message_line(message))

    def descendants(self, run: Run, depth: int = 1) -> Iterator[tuple[int, Run]]:
        """Each with how deep it is, and before its own children."""
        for id in filter(self._reader.exists, run.children):
            yield depth, (child := self._ledger.get(id))
            yield from self.descendants(child, depth + 1) if depth < DEEPEST else ()

    def work(
        self, loops: list[Loop[Any]], concurrency: int, until_idle: bool, on_halt: Callable[[Run], object]
    ) -> None:
        """`Ledger.work`, which tells of each run that it lets go."""
        worker = Worker(self._reader, loops, concurrency, None, None, awaiting=False, on_halt=on_halt)
        run_blocking(worker.work(until_idle))

    @staticmethod
    def read_export(
        stream: BinaryIO, name: str, head: str | None, into: Ledger | str | os.PathLike[str]
    ) -> tuple[LoopState, int]:
        """The one write: gives the run and how many events were added. A path is opened only if the export holds."""
        with open_export(stream, name) as export:
            sections = verified_export(export, head)
            with nullcontext(into) if isinstance(into, Ledger) else Ledger(into) as ledger:
                return sections[0].view, add_export(reader_of(ledger), sections)


def _text(row: Stored) -> str:
    return "".join(each if isinstance(each, str) else f"{json.dumps(decode(each))}\n" for each in row.values)


def shown_url(where: str) -> str | None:
    """A server's URL without its password. None for a file's path."""
    return without_password(where) if is_url(where) else None


def imported_loop(reference: str, find: Callable[[], Loop[Any]]) -> Loop[Any]:
    """The loop that `find` imports, with its phase table checked. The imported code may not start a run."""
    with loading(reference):
        loop = find()
    definition_of(loop)
    return loop
