"""All the calls of a run's history, each with its last outcome and the calls inside it: what a fork can be served."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..events.call_keys import digest_in, failures_before, outer_key
from ..events.models import (
    TIMER,
    CallEvent,
    CallFinished,
    CallStarted,
    Closing,
    Event,
    Failed,
    Forked,
    InStep,
    Mark,
    Revised,
    Started,
    Step,
)
from ..events.values.tree import Tree
from .arguments import Arguments
from .open_step import CallRecord, OpenStep


@dataclass(eq=False, slots=True)
class RecordedCall:
    step: int
    arguments: Tree
    record: CallRecord
    last: CallEvent
    seqs: list[int]  # of all its events
    uid: str = ""  # of the run that last began it
    nanos: int = 0  # with `tokens`, what its attempts cost when they were made
    tokens: int = 0
    child: str | None = None
    outer: "RecordedCall | None" = None
    inner: list["RecordedCall"] = field(default_factory=list["RecordedCall"])  # of its last attempt
    escaped: bool = False  # its failure failed the run
    given_up: int | None = None  # by an async phase, after this many microseconds
    timed_out: bool = False  # and for a timer
    asked: int = 0  # with `due`, when an async phase asked for it and could have its result, on that phase's clock
    due: int = 0
    # These are the fork's. A call is `reopened` if it is only run again for the sake of one inside it.
    fate: Literal["served", "redone", "reopened", "replaced"] = "served"
    replacement: Tree = None
    taken: bool = False

    @property
    def place(self) -> tuple[str, int]:
        return self.last.run_id, self.last.seq

    @property
    def digest(self) -> str:
        return digest_in(self.last.key)

    @property
    def has_failed(self) -> bool:
        """The loser of a race has not."""
        if self.given_up is not None:
            return self.timed_out
        return self.record.status == "cut" or (self.record.error is not None and not self.record.vouched)

    def and_inner(self) -> Iterator["RecordedCall"]:
        yield self
        for inner in self.inner:
            yield from inner.and_inner()


class Turn(NamedTuple):
    """One step. `after` is the last event before its phase did anything."""

    after: int
    iteration: int
    phase: str
    begun: bool


class RecordedCalls:
    """Call `close` after the last event."""

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []  # the phases' own
        self.left_behind: list[RecordedCall] = []  # `at_most_once`, and inside an attempt that was not the last
        self.turns: list[Turn] = []
        self.readings: dict[tuple[int, str], dict[str, Tree]] = {}  # by step and phase
        self.changes: dict[tuple[int, str], dict[str, Tree]] = {}  # to the state, that forks made there
        self.schemas: dict[str, Tree] = {}  # of each function's result
        self.seed = 0
        self._step, self._arguments = OpenStep(), Arguments()
        self._open: dict[str, RecordedCall] = {}
        self._after, self._last, self._begun, self._uid = 0, Event(), False, ""

    def apply(self, event: Event) -> None:
        self._last = event
        if isinstance(event, CallEvent):
            self._step.apply(event)
            self._call(event)
            self._begun = True
        elif isinstance(event, Step | Closing):
            if event.readings or event.order:
                self._step.apply(InStep(readings=event.readings, order=event.order))
            self._begun |= isinstance(event, Step)
            self.close()
            self._step.apply(event)
            self._after, self._last = event.seq, Event(phase=getattr(event, "next", ""))
        else:
            self._step.apply(event)
            self._begun |= isinstance(event, Failed) or bool(self._step.waits)
            if isinstance(event, Started | Forked | Revised) and not self._begun:
                self._after = event.seq
            if isinstance(event, Started | Forked):
                self._uid, self.seed = event.uid, event.seed
            if isinstance(event, Forked) and event.changes:
                self.changes.setdefault((len(self.turns), event.phase), {}).update(event.changes)

    def _call(self, event: CallEvent) -> None:
        record, call = self._step.calls[event.key], self._open.get(event.key)
        arguments = None if event.arguments is None else self._arguments.whole(event)
        if call is None:
            call = self._open[event.key] = RecordedCall(len(self.turns), arguments, record, event, [])
        call.record, call.last = record, event
        call.seqs.append(event.seq)
        if isinstance(event, CallStarted):
            call.child, call.uid = event.child, self._uid
        elif isinstance(event, CallFinished):
            paid = event.served or event
            call.nanos, call.tokens = call.nanos + paid.nanos, call.tokens + paid.tokens
            if event.served:
                call.child = event.served.child
            if event.returns:
                self.schemas[event.name] = event.returns

    def close(self) -> None:
        step, calls, self._open = self._step, self._open, {}
        for key, call in calls.items():
            call.escaped = key not in step.calls
            if not (within := call.record.within):
                self.calls.append(call)
            elif (outer := calls.get(outer_key(within))) and failures_before(within) == outer.record.failures:
                call.outer = outer
                outer.inner.append(call)
        self.left_behind += [call for call in calls.values() if call.record.at_most_once and _top(call).record.within]
        by_place = {call.record.place or key: call for key, call in calls.items()} if step.order else {}
        for marks in step.order.values():
            _follow(marks, by_place)
        if step.readings:
            self.readings[len(self.turns), self._last.phase] = step.readings
        self.turns.append(Turn(self._after, self._last.iteration, self._last.phase, self._begun))
        self._begun = False


def _top(call: RecordedCall) -> RecordedCall:
    return _top(call.outer) if call.outer else call


def _follow(marks: list[Mark], calls: dict[str, RecordedCall]) -> None:
    """Notes which calls the phase gave up, and puts the times of the others in the order in which it got them."""
    now, due, after_timer, asked = 0, 0, False, dict[str, int]()
    for kind, key, micros in marks:
        if kind == "ask":
            asked[key] = now = now + micros
        elif key in asked:
            now = asked[key] + micros
        if kind == "hand":
            after_timer = key.startswith(TIMER)
        if call := calls.get(key):
            if kind == "drop":
                call.given_up, call.timed_out = micros, after_timer
            elif kind == "hand":
                call.asked = asked.get(key, now)
                call.due = due = max(due + 1, call.asked + call.record.waited)
