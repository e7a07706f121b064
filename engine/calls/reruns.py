"""A fork that runs a stretch of a record again: which recorded calls it makes anew, and which it is served.

Its first event holds only a `Rerun`. All else follows from that and from events, so every runner finds the same.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from typing import cast

from ...events.call_keys import digest_in
from ...events.errors import Damaged
from ...events.models import CallEvent, CallFinished, Event, Forked, Parent, Rerun, Started, Step
from ...events.reader import EventReader
from ...events.values.parts import with_part
from ...events.values.tree import Tree
from ...projections import LoopState
from ...projections.recorded_calls import RecordedCall, RecordedCalls
from ..store import RunStore

FAILED = "failed"  # among the names to redo
DELAY = "delay:"  # with a call's key, the reading that says how long it was held back


def tip(view: LoopState) -> Parent:
    return Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex())


class Source:
    """A run's calls up to one event. If it is a rerun itself, also those that it could still have been served."""

    def __init__(self, reader: EventReader, run: Parent) -> None:
        self.run, self.own = run, RecordedCalls()
        opening, since, event = None, list[Event](), None
        for event in reader.events(run.run_id, 0, run.seq) if reader.exists(run.run_id) else ():
            self.own.apply(event)
            if isinstance(event, Started | Forked) and event.rerun:
                opening, since = event, []
            elif opening and _bears_on_offer(event):
                since.append(event)
        if event is None or event.hash.hex() != run.hash:
            raise Damaged(run.run_id, run.seq, "it is missing or has changed, and a fork is served from that record")
        self.own.close()
        self._has_ended = event.kind == "finished"
        self.earlier = Offer(reader, opening, since) if opening else None

    def calls(self, after: int) -> list[RecordedCall]:
        """Those that come after an event, and then those left from the record that this run was served from."""
        own = [call for call in self.own.calls if call.seqs[0] > after]
        made = {(call.step, call.last.key) for call in self.own.calls}
        left = (call for call in (self.earlier.calls if self.earlier else ()) if not call.taken)
        return own + [call for call in left if (call.step, call.last.key) not in made]

    def current(self, after: int) -> Iterator[RecordedCall]:
        """Those of them that the run has asked for, or has yet to come to."""
        own, turns = set(self.own.calls), self.own.turns
        for call in self.calls(after):
            if call in own or (call.step >= len(turns) - 1 and not self._has_ended):
                yield call
            elif call.step < len(turns) and turns[call.step].after >= after:
                readings = self.own.readings.get((call.step, turns[call.step].phase), ())
                yield from [call] if DELAY + call.last.key in readings else ()

    @property
    def schemas(self) -> dict[str, Tree]:
        return (self.earlier.source.schemas if self.earlier else {}) | self.own.schemas


def _bears_on_offer(event: Event) -> bool:
    return isinstance(event, Forked | Step) or (isinstance(event, CallEvent) and event.arguments is not None)


def is_named(call: RecordedCall, redo: Collection[str | int]) -> bool:
    if call.record.name in redo or any(seq in redo for seq in call.seqs):
        return True
    return FAILED in redo and call.has_failed and not call.record.at_most_once


def assign_fates(calls: Iterable[RecordedCall], rerun: Rerun) -> None:
    """A call inside one that is `at_most_once` stays as it is, unless that one is named too."""
    redo, results, children = set(rerun.redo), dict(rerun.results), set(rerun.children)

    def assign(call: RecordedCall) -> bool:
        if results and (seq := next((seq for seq in call.seqs if seq in results), None)):
            call.fate, call.replacement = "replaced", results[seq]
            return True
        named = is_named(call, redo)
        if call.record.at_most_once and not named:
            return False
        touched = sum(map(assign, call.inner)) or call.child in children
        if named or (touched and call.fate != "redone"):
            call.fate = "redone" if named else "reopened"
        return bool(named or touched)

    for call in calls:
        assign(call)


class Survey:
    """What a rerun names, down through the children, and so will make again for sure."""

    def __init__(self, store: RunStore, source: Source, rerun: Rerun, after: int) -> None:
        self.calls = list(source.current(after))
        everything = [each for call in self.calls for each in call.and_inner()]
        self.names = {call.record.name for call in everything}
        names = [name for name in rerun.redo if isinstance(name, str)]
        inside = {
            call.child: of_child(store, call.child, names)
            for call in everything
            if call.child and names and store.exists(call.child)
        }
        self.names.update(*(survey.names for survey in inside.values()))
        rerun = rerun.model_copy(update={"children": [id for id, survey in inside.items() if survey.named]})
        assign_fates(self.calls, rerun)
        self.named = [call for call in self.calls if call.fate != "served"]
        self.redone: list[RecordedCall] = []
        for call in (each for top in self.named for each in _run_again(top)):
            self.redone += [call] if not call.child else inside[call.child].redone if call.child in inside else []
        totals = {unit: sum(getattr(call, unit) for call in self.redone) for unit in ("nanos", "tokens")}
        self.rerun = rerun.model_copy(update=totals | {"calls": len(self.redone)})


def _run_again(call: RecordedCall) -> Iterator[RecordedCall]:
    if call.fate in ("redone", "reopened"):
        yield call
        for inner in call.inner:
            yield from _run_again(inner)


def of_child(store: RunStore, child: str, redo: Iterable[str | int]) -> Survey:
    """For a new child that stands in for this one. A seq names a call of the fork alone."""
    run = tip(store.load(child))
    rerun = Rerun(source=run, redo=[name for name in redo if isinstance(name, str)])
    return Survey(store, Source(store, run), rerun, 0)


