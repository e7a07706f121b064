"""What is on record of the step in progress: its calls, readings and answers. A resumed phase gets these back."""

from dataclasses import dataclass, field
from typing import Literal

from ..events.models import Answered, Asked, CallFinished, CallStarted, Event, Failed, Failure, InStep, Step
from ..events.values.tree import Tree


@dataclass(slots=True)
class CallRecord:
    name: str
    status: Literal["open", "ok", "failed", "retry", "cut"] = "open"
    at_most_once: bool = False
    failures: int = 0
    result: Tree = None
    error: Failure | None = None
    supplied: list[str] = field(default_factory=list[str])
    took: int = 0
    vouched: bool = False  # the result is a person's word

    @property
    def in_doubt(self) -> bool:
        return self.at_most_once and self.status in ("open", "cut")


@dataclass(slots=True)
class OpenStep:
    calls: dict[str, CallRecord] = field(default_factory=dict[str, CallRecord])
    readings: dict[str, Tree] = field(default_factory=dict[str, Tree])
    answers: dict[str, Tree] = field(default_factory=dict[str, Tree])
    doubts: dict[str, str] = field(default_factory=dict[str, str])  # the call that each such question is about
    cache: dict[str, int] = field(default_factory=dict[str, int])  # for the whole run: where each reusable result is

    def apply(self, event: Event) -> None:
        if isinstance(event, Step):
            if self.calls or self.readings or self.answers:
                self.calls, self.readings, self.answers, self.doubts = {}, {}, {}, {}
            return
        if isinstance(event, InStep) and event.readings:
            self.readings.update(event.readings)
        match event:
            case CallStarted():
                call = self.calls.setdefault(event.key, CallRecord(event.name))
                call.status, call.at_most_once = "open", event.at_most_once
            case CallFinished():
                call = self.calls.setdefault(event.key, CallRecord(event.name))
                call.status, call.result, call.error, call.took = event.outcome, event.result, event.error, event.took
                call.supplied = event.supplied
                call.failures += event.outcome == "retry"
                if event.cache and event.outcome == "ok":
                    self.cache.setdefault(event.key.partition(".")[0], event.seq)
            case Failed():
                for key in event.escaped:
                    self.calls.pop(key, None)
            case Asked():
                self.answers.pop(event.question, None)
                if event.call:
                    self.doubts[event.question] = event.call
            case Answered() if event.question in self.doubts:
                call = self.calls[self.doubts[event.question]]
                call.status = "ok" if event.value["happened"] else "retry"
                call.result, call.vouched = event.value.get("result"), event.value["happened"]
            case Answered():
                self.answers[event.question] = event.value
            case _:
                pass
