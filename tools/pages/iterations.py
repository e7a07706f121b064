"""Gathers a run's events into iterations, their steps, and the calls and other moments within each step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ...engine.records import Fields, Tree, models, outer_key
from ...projections import LoopState, Spend

_FREE = Spend()
_ROUTINE = ("started", "step", "resumed", "queued", "paused", "waiting", "sleeping", "slept", "listened", "expired")


class Moment(NamedTuple):
    """Any event but a call's, with the state on either side of it."""

    event: models.Event
    before: Fields
    after: Fields
    kind: str = "moment"


@dataclass(slots=True)
class Attempt:
    began: int  # with `ended`, in the run's working time, which stands still while it waits
    ended: int | None = None
    end: models.CallFinished | None = None
    cost: Spend = _FREE

    @property
    def is_lost(self) -> bool:
        """Its process died, so it has no end."""
        return self.ended is not None and self.end is None

    @property
    def went_wrong(self) -> bool:
        return self.is_lost or bool(self.end and (self.end.error or self.end.outcome == "cut"))


@dataclass(slots=True)
class Call:
    first: models.CallEvent
    step: int  # how many the run had made
    arguments: Tree = None
    previous: Tree = None  # the arguments of the function's call before this one
    child: str | None = None
    attempts: list[Attempt] = field(default_factory=list[Attempt])
    kind: str = "call"

    @property
    def end(self) -> models.CallFinished | None:
        return self.attempts[-1].end

    @property
    def seqs(self) -> list[int]:
        """Of the events that have its arguments, and the errors and result of its latest attempts."""
        return sorted({self.first.seq, *(attempt.end.seq for attempt in self.attempts[-20:] if attempt.end)})

    @property
    def cost(self) -> Spend:
        return sum((attempt.cost for attempt in self.attempts), _FREE)

    @property
    def paid_twice(self) -> Spend:
        """For attempts that went wrong, and were made again. A child goes on where it was."""
        return sum((each.cost for each in self.attempts[:-1] if each.went_wrong and not self.child), _FREE)

    @property
    def went_wrong(self) -> bool:
        return any(attempt.went_wrong for attempt in self.attempts)

    @property
    def is_replaced(self) -> bool:
        return bool(self.end and self.end.served and self.end.served.replaced)


@dataclass(slots=True)
class Step:
    phase: str
    first: int
    began: int
    ended: int
    calls: dict[str, Call] = field(default_factory=dict[str, Call])
    moments: list[Moment] = field(default_factory=list[Moment])
    end: Moment | None = None
    cost: Spend = _FREE
    inner_starts: dict[str, int] = field(default_factory=dict[str, int])  # the earliest in each call that is going
    left_out: int = 0  # calls and moments
    kind: str = "step"


@dataclass(slots=True)
class Iteration:
    number: int
    first: int
    last: int = 0
    items: list[Step | Moment] = field(default_factory=list[Step | Moment])
    left_out: int = 0  # of those
    held: int = 0  # calls
    cost: Spend = _FREE
    took: int = 0
    score: tuple[bool, float] | None = None  # its best, of the eligible ones if it has any, and whether that is one
    improved: bool = False
    closed: bool = False
    failures: int = 0  # calls that went wrong, and failures of the run
    kinds: set[str] = field(default_factory=set[str])  # of the events in it that stand out

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def title(self) -> str:
        """A closing phase is recorded under the next number, though no such iteration has begun."""
        before = takewhile(lambda item: isinstance(item, Step) or item.event.kind != "closing", self.items)
        is_closing = "closing" in self.kinds and not any(isinstance(item, Step) for item in before)
        return "Closing phase" if is_closing else f"Iteration {self.number:,}"

    def calls(self) -> Iterator[Call]:
        return (call for step in self.steps for call in step.calls.values())


