"""What is said of each call and each moment of an iteration, with so much room for every value."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, TypeVar

from ...engine.records import Unfinished, models, outer_key, rule_text, trees_of
from ..changes import Change, changes
from ..conversation import Request, Turn, request_of, turn_of
from ..outline import WHOLE, Cutter
from ..wording import (
    about_wait,
    arguments_text,
    duration,
    error_text,
    event_values,
    origin,
    particulars,
    preview,
    shortened,
)
from .iterations import Attempt, Call, Moment, Step

_VALUES = 8  # with the next two, how many are shown on a tight page
_TURNS = 12
_ATTEMPTS = 12
_TITLES = {"slept": "Sleeps", "listened": "Listens", "expired": "Wakes", "waiting": "Halts", "sleeping": "Halts"}

T = TypeVar("T")
Fact = tuple[str, str]
Unended = Literal["running", "unfinished", "ends in a later part"]  # what is said of a call or a step with no end


class CallEntry(NamedTuple):
    hint: str  # the start of its arguments, to tell it from the next
    outcome: str
    took: int
    repeated: int  # how many messages an earlier request had, which are not among `turns`
    earlier: list[Turn]  # those, where they are shown
    turns: list[Turn]
    facts: list[Fact]
    is_cut: bool


class MomentEntry(NamedTuple):
    title: str
    summary: str
    facts: list[Fact]
    changes: list[Change]
    is_cut: bool


class Bar(NamedTuple):
    """An attempt on its step's time axis, in per cent."""

    left: float
    width: float
    went_wrong: bool


class Entries:
    def __init__(self, outputs: Sequence[Unfinished], unended: Unended, room: int = WHOLE) -> None:
        self.room, self.unended = room, unended
        self._outputs: dict[tuple[int, str], list[Unfinished]] = {}
        for output in outputs:
            self._outputs.setdefault((output.step, output.call), []).append(output)

    def call(self, call: Call) -> CallEntry:
        cutter, end = Cutter(self.room), call.end
        request, previous = (request_of(call.first.name, each) for each in (call.arguments, call.previous))
        repeated = 0 if self.room == WHOLE else _repeated(request, previous)
        repeated += len(request.messages[repeated:]) - len(_last(request.messages[repeated:], _TURNS, cutter))
        cutter.has_cut |= call.arguments is None
        earlier = request.messages[:repeated] if call.went_wrong and cutter.fits(repeated, _TURNS) else []
        cutter.has_cut |= len(earlier) < repeated
        turns = [*map(turn_of, request.messages[repeated:])]
        others = [] if call.child and request.others == [("", None)] else request.labelled()
        if repeated and not call.went_wrong:  # a chat's settings and tools are shown where they change
            others = [other for other in others if other not in previous.labelled()]
        hint = "" if request.messages or call.child else shortened(arguments_text(call.arguments, 50), 100)
        facts = [(label, cutter.value(value)) for label, value in _first(others, cutter)]
        for attempt in _last(call.attempts, _ATTEMPTS, cutter):
            label = f"attempt {call.attempts.index(attempt) + 1}" if call.attempts[1:] else "error"
            if attempt.end and attempt.end.error:
                facts.append((label, cutter.text(error_text(attempt.end.error))))
            elif attempt.went_wrong:
                facts.append((label, "It was cut off, and is charged what was reserved for it."))
        outcome = self._outcome(call)
        outputs = _last(self._outputs.get((call.step, call.first.key), []), _ATTEMPTS, cutter)
        for output in outputs:
            is_going = outcome == "running" and output is outputs[-1] and output.attempt >= len(call.attempts)
            label = "streaming" if is_going else f"attempt {output.attempt} got as far as"
            facts.append((label, cutter.text(output.text)))
        if end and (end.outcome == "ok" or end.returned) and not call.child:
            if reply := request.reply(end.result):
                turns.append(reply)
            else:
                facts.append(("result", cutter.value(end.result)))
        if end and end.served:
            facts.append(("origin", origin(end.served)))
        took = sum(attempt.end.took for attempt in call.attempts if attempt.end)
        shown = (
            [Turn(shortened(who), cutter.text(text)) for who, text in part] for part in (map(turn_of, earlier), turns)
        )
        return CallEntry(hint, outcome, took, repeated, next(shown), next(shown), facts, cutter.has_cut)

    def _outcome(self, call: Call) -> str:
        if not (end := call.end):
            return "cut off" if call.attempts[-1].is_lost else self.unended
        if call.is_replaced or (end.outcome == "ok" and call.went_wrong):
            return "replaced" if call.is_replaced else "retried"
        return {"retry": "failed", "cut": "cut off"}.get(end.outcome, end.outcome)

    def moment(self, moment: Moment) -> MomentEntry:
        event, cutter = moment.event, Cutter(self.room)
        facts = [*_first([*event_values(event, cutter.value)], cutter), *_limits(event, cutter)]
        changed = changes(trees_of(moment.before), trees_of(moment.after), cutter)
        title = _TITLES.get(event.kind, event.kind.capitalize())
        return MomentEntry(title, shortened(_summary(event), 200), facts, changed, cutter.has_cut)

    @staticmethod
    def in_order(step: Step) -> Iterator[tuple[int, Call | Moment]]:
        """By when they began, each with its depth: a call inside a call comes beneath the outer."""
        inside: dict[str, list[Call | Moment]] = {"": [*step.moments]}
        for call in step.calls.values():
            outer = outer_key(call.first.within)
            inside.setdefault(outer if outer in step.calls else "", []).append(call)

        def beneath(key: str, depth: int) -> Iterator[tuple[int, Call | Moment]]:
            for item in sorted(inside.pop(key, ()), key=_start):
                yield depth, item
                yield from beneath(item.first.key, depth + 1) if isinstance(item, Call) else ()

        return beneath("", 0)

    @staticmethod
    def bars(step: Step, call: Call) -> list[Bar]:
        def bar(attempt: Attempt) -> Bar:
            ends = attempt.began, step.ended if attempt.ended is None else attempt.ended
            left, right = (100 * max(0, time - step.began) / max(1, step.ended - step.began) for time in ends)
            return Bar(round(min(left, 99), 1), round(right - left, 1), attempt.went_wrong)

        return [*map(bar, call.attempts[-_ATTEMPTS:])]