class Offer:
    """The recorded calls that a run may be served, each once."""

    def __init__(self, reader: EventReader, opening: Started | Forked, since: Iterable[Event]) -> None:
        """`opening` has the `Rerun`, and `since` are the run's events after it."""
        self.rerun = rerun = cast(Rerun, opening.rerun)
        self.source = source = Source(reader, rerun.source)
        after, earlier = opening.seq - 1, source.earlier
        self.calls = source.calls(after)
        names_calls = isinstance(opening, Forked) and bool(rerun.redo or rerun.results)
        is_alike = names_calls and not getattr(opening, "changes", None) and opening.seed == source.own.seed
        step = max(0, sum(turn.after <= after for turn in source.own.turns) - 1)
        # The step in which it should ask for the recorded calls, until it gets a result that is new.
        self.unchanged_step = step if is_alike else None
        assign_fates(self.calls, rerun)
        self.readings: dict[tuple[int, str], dict[str, Tree]] = (
            earlier.readings if earlier else {}
        ) | source.own.readings
        self.changes: dict[tuple[int, str], dict[str, Tree]] = dict(earlier.changes if earlier else {})
        for turn, changes in source.own.changes.items():
            self.changes[turn] = self.changes.get(turn, {}) | changes
        self.in_place = {(call.step, call.last.key): call for call in reversed(self.calls)}
        self._alike: defaultdict[tuple[bool, str], deque[RecordedCall]] = defaultdict(deque)
        self.by_name: defaultdict[str, list[RecordedCall]] = defaultdict(list)
        to_make: defaultdict[tuple[bool, str], deque[RecordedCall]] = defaultdict(deque)
        behind = [call for call in source.own.left_behind if call.seqs[0] > after]
        behind += [call for call in (earlier.left_behind if earlier else ()) if not call.taken]
        self.left_behind: list[RecordedCall] = [call for call in behind if not is_named(call, rerun.redo)]
        by_event = {call.place: call for call in self.left_behind}
        for call in (each for top in self.calls for each in top.and_inner()):
            self._alike[bool(call.outer), call.digest].append(call)
            self.by_name[call.record.name].append(call)
            by_event[call.place] = call
            if call.fate in ("redone", "reopened"):
                to_make[bool(call.outer), call.digest].append(call)
        for event in [opening, *since]:
            if isinstance(event, Step):
                step += 1
            elif isinstance(event, Forked):
                self.changes |= {turn: _under(event, each) for turn, each in self.changes.items() if turn[0] >= step}
            elif isinstance(event, CallFinished) and event.served:
                if call := by_event.get((event.served.run_id, event.served.seq)):
                    call.taken = True
            elif isinstance(event, CallEvent) and (left := to_make.get((bool(event.within), digest_in(event.key)))):
                left.popleft().taken = True

    def knows(self, digest: str) -> bool:
        return (False, digest) in self._alike or (True, digest) in self._alike

    def for_phase(self, step: int, key: str) -> RecordedCall | None:
        """The call that stood in this place, or else the oldest like it, since the steps may have shifted."""
        call = self.in_place.get((step, key))
        if call and (not call.taken or call.fate in ("redone", "reopened")):
            return call
        if call and call.has_failed:  # it was served, and has escaped the phase since
            return None
        return _first_left(self._alike.get((False, digest_in(key))))

    def for_inner(self, outer: RecordedCall | None, digest: str) -> RecordedCall | None:
        """Where the outer call is new, one that a single recorded call made, so that no sample is used twice."""
        alike = self._alike.get((True, digest))
        if outer and alike:
            return next((call for call in outer.inner if call.digest == digest and not call.taken), None)
        return _first_left(alike) if alike and alike[0].outer is alike[-1].outer else None

    def made_once(self, step: int, digest: str) -> RecordedCall | None:
        """An `at_most_once` call is the same call from wherever it is asked for. One of this step comes first."""
        alike = [call for is_inner in (False, True) for call in self._alike.get((is_inner, digest), ())]
        alike += [call for call in self.left_behind if (call.step, call.digest) == (step, digest)]
        return min((call for call in alike if not call.taken), key=lambda call: call.step != step, default=None)

    def counterpart(self, step: int, name: str, asked: Collection[str]) -> RecordedCall | None:
        """For a child whose initial state is new: one of the same loop and step that nothing else stands for."""
        children = (call for call in self.by_name.get(name, ()) if call.step == step and not call.taken)
        return next((call for call in children if call.last.key not in asked), None)


def _under(fork: Forked, changes: dict[str, Tree]) -> dict[str, Tree]:
    """What an earlier fork set at a later step, but for the fields and the parts of fields that this one sets."""
    kept = {name: tree for name, tree in changes.items() if name in fork.parts or name not in fork.changes}
    for name in kept.keys() & fork.parts.keys():
        for path in fork.parts[name]:
            kept[name] = with_part(kept[name], fork.changes[name], path)
    return kept


def _first_left(calls: deque[RecordedCall] | None) -> RecordedCall | None:
    while calls and calls[0].taken:
        calls.popleft()
    return calls[0] if calls else None


def offer_to(store: RunStore, view: LoopState) -> Offer:
    events = store.events(view.id, view.rerun_at - 1, view.seq)
    return Offer(store, cast(Started | Forked, next(events)), events)
