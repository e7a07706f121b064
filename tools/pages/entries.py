"""One line of the timeline: a step or a turn in the run's life, with its change of state and its calls."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...engine.records import Tree, Unfinished, models, rule_text
from ...projections import LoopState, Spend
from ..conversation import Turn, new_turns, reply_turn
from ..wording import about_wait, clip, count, measured, particulars, preview, prose, shortened
from .changes import Change, changes

_CALLS = 20  # shown for a step, and as many again that went wrong
_NOTES = 8
_TEXT = 1200


@dataclass(slots=True)
class _Attempts:
    name: str
    place: tuple[int, str]
    arguments: Tree = None
    cost: Spend = field(default_factory=Spend)
    last: models.CallFinished | None = None
    errors: list[models.Failure] = field(default_factory=list[models.Failure])


@dataclass(slots=True)
class Calls:
    """The calls made since the last entry."""

    kept: dict[str, _Attempts] = field(default_factory=dict[str, _Attempts])
    made: int = 0
    troubled: bool = False
    cost: Spend = field(default_factory=Spend)

    def add(self, event: models.CallEvent, view: LoopState, cost: Spend) -> None:
        finished = event if isinstance(event, models.CallFinished) else None
        error = finished.error if finished else None
        first = event.arguments is not None
        self.made += first
        self.cost += cost
        self.troubled = self.troubled or error is not None
        if event.key not in self.kept and len(self.kept) < _CALLS * (2 if error else 1):
            self.kept[event.key] = _Attempts(
                event.name, (view.steps, event.key), view.arguments.latest(event.name) if first else None
            )
        if attempts := self.kept.get(event.key):
            attempts.cost += cost
            attempts.last = finished
            if error and len(attempts.errors) < 3:
                attempts.errors.append(error)


class EntrySource(NamedTuple):
    """All that an entry is made from. It is cheap to make, where an entry is not."""

    event: models.Event
    first: int  # the seq of its first call, or its own
    took: int
    before: dict[str, Tree]
    after: dict[str, Tree]
    calls: Calls
    improved: bool


class Call(NamedTuple):
    name: str
    outcome: str
    cost: Spend
    took: int
    details: list[tuple[str, str]]
    place: tuple[int, str]  # its step and its key
    turns: list[Turn]


class Entry(NamedTuple):
    kind: str
    first: int
    seq: int
    at: int
    iteration: int
    title: str
    summary: str
    took: int
    cost: Spend
    scores: list[tuple[bool, float]]  # each with whether it is eligible
    improved: bool
    closes: bool
    notes: list[tuple[str, str]]
    changes: list[Change]
    calls: list[Call]
    calls_made: int


def entry(source: EntrySource) -> Entry:
    event, calls = source.event, source.calls
    step = event if isinstance(event, models.Step) else None
    changed = changes(source.before, source.after)
    summary, notes = _summary_and_notes(event)
    return Entry(
        kind=event.kind,
        first=source.first,
        seq=event.seq,
        at=event.at,
        iteration=event.iteration,
        title=shortened(event.phase) if step or isinstance(event, models.CallEvent) else event.kind.capitalize(),
        summary=shortened(summary, 200),
        took=source.took,
        cost=calls.cost,
        scores=[(seen.eligible, seen.score) for seen in (step and step.observations) or () if seen.score is not None],
        improved=source.improved,
        closes=bool(step and step.closes),
        notes=notes,
        changes=changed,
        calls=[_call(attempts, min(_TEXT, 10 * _TEXT // len(calls.kept))) for attempts in calls.kept.values()],
        calls_made=max(calls.made, len(calls.kept)),
    )


def _summary_and_notes(event: models.Event) -> tuple[str, list[tuple[str, str]]]:
    """An event in a few words, and its labelled particulars."""
    match event:
        case models.Step():
            notes = _some("Measured", [measured(seen) for seen in event.observations or ()])
            notes += _some("Remembered", [clip(memory.text, 300) for memory in event.memories or ()])
            if event.finish:
                notes.append(("Ended the run", shortened(event.finish)))
            return ", ".join(event.changes or ()) or "no change of state", notes
        case models.Started():
            return f"with seed {event.seed}", _limits(event)
        case models.Forked():
            return f"from {event.parent.run_id} at event {event.parent.seq:,}", _limits(event)
        case models.Revised():
            return "the loop changed" if event.definition else "limits or fields changed", _limits(event)
        case models.Asked():
            return event.text, [("Question", clip(event.text, _TEXT))]
        case models.Answered():
            notes = [
                ("Answer", prose(event.value, _TEXT)),
                ("By", shortened(event.by)),
                ("Why", clip(event.why, _TEXT)),
            ]
            return preview(event.value, 200), [note for note in notes if note[1]]
        case models.Received():
            return about_wait(event) or "", [("Message", prose(event.value, _TEXT))]
        case models.Failed():
            return f"in {event.phase}: {failure(event.error)}", [("Error", traceback(event.error))]
        case models.Finished():
            return event.explanation, []
        case models.CallEvent():
            return "the step has not completed", []
        case _:
            return about_wait(event) or ": ".join(filter(None, [f"at {event.phase}", particulars(event)])), []


def _some(label: str, texts: list[str]) -> list[tuple[str, str]]:
    shown = texts if len(texts) <= _NOTES else [*texts[: _NOTES - 1], f"… and {len(texts) - _NOTES + 1:,} more"]
    return [(label, "\n".join(shown))] if shown else []


def _limits(event: models.Started | models.Forked | models.Revised) -> list[tuple[str, str]]:
    own = event.definition.stop if not isinstance(event, models.Forked) and event.definition else []
    return _some("The loop's limits", [*map(rule_text, own)]) + _some(
        "This run's limits", [*map(rule_text, event.overrides)]
    )


def add_unfinished_output(entries: list[Entry], outputs: list[Unfinished]) -> None:
    """Beside each call, the end of what its last attempts had emitted when they stopped."""
    calls = {call.place: call for made in entries for call in made.calls}
    for output in outputs[-10 * _CALLS :]:
        if call := calls.get((output.step, output.call)):
            text = output.text if len(output.text) <= _TEXT else f"…{output.text[-_TEXT:]}"
            call.details.append((f"Attempt {output.attempt} got as far as", text))


def failure(error: models.Failure) -> str:
    return clip(f"{error.type}: {error.message}", _TEXT)


def traceback(error: models.Failure) -> str:
    """Its end, where the cause is."""
    text = error.traceback.rstrip() or failure(error)
    return text if len(text) <= 4000 else f"({count(len(text) - 4000, 'earlier character')}) …{text[-4000:]}"


def _call(attempts: _Attempts, room: int) -> Call:
    last = attempts.last
    given: dict[str, Tree] = attempts.arguments or {}
    arguments = [prose(value, room // 2) for value in given.get("args", [])[:_NOTES]]
    arguments += [f"{name}={preview(value, room // 2)}" for name, value in given.get("kwargs", {}).items()]
    sent = new_turns(attempts.name, given, room)
    reply = last and reply_turn(attempts.name, last.result, room)
    turns = [Turn(shortened(who), clip(text, room)) for who, text in [*sent[-_NOTES:], *filter(None, [reply])]]
    details = [("Arguments", shortened("\n".join(arguments), room))] if arguments and not sent else []
    details += [("Error", shortened(failure(error), room // 2)) for error in attempts.errors]
    if last and last.outcome == "ok" and not reply:
        details.append(("Result", prose(last.result, room)))
    outcome = {"retry": "failed", "cut": "cut off"}.get(last.outcome, last.outcome) if last else "no result"
    outcome = "retried" if outcome == "ok" and attempts.errors else outcome
    return Call(
        shortened(attempts.name), outcome, attempts.cost, last.took if last else 0, details, attempts.place, turns
    )
