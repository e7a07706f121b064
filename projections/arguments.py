"""The arguments of recent calls, against which the next call's are stored, so that a growing chat is stored once."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from ..events.errors import Damaged, ValueRefused
from ..events.models import CallEvent, Event
from ..events.values.delta import continued, diff, patch, size
from ..events.values.tree import Tree, identical

_CALLS = 4  # kept for each function
_FUNCTIONS = 16
_SMALL = 160  # bytes

_Recent = list[tuple[int, Tree]]  # by seq, oldest first


def _by_place(arguments: Tree) -> dict[int | str, Tree]:
    args: list[Tree] = arguments["args"]
    return dict(enumerate(args), **arguments.get("kwargs", {}))


def _length(tree: Tree) -> int:
    return len(tree) if tree.__class__ is list else 0


def _length_and_seq(call: tuple[int, Tree]) -> tuple[int, int]:
    """Of the calls that a chat goes on from, the one with the most items has the most in common with it."""
    seq, arguments = call
    return sum(map(_length, (*arguments["args"], *arguments.get("kwargs", {}).values()))), seq


def _continuing(earlier: Tree, arguments: Tree) -> Tree | None:
    """The delta, if a list goes on from the one in its place, as a chat does, and little else has changed."""
    old, new = _by_place(earlier), _by_place(arguments)
    if list(old) != list(new) or not identical(earlier.get("bound"), arguments.get("bound")):
        return None
    lists = (key for key, value in new.items() if 0 < _length(value) <= 2 * _length(old[key]))
    if not (edits := {key: delta for key in lists if (delta := continued(old[key], new[key], 2))}):
        return None
    others = {key: new[key] for key in new.keys() - edits if not identical(old[key], new[key])}
    if others and size(list(others.values())) >= _SMALL:
        return None
    edits |= others
    places = range(len(arguments["args"]))
    changed: dict[str, Tree] = {}
    if any(place in edits for place in places):
        changed["args"] = {"$parts": [{"at": at, "edit": edits[at]} if at in edits else [at, at + 1] for at in places]}
    if named := {name: edits[name] for name in arguments.get("kwargs", ()) if name in edits}:
        changed["kwargs"] = {"$keys": named}
    return {"$keys": changed}


def _smallest(recent: _Recent, arguments: Tree) -> tuple[int | None, Tree]:
    for seq, earlier in sorted(recent, key=_length_and_seq, reverse=True):
        if delta := _continuing(earlier, arguments):
            return seq, delta
    base, stored, least = None, arguments, size(arguments)
    whole = least
    for seq, earlier in reversed(recent):
        if least < max(_SMALL, whole // 64):
            break
        delta = diff(earlier, arguments)
        if size(delta) < least:
            base, stored, least = seq, delta, size(delta)
    return base, stored


def _packed(recent: _Recent) -> list[Any]:
    return [(seq, *_smallest(recent[:place], arguments)) for place, (seq, arguments) in enumerate(recent)]


def _unpacked(packed: list[Any]) -> _Recent:
    recent: dict[int | None, Tree] = {}
    for seq, base, stored in packed:
        recent[seq] = patch(recent.get(base), stored)
    return [(seq or 0, arguments) for seq, arguments in recent.items()]


@dataclass(slots=True)
class Arguments:
    recent: dict[str, Annotated[_Recent, PlainSerializer(_packed), BeforeValidator(_unpacked)]] = field(
        default_factory=dict[str, _Recent]
    )

    def pack(self, name: str, arguments: Tree) -> tuple[int | None, Tree]:
        """The `base` and `arguments` for a new call's first event."""
        return _smallest(self.recent.get(name, []), arguments)

    def latest(self, name: str) -> Tree:
        """The whole arguments of the function's last call, as `{"args": [...], "kwargs": {...}}`."""
        return self.recent[name][-1][1]

    def whole(self, event: CallEvent) -> Tree:
        """Apply a stored event that has arguments, and give them."""
        try:
            self.apply(event)
        except (ValueRefused, LookupError):
            raise Damaged(event.run_id, event.seq, "its arguments do not fit the events before it") from None
        return self.latest(event.name)

    def apply(self, event: Event) -> None:
        if isinstance(event, CallEvent) and event.arguments is not None:
            recent = self.recent.pop(event.name, [])
            whole = event.arguments if event.base is None else patch(dict(recent)[event.base], event.arguments)
            self.recent[event.name] = [*recent[1 - _CALLS :], (event.seq, whole)]
            if len(self.recent) > _FUNCTIONS:
                del self.recent[next(iter(self.recent))]