def _start(item: Call | Moment) -> tuple[int, int]:
    return (item.attempts[0].began, item.first.seq) if isinstance(item, Call) else (item.event.active, item.event.seq)


def _repeated(request: Request, previous: Request) -> int:
    """The messages of the request before, and the reply to it."""
    pairs = zip(previous.messages, request.messages, strict=False)
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return min(same + (same == len(previous.messages) > 0), request.answered)


def _first(items: list[T], cutter: Cutter) -> list[T]:
    return items if cutter.fits(len(items), _VALUES) else items[: cutter.most(_VALUES)]


def _last(items: list[T], most: int, cutter: Cutter) -> list[T]:
    return items if cutter.fits(len(items), most) else items[-cutter.most(most) :]


def _summary(event: models.Event) -> str:
    match event:
        case models.Step():
            return f"changes {', '.join(event.changes)}" if event.changes else "no change of state"
        case models.Started():
            return f"with seed {event.seed}"
        case models.Forked():
            return f"from {event.parent.run_id} at event {event.parent.seq:,}"
        case models.Revised():
            return "the loop changed" if event.definition else "limits or fields changed"
        case models.Asked():
            return event.text
        case models.Answered():
            return preview(event.value, 200)
        case models.Slept():
            return f"for {duration(max(0, event.expires - event.at))}, {about_wait(event)}"
        case models.Failed():
            return f"{event.error.type}: {event.error.message}"
        case models.Finished():
            return event.explanation
        case _:
            return about_wait(event) or ": ".join(filter(None, [f"at {event.phase}", particulars(event)]))


def _limits(event: models.Event, cutter: Cutter) -> Iterator[Fact]:
    if isinstance(event, models.Finished):
        yield event.reason, cutter.text(event.explanation)
    if isinstance(event, models.Started | models.Revised) and event.definition and event.definition.stop:
        yield "the loop's limits", cutter.text("\n".join(map(rule_text, event.definition.stop)))
    if isinstance(event, models.Started | models.Revised | models.Forked) and event.overrides:
        yield "this run's limits", cutter.text("\n".join(map(rule_text, event.overrides)))
