"""How a step changed the state, as a short list of places and what each held before and after."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher, unified_diff
from typing import Any, NamedTuple, cast

import orjson

from ...engine.records import Tree, identical, tag_of
from ..wording import count, preview, shortened

_ROOM = 12_000  # characters for a step
_PLACES = 12  # shown in one field
_LINES = 40  # shown of a text's difference
_WIDTH = 300
_MATCHED = 500  # the most lines or items that are matched up, which takes quadratic time


class Change(NamedTuple):
    """Each line has a sign: `-` went, `+` came, a space stayed, and `…` says what is not shown."""

    path: str
    lines: list[tuple[str, str]]

    @property
    def inline(self) -> bool:
        signs = "".join(sign for sign, _ in self.lines)
        return signs in ("-", "+", "-+") and sum(len(text) for _, text in self.lines) < 60

    def split(self, text: str) -> tuple[str, str, str]:
        """Where one line became another much like it, a line's start, the part that differs, and its end."""
        if not self.inline and [sign for sign, _ in self.lines] == ["-", "+"]:
            (_, old), (_, new) = self.lines
            start = _shared(old, new)
            end = _shared(old[start:][::-1], new[start:][::-1])
            if 4 * (start + end) > max(len(old), len(new)):
                return text[:start], text[start : len(text) - end], text[len(text) - end :]
        return text, "", ""


def changes(before: dict[str, Tree], after: dict[str, Tree]) -> list[Change]:
    found: list[Change] = []
    names = [name for name in {**before, **after} if before.get(name, ...) is not after.get(name, ...)]
    room = _ROOM
    for done, name in enumerate(names):
        if room <= 0:
            return [*found, Change("", [("…", f"{count(len(names) - done, 'more field')} changed")])]
        for place, change in enumerate(_compare(shortened(name), before.get(name, ...), after.get(name, ...))):
            if place == _PLACES or room <= 0:
                found.append(Change(shortened(name), [("…", "more changes are left out")]))
                break
            found.append(change)
            room -= 200 + sum(len(text) for _, text in change.lines)
    return found


def _compare(path: str, old: Any, new: Any) -> Iterator[Change]:
    """`...` stands for a value that is not there."""
    kind = cast(object, type(old)) if type(old) is type(new) else None
    if old is not ... and new is not ... and identical(old, new):
        return
    if kind is dict and not tag_of(old) and not tag_of(new):
        for key in {**old, **new}:
            name = key.removeprefix("$")
            inner = shortened(f"{path}.{name}" if name.isidentifier() else f"{path}[{name!r}]", 120)
            yield from _compare(inner, old.get(key, ...), new.get(key, ...))
    elif kind is list and old and new:
        yield from _items(path, old, new)
    elif kind is str and ("\n" in old or "\n" in new or max(len(old), len(new)) > _WIDTH):
        yield Change(path, _text(old, new))
    else:
        yield Change(
            path, [(sign, preview(side, _WIDTH)) for sign, side in (("-", old), ("+", new)) if side is not ...]
        )


def _shared(old: Sequence[object], new: Sequence[object]) -> int:
    """The length of the start that both have."""
    differing = (place for place, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _items(path: str, old: list[Tree], new: list[Tree]) -> Iterator[Change]:
    if identical(old, new[: len(old)]):
        edits = [(len(old), len(old), len(old), len(new))]
    else:
        ours, theirs = ([orjson.dumps(item) for item in items] for items in (old, new))
        same = _shared(ours, theirs)
        if max(len(old), len(new)) - same > _MATCHED:
            edits = [(same, len(old), same, len(new))]
        else:
            steps = SequenceMatcher(None, ours[same:], theirs[same:]).get_opcodes()
            edits = [tuple(same + place for place in places) for step, *places in steps if step != "equal"]
    for start, stop, new_start, new_stop in edits:
        if stop - start == new_stop - new_start == 1:
            yield from _compare(f"{path}[{new_start}]", old[start], new[new_start])
        else:
            first, last = (new_start, new_stop) if new_stop > new_start else (start, stop)
            lines = _listed("-", old[start:stop]) + _listed("+", new[new_start:new_stop])
            yield Change(f"{path}[{first}]" if last - first == 1 else f"{path}[{first}:{last}]", lines)


def _listed(sign: str, items: list[Tree]) -> list[tuple[str, str]]:
    if items and not any(isinstance(item, dict | list | str) for item in items):
        return [(sign, preview(items, _WIDTH))] if len(items) > 1 else [(sign, preview(items[0], _WIDTH))]
    lines = [(sign, preview(item, _WIDTH)) for item in items[:4]]
    return [*lines, ("…", count(len(items) - 4, "more item"))] if len(items) > 4 else lines


def _text(old: str, new: str) -> list[tuple[str, str]]:
    ours, theirs = old.splitlines(), new.splitlines()
    if len(ours) <= 1 and len(theirs) <= 1:
        start = max(0, _shared(old, new) - 40)
        return [
            (sign, "…" * bool(start) + shortened(text[start:], 4 * _WIDTH)) for sign, text in (("-", old), ("+", new))
        ]
    start = max(0, _shared(ours, theirs) - 1)
    window = slice(start, start + _MATCHED)
    found = list(unified_diff(ours[window], theirs[window], n=1, lineterm=""))[3:]
    lines = [("…", "") if line[0] == "@" else (line[0], shortened(line[1:], _WIDTH)) for line in found[:_LINES]]
    if len(found) > _LINES or ours[window.stop :] != theirs[window.stop :]:
        lines.append(("…", "more lines changed"))
    return lines or [("…", "only line endings changed")]
