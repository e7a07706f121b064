"""What is on record of the step in progress: its calls, readings, waits and their order. A resume gets these back."""

from dataclasses import dataclass, field
from typing import Literal

from ..events.call_keys import digest_in, outer_key
from ..events.models import (
    KEPT,
    TIMER,
    Answered,
    Asked,
    CallEvent,
    CallFinished,
    CallStarted,
    Closing,
    Event,
    Expired,
    Failed,
    Failure,
    Forked,
    InStep,
    Listened,
    Mark,
    Received,
    Slept,
    Step,
    Waiting,
)
from ..events.values.tree import Tree


@dataclass(slots=True)
class CallRecord:
    name: str
    seq: int = 0  # of its last event
    within: str = ""
    first: int = 0  # the seq of its first event
    place: str | None = None
    status: Literal["open", "ok", "failed", "retry", "cut", "suspended"] = "open"
    at_most_once: bool = False
    paid: bool = False  # or `at_most_once`: it must not be made again unasked
    nanos: int = 0  # for all its attempts
    failures: int = 0
    result: Tree = None
    error: Failure | None = None
    supplied: list[str] = field(default_factory=list[str])
    took: int = 0
    waited: int = 0
    vouched: bool = False  # the result is a person's word
    outdated: bool = False  # the phase may rightly not ask for it again, since its code or its inputs have changed
    reused: bool = False  # a person has said that it stands for the call that differs from it
    declined: bool = False  # or that it does not

    @property
    def in_doubt(self) -> bool:
        return self.at_most_once and self.status in ("open", "cut")

    @property
    def answered(self) -> bool:
        return self.status in ("ok", "failed")


@dataclass(slots=True)
class Wait:
    """A question, a sleep or a wait for a message."""

    kind: Literal["question", "sleep", "message"]
    id: str
    seq: int
    at: int
    expires: int | None = None
    text: str = ""  # a question's, or the topic
    schema: Tree = None
    data: Tree = None
    call: str | None = None
    drifted: bool = False


@dataclass(slots=True)
class Resolution:
    seq: int
    value: Tree = None
    expired: bool = False
    expires: int | None = None
    topic: str | None = None  # with `message`, where it is one
    message: str = ""


@dataclass(slots=True)
class Child:
    id: str
    nanos: int = 0  # with `tokens`, how much of its spend the caller has been charged
    tokens: int = 0