class Gatherer:
    """Of a crowded iteration it keeps the first `most` of each thing, and as many again that stand out."""

    def __init__(self, view: LoopState, most: int, unsettled: Mapping[int, Spend]) -> None:
        """`view` is the run before the first event. `unsettled` is what unfinished children have spent, by event."""
        self.most, self._unsettled = most, unsettled
        self.current = Iteration(0, 0)
        self.cost = self.paid_twice = _FREE  # of the last event, and of all
        self._step: Step | None = None
        self._fields, self._active, self._charged = view.fields, view.active, view.spending.charged

    def add(self, event: models.Event, view: LoopState) -> Iteration | None:
        """`view` is the run just after the event. If that begins an iteration, this gives the one before."""
        done = None
        if event.iteration > self.current.number or not self.current.first:
            done, self.current = self.current, Iteration(event.iteration, event.seq)
        charged, whole = view.spending.charged, self.current
        self.cost = _FREE if charged is self._charged else charged - self._charged
        if event.seq in self._unsettled:
            self.cost += self._unsettled[event.seq]
        whole.last, whole.took = event.seq, whole.took + event.active - self._active
        if (
            self._step is None
            and isinstance(event, models.InStep)
            and event.kind not in ("paused", "queued", "closing")
        ):
            self._step = Step(event.phase, event.seq, self._active, event.active)
            whole.items.append(self._step)
        if step := self._step:
            step.ended = event.active
            if self.cost:
                step.cost, whole.cost = step.cost + self.cost, whole.cost + self.cost
        if step and isinstance(event, models.CallEvent):
            self._call(step, event, view)
        else:
            self._moment(Moment(event, self._fields, view.fields), view)
        self._fields, self._active, self._charged = view.fields, event.active, charged
        return done if done and done.first else None

    def _call(self, step: Step, event: models.CallEvent, view: LoopState) -> None:
        whole, end = self.current, event if isinstance(event, models.CallFinished) else None
        if (call := step.calls.get(event.key)) is None:
            call = step.calls[event.key] = Call(event, view.steps)
            whole.held += 1
        if event.arguments is not None:
            *earlier, (_, call.arguments) = view.arguments.recent[event.name]
            call.previous = earlier[-1][1] if earlier else None
        call.child = getattr(event, "child", None) or call.child
        had_gone_wrong, last = call.went_wrong, call.attempts[-1] if call.attempts else None
        if last is None or last.ended is not None:
            self.paid_twice += last.cost if last and last.went_wrong and not call.child else _FREE
            began = event.active - (end.took if end and not end.served else 0)  # a free call has no start on record
            call.attempts.append(last := Attempt(min(began, step.inner_starts.pop(event.key, began))))
            if outer := outer_key(event.within):
                step.inner_starts[outer] = min(last.began, step.inner_starts.get(outer, last.began))
        last.cost += self.cost
        if end:
            last.ended, last.end = event.active, end
            step.inner_starts.pop(event.key, None)
            whole.failures += call.went_wrong and not had_gone_wrong
            whole.kinds |= {"replaced"} if call.is_replaced else set()
            is_new = bool(view.rerun_at and not end.served)  # among those that a fork was served
            room = self.most * (3 if call.went_wrong or call.is_replaced else 2 if is_new else 1)
            if end.outcome in ("ok", "failed") and whole.held - len(view.spending.reserves) > room:
                del step.calls[event.key]
                step.left_out, whole.held = step.left_out + 1, whole.held - 1

    def _moment(self, moment: Moment, view: LoopState) -> None:
        event, step, whole = moment.event, self._step, self.current
        ends_step = isinstance(event, models.Step | models.Closing | models.Finished)
        if step and (ends_step or isinstance(event, models.Resumed)):
            self._settle(step, event)
        if event.kind not in _ROUTINE:
            whole.kinds.add(event.kind)
        whole.failures += isinstance(event, models.Failed)
        if step and isinstance(event, models.Step):
            step.end, whole.closed = moment, event.closes
            self._measure(event, view)
        elif step and not ends_step:
            step.moments.append(moment)
            if len(step.moments) > self.most:
                del step.moments[self.most // 2]
                step.left_out += 1
        else:
            whole.items.append(moment)
        if ends_step:
            self._step = None
        if self._step is None and len(whole.items) > self.most:
            self._drop_one(view)

    def _settle(self, step: Step, event: models.Event) -> None:
        """An attempt that has not reported back by now never will."""
        for call in step.calls.values():
            if call.attempts[-1].ended is None and not call.child:
                self.current.failures += not call.went_wrong
                call.attempts[-1].ended = event.active

    def _measure(self, event: models.Step, view: LoopState) -> None:
        whole, best, sign = self.current, view.stall.best, -1 if view.definition.minimize else 1
        whole.improved |= best is not None and best.seq == event.seq
        for seen in event.observations or ():
            if seen.score is not None:
                scores = filter(None, (whole.score, (seen.eligible, seen.score)))
                whole.score = max(scores, key=lambda score: (score[0], sign * score[1]))

    def _drop_one(self, view: LoopState) -> None:
        """From the middle, and if there is a choice neither the best step nor one in which something went wrong."""
        items, best = self.current.items, view.stall.best

        def stands_out(item: Step | Moment) -> bool:
            if isinstance(item, Moment):
                return item.event.kind not in _ROUTINE
            is_best = bool(best and item.end and item.end.event.seq == best.seq)
            return is_best or bool(item.moments) or any(call.went_wrong for call in item.calls.values())

        middle = self.most // 2
        gone = items.pop(next((at for at in range(middle, len(items) - 1) if not stands_out(items[at])), middle))
        self.current.left_out += 1
        self.current.held -= len(gone.calls) if isinstance(gone, Step) else 0
