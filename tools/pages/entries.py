"""One line of the timeline: a step or a turn in the run's life, with its change of state and its calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ...engine.records import Tree, Unfinished, models, rule_text
from ...projections import LoopState, Spend
from ..conversation import Turn, new_turns, reply_turn
from ..wording import about_wait, clip, count, measured, origin, particulars, preview, prose, shortened
from .changes import Change, changes

_CALLS = 20  # shown for a step, and as many again that went wrong
_NOTES = 8
_TEXT = 1200
_SEARCHED = 100_000  # characters of a call's arguments, for what is new in them


@dataclass(slots=True)
class _Attempts:
    name: str
    place: tuple[int, str]
    arguments: Tree = None
    neighbour: Tree = None  # those of the function's call before or after, or else its own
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
        stands_out = error is not None or bool(finished and finished.served and finished.served.replaced)
        self.made += first
        self.cost += cost
        self.troubled = self.troubled or stands_out
        among_served = first and view.rerun_at and not (finished and finished.served)
        if event.key not in self.kept and len(self.kept) < _CALLS * (2 if stands_out or among_served else 1):
            recent = [arguments for _, arguments in view.arguments.recent[event.name][-2:]] if first else [None]
            self.kept[event.key] = _Attempts(event.name, (view.steps, event.key), recent[-1], recent[0])
            for other in self.kept.values():
                if other.name == event.name and other.neighbour is other.arguments and first:
                    other.neighbour = recent[-1]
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
    served: bool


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
    if new := _left_out(attempts, turns if sent else details, room):
        details.append(("Also sent", new))
    details += [("Error", shortened(failure(error), room // 2)) for error in attempts.errors]
    if last and last.outcome == "ok" and not reply:
        details.append(("Result", prose(last.result, room)))
    outcome = {"retry": "failed", "cut": "cut off"}.get(last.outcome, last.outcome) if last else "no result"
    outcome = "retried" if outcome == "ok" and attempts.errors else outcome
    if served := last and last.served:
        outcome = "replaced" if served.replaced else outcome
        details.append(("Origin", shortened(origin(served), 300)))
    about = shortened(attempts.name), outcome, attempts.cost, last.took if last else 0
    return Call(*about, details, attempts.place, turns, bool(served and not served.replaced))


def _left_out(attempts: _Attempts, shown: Sequence[tuple[str, str]], room: int) -> str:
    """Prompts from one template differ in a few words, which may lie past the part that is shown.

    For a call that has nothing to differ from, it is the end of the arguments.
    """
    seen = "\n".join(text for _, text in shown)
    if "…" not in seen:
        return ""
    words = _words(attempts.arguments)
    if attempts.neighbour is attempts.arguments:
        return "…" + " ".join(words)[len(seen) // 2 :][-4 * room :]
    known = {*_words(attempts.neighbour), *seen.split()}
    near = {place for at, word in enumerate(words) if word not in known for place in range(at - 3, at + 4)}
    kept = (("…" if at - 1 not in near else "") + word for at, word in enumerate(words) if at in near)
    return shortened(" ".join(islice(kept, room)), room // 2)


def _words(arguments: Tree) -> list[str]:
    parts = (preview(part, _SEARCHED)[1:-1] for part in arguments.values()) if arguments else ()
    return " ".join(parts).replace("\\n", " ").split()
