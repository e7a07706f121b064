"""One pass over a run's verified events that keeps all that its page shows, and no more however long the run is."""

from collections import Counter, deque
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...engine.records import models
from ...projections import LoopState, Memory, Spend
from .contents import Contents

_BUCKETS = 400
_NAMES = 30  # of functions, and of strategies
_LESSONS = 40
_EXPERIENCES = 6
_OTHERS = "(all others)"
_FREE = Spend()


class Sample(NamedTuple):
    value: float
    iteration: int
    seq: int
    eligible: bool = True


class Curve:
    """A series that halves its detail whenever it grows too long. Each stretch keeps its lowest and highest sample."""

    def __init__(self) -> None:
        self.count = 0
        self._width: int = 1
        self._buckets: list[tuple[Sample, Sample]] = []
        self._last: list[Sample] = []

    def add(self, sample: Sample) -> None:
        if self.count == self._width * _BUCKETS:
            pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
            self._buckets = [(min(one[0], other[0]), max(one[1], other[1])) for one, other in pairs]
            self._width *= 2
        low, high = self._buckets.pop() if self.count % self._width else (sample, sample)
        self._buckets.append((min(low, sample), max(high, sample)))
        self._last = [sample]
        self.count += 1

    def ending_in(self, sample: Sample) -> "Curve":
        """A copy, with one sample more."""
        longer = copy(self)
        longer._buckets = [*self._buckets]
        longer.add(sample)
        return longer

    @property
    def thinned(self) -> bool:
        return self._width > 2

    def samples(self) -> list[Sample]:
        kept = {sample for bucket in self._buckets for sample in bucket}.union(self._last)
        return sorted(kept, key=lambda sample: (sample.seq, sample.value))


@dataclass(slots=True)
class Usage:
    """What the calls of one function came to."""

    calls: int = 0
    failures: int = 0  # of attempts, so a call that was retried can add several
    took: int = 0
    cost: Spend = field(default_factory=Spend)
    inherited: Spend = field(default_factory=Spend)  # of that


class RunSummary:
    def __init__(self, id: str) -> None:
        self.view, self.spent = LoopState(), _FREE
        self.contents, self._id = Contents(), id
        self.scores, self.best, self.nanos, self.tokens = Curve(), Curve(), Curve(), Curve()
        self.moves = Counter[tuple[str, str]]()
        self.visits = Counter[str]()
        self.time_in = Counter[str]()
        self.last_phase: str | None = None  # the last one in which anything happened
        self.usage: dict[str, Usage] = {}
        self.lessons = deque[Memory](maxlen=_LESSONS)
        self.experiences: list[Memory] = []  # the most important
        self.memories = Counter[str]()
        self.tried, self.succeeded = Counter[str](), Counter[str]()
        self._active = self._iteration = 0  # of the last event
        self._leaving: tuple[str, str] | None = None
        self._in_flight: dict[str, Usage] = {}  # by the call's key

    def apply(self, event: models.Event, view: LoopState) -> None:
        """`view` is the run just after the event."""
        active, self._active, self._iteration, self.view = self._active, event.active, event.iteration, view
        self.contents.apply(event, view)
        cost = self.contents.gatherer.cost
        self.spent = total = self.spent + cost if cost else self.spent
        self.time_in[event.phase] += event.active - active
        # A run's last step names a next phase too, so a move counts only once something has happened there.
        if isinstance(event, models.Closing):
            self._leaving = self.last_phase or event.phase, view.phase
        elif self._leaving and isinstance(event, models.InStep):
            self.moves[self._leaving] += 1
            self.last_phase, self._leaving = event.phase, None
        if isinstance(event, models.Step):
            self._step(event)
        elif isinstance(event, models.CallEvent):
            self._call(event, cost)
        if isinstance(event, models.Step | models.Closing | models.Resumed | models.Finished):
            while self._in_flight:  # a kill cut these off, and they have no end
                self._in_flight.popitem()[1].failures += 1
        if isinstance(event, models.Step | models.Finished):
            for memory in event.memories or ():
                self._remember(memory)
        if isinstance(event, models.Step) and event.closes:
            self.nanos.add(Sample(total.nanos, event.iteration, event.seq))
            self.tokens.add(Sample(total.tokens, event.iteration, event.seq))

    def so_far(self, unsettled: Mapping[int, Spend]) -> "RunSummary":
        """A copy to show, with the spend of the iteration in progress and, by event, of unfinished children."""
        shown, view = copy(self), self.view
        shown.spent, shown.usage = sum(unsettled.values(), self.spent), dict(self.usage)
        for call in view.open_step.calls.values():
            if cost := unsettled.get(call.seq):
                name = call.name if call.name in self.usage else _OTHERS
                shown.usage[name] = replace(shown.usage[name], cost=shown.usage[name].cost + cost)
        if view.closed_at is None or shown.spent != view.spending.settled:
            shown.nanos = self.nanos.ending_in(Sample(shown.spent.nanos, self._iteration, view.seq))
            shown.tokens = self.tokens.ending_in(Sample(shown.spent.tokens, self._iteration, view.seq))
        return shown

    def _step(self, step: models.Step) -> None:
        self.visits[step.phase] += 1
        self.last_phase = step.phase
        self._leaving = (step.phase, step.next)
        for seen in step.observations or ():
            if seen.score is not None:
                self.scores.add(Sample(seen.score, step.iteration, step.seq, seen.eligible))
        if step.observations and (best := self.view.stall.best):
            self.best.add(Sample(best.score, step.iteration, step.seq))

    def _call(self, event: models.CallEvent, cost: Spend) -> None:
        name = event.name if event.name in self.usage or len(self.usage) < _NAMES else _OTHERS
        usage = self.usage.setdefault(name, Usage())
        served = isinstance(event, models.CallFinished) and event.served
        usage.calls += event.arguments is not None and not served
        usage.cost += cost
        self._in_flight.pop(event.key, None)
        if isinstance(event, models.CallStarted) and not event.child:
            self._in_flight[event.key] = usage
        usage.inherited += cost if event.run_id != self._id else _FREE
        if isinstance(event, models.CallFinished) and not served:
            usage.failures += event.outcome not in ("ok", "suspended")
            usage.took += event.took

    def _remember(self, memory: Memory) -> None:
        self.memories[memory.kind] += 1
        if memory.kind == "lesson":
            self.lessons.append(memory)
            return
        ranked = sorted([memory, *self.experiences], key=lambda other: -other.importance)
        self.experiences = ranked[:_EXPERIENCES]
        if memory.strategy and memory.success is not None:
            name = memory.strategy if memory.strategy in self.tried or len(self.tried) < _NAMES else _OTHERS
            self.tried[name] += 1
            self.succeeded[name] += memory.success
