"""Events as a reader is given them: with whole arguments, and whole texts, where the log holds only what changed."""

from typing import Any

from ...events.models import CallEvent, Event, Revised, Step
from ...events.values.tree import Tree
from ...projections import LoopState
from ...projections.loop_state import fold
from .reader import Reader


class WholeValues:
    """It is given a run's events in order, from anywhere, and folds them only once one of them needs that."""

    def __init__(self, reader: Reader, run_id: str) -> None:
        self._reader, self._id = reader, run_id
        self._view: LoopState | None = None

    def of(self, event: Event) -> Event:
        if self._view is None:
            if not _is_partial(event):
                return event
            self._view = self._reader.load(self._id, event.seq - 1)
        fold(self._view, event)
        return made_whole(event, self._view)


def made_whole(event: Event, view: LoopState) -> Event:
    """`view` is the run just after the event."""
    if not _is_partial(event):
        return event
    if isinstance(event, Step | Revised):
        changes = {name: _whole_texts(delta, view.state[name]) for name, delta in (event.changes or {}).items()}
        return event.model_copy(update={"changes": changes})
    assert isinstance(event, CallEvent)
    return event.model_copy(update={"arguments": view.arguments.latest(event.name), "base": None})


def _is_partial(event: Event) -> bool:
    if type(event) is Step or type(event) is Revised:
        deltas = (event.changes or {}).values()
        return dict in map(type, deltas) and any(map(_edits_text, deltas))
    return isinstance(event, CallEvent) and event.base is not None


def _edits_text(delta: Tree) -> bool:
    match delta:
        case {"$keys": dict()}:
            return any(map(_edits_text, delta["$keys"].values()))
        case {"$parts": [_, {"new": str()}]}:
            return True
        case {"$parts": list()}:
            return any(_edits_text(part.get("edit")) for part in delta["$parts"] if part.__class__ is dict)
        case _:
            return False


def _whole_texts(delta: Tree, new: Any) -> Tree:
    """A delta that gives the same value `new`. A list that grows still has only its new items in it."""
    if not _edits_text(delta):
        return delta
    if new.__class__ is str:
        return new
    if "$keys" in delta:
        return delta | {"$keys": {key: _whole_texts(edit, new[key]) for key, edit in delta["$keys"].items()}}
    parts: list[Tree] = []
    place = 0
    for part in delta["$parts"]:
        is_edit = part.__class__ is dict and "edit" in part
        parts.append(part | {"edit": _whole_texts(part["edit"], new[place])} if is_edit else part)
        place += 1 if is_edit else len(part["new"]) if part.__class__ is dict else part[1] - part[0]
    return {"$parts": parts}