@dataclass(slots=True)
class OpenStep:
    calls: dict[str, CallRecord] = field(default_factory=dict[str, CallRecord])
    readings: dict[str, Tree] = field(default_factory=dict[str, Tree])
    order: dict[str, list[Mark]] = field(default_factory=dict[str, list[Mark]])  # by the call that they are within
    waits: dict[str, Wait] = field(default_factory=dict[str, Wait])  # the open ones, oldest first
    resolved: dict[str, Resolution] = field(default_factory=dict[str, Resolution])
    children: dict[str, Child] = field(default_factory=dict[str, Child])  # by the key of the call that runs each

    outdated: bool = False  # the phase may rightly depart from the order
    has_failed: bool = False
    # These are for the whole run. `cache` has the seq of each reusable result, by its digest and then its cache key.
    cache: dict[str, dict[str, int]] = field(default_factory=dict[str, dict[str, int]])
    topics: dict[str, Tree] = field(default_factory=dict[str, Tree])  # the schema that each was last listened to with
    returned: list[Resolution] = field(default_factory=list[Resolution])  # messages that a cancelled branch never got

    def apply(self, event: Event) -> None:
        if isinstance(event, InStep):
            if event.order:
                self._order(event.order)
            if type(event) is Step or type(event) is Closing:
                if self.calls or self.readings or self.order or self.waits or self.resolved or self.children:
                    self.calls, self.readings, self.order, self.waits = {}, {}, {}, {}
                    self.resolved, self.children = {}, {}
                self.outdated = self.has_failed = False
                return
            if event.readings:
                self.readings.update(event.readings)
        if isinstance(event, CallEvent):
            self._call(event)
        else:
            self._other(event)

    def _order(self, order: dict[str, list[Mark]]) -> None:
        for within, marks in order.items():
            for mark in marks:
                if mark[0] == "reset":
                    self.order[within] = []
                    continue
                self.order.setdefault(within, []).append(mark)
                if mark[0] == "drop":
                    self.waits.pop(mark[1], None)
                    if (lost := self.resolved.get(mark[1])) and lost.topic is not None:
                        self.returned.append(self.resolved.pop(mark[1]))

    def _call(self, event: CallEvent) -> None:
        call = self.calls.get(event.key)
        if call is None:
            call = self.calls[event.key] = CallRecord(event.name, 0, event.within, event.seq, event.place)
        call.seq, call.outdated = event.seq, False
        call.paid = call.paid or bool(event.nanos or event.tokens or event.metered)
        if isinstance(event, CallStarted):
            call.status, call.at_most_once = "open", event.at_most_once
            call.paid |= event.at_most_once
            if event.child:
                self.children.setdefault(event.key, Child(event.child))
        elif isinstance(event, CallFinished):
            call.status, call.result, call.error, call.took = event.outcome, event.result, event.error, event.took
            call.supplied, call.waited = event.supplied, event.waited
            if event.returned:
                call.status = "ok"
            if served := event.served:
                call.at_most_once = served.at_most_once
                call.paid |= bool(served.nanos or served.tokens or served.at_most_once)
            call.nanos += event.nanos
            call.failures += event.outcome == "retry"
            if child := self.children.get(event.key):
                child.nanos, child.tokens = child.nanos + event.nanos, child.tokens + event.tokens
            if event.cache_key or event.cache:
                self.cache.setdefault(digest_in(event.key), {}).setdefault(event.cache_key or "", event.seq)

    def _other(self, event: Event) -> None:
        match event:
            case Asked():
                self.resolved.pop(event.question, None)
                about = event.text, event.answer_schema, event.data, event.call, event.drifted
                self.waits[event.question] = Wait(
                    "question", event.question, event.seq, event.at, event.expires, *about
                )
            case Slept():
                self.waits[event.wait] = Wait("sleep", event.wait, event.seq, event.at, event.expires)
            case Listened():
                self.resolved.pop(event.wait, None)
                self.waits[event.wait] = Wait("message", event.wait, event.seq, event.at, event.expires, event.topic)
                self.topics[event.topic] = event.message_schema
            case Answered():
                wait = self.waits.pop(event.question)
                if wait.call:
                    self._settle(wait.call, event.value, wait.drifted)
                else:
                    self.resolved[wait.id] = Resolution(event.seq, event.value, expires=wait.expires)
            case Received():
                self.returned = [each for each in self.returned if each.message != event.message]
                expires = self.waits.pop(event.wait).expires
                self.resolved[event.wait] = Resolution(
                    event.seq, event.value, False, expires, event.topic, event.message
                )
            case Expired():
                self.waits.pop(event.wait, None)
                self.resolved[event.wait] = Resolution(event.seq, expired=True)
            case Waiting():
                self.waits = {key: wait for key, wait in self.waits.items() if key in event.on}
            case Failed():
                self._fail(event)
            case Forked():
                self.waits, self.children, self.returned = {}, {}, []
            case _:
                pass

    def _settle(self, key: str, answer: Tree, drifted: bool) -> None:
        call = self.calls[key]
        if not drifted:
            call.status = "ok" if answer["happened"] else "retry"
            call.result, call.vouched = answer.get("result"), answer["happened"]
        else:
            call.reused, call.declined = answer["reuse"], not answer["reuse"]

    def _fail(self, event: Failed) -> None:
        self.has_failed = True
        for key in event.escaped:
            self._forget(key)
        marks = self.order.get("", [])
        fired = [at for at, mark in enumerate(marks[:-1]) if mark[1].startswith(TIMER) and marks[at + 1][0] == "drop"]
        if event.timed_out and fired:
            del marks[fired[-1] :]
            self.outdate()
        if event.timed_out:  # a kept timer starts afresh too, unless the phase has gone on from it
            handed = {key for kind, key, _ in marks if kind == "hand"}
            self.resolved = {
                key: each for key, each in self.resolved.items() if key in handed or not key.endswith(KEPT)
            }
        for marks in self.order.values():  # what the failure cancelled, the phase did not give up
            while marks and (marks[-1][0] == "drop" or marks[-1][1].startswith(TIMER)):
                marks.pop()

    def _forget(self, key: str) -> None:
        """This call or wait is to be made afresh, and what followed from it may no longer happen."""
        call, expiry = self.calls.pop(key, None), self.resolved.pop(key, None)
        marks, handover = self.order.get(call.within if call else "", []), ("hand", (call and call.place) or key)
        del marks[next((at for at, mark in enumerate(marks) if mark[:2] == handover), len(marks)) :]
        for inner, record in list(self.calls.items()):
            if outer_key(record.within) == key and record.status == "failed":
                self._forget(inner)
        if forgotten := call or expiry:
            self.outdate(after=forgotten.seq)

    def outdate(self, after: int = 0) -> None:
        self.outdated = True
        for call in self.calls.values():
            call.outdated = call.outdated or call.seq > after

    def was_dropped(self, key: str) -> bool:
        """Whether the phase gave up this call, or one that it is inside."""
        call = self.calls.get(key)
        if call is None:
            return False
        dropped = any(mark[:2] == ("drop", call.place or key) for mark in self.order.get(call.within, ()))
        return dropped or self.was_dropped(outer_key(call.within))
