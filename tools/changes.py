"""How one state differs from another, as a list of places and what each held before and after."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any, NamedTuple, cast

import orjson

from ..engine.records import Tree, identical, tag_of
from .outline import Cutter
from .wording import brief, count

_TEXT = 12_000  # characters. With the next three, what is shown on a tight page
_PLACES = 12  # places in one field
_LINES = 40  # of a text's difference
_ITEMS = 4  # that a list gains or loses in one place
_SHORT = 80  # characters
_MATCHED = 2000  # the most lines, words or items that are matched up, which takes quadratic time

_Edit = tuple[int, int, int, int]  # a stretch of the old sequence, and the one of the new that took its place


class Line(NamedTuple):
    """The sign is `-` for what went, `+` for what came, a space for what stayed, and `…` for what is not shown."""

    sign: str
    parts: Sequence[str]  # every second one differs from the line's counterpart

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Change(NamedTuple):
    path: str
    lines: list[Line]

    @property
    def inline(self) -> bool:
        signs, text = "".join(line.sign for line in self.lines), "".join(line.text for line in self.lines)
        return signs in ("-", "+", "-+") and len(text) < 60 and "\n" not in text


def changes(before: dict[str, Tree], after: dict[str, Tree], cutter: Cutter) -> list[Change]:
    found: list[Change] = []
    names = [name for name in {**before, **after} if before.get(name, ...) is not after.get(name, ...)]
    size = 0
    for done, name in enumerate(names):
        if not cutter.fits(size, _TEXT):
            return [*found, Change("", [Line("…", [f"{count(len(names) - done, 'more field')} changed"])])]
        for place, change in enumerate(_compare(name, before.get(name, ...), after.get(name, ...), cutter), 1):
            if not (cutter.fits(place, _PLACES) and cutter.fits(size, _TEXT)):
                found.append(Change(cutter.text(name), [Line("…", ["more changes are left out"])]))
                break
            found.append(change._replace(path=cutter.text(change.path)))
            size += 200 + sum(len(line.text) for line in change.lines)
    return found


def _compare(path: str, old: Any, new: Any, cutter: Cutter) -> Iterator[Change]:
    """`...` stands for a value that is not there."""
    kind = cast(object, type(old)) if type(old) is type(new) else None
    if old is not ... and new is not ... and identical(old, new):
        return
    if kind is dict and not tag_of(old) and not tag_of(new):
        for key in {**old, **new}:
            name = key.removeprefix("$")
            inner = f"{path}.{name}" if name.isidentifier() else f"{path}[{name!r}]"
            yield from _compare(inner, old.get(key, ...), new.get(key, ...), cutter)
    elif kind is list:
        yield from _items(path, old, new, cutter)
    elif kind is str and not (_is_short(old) and _is_short(new)):
        yield Change(path, _text(old, new, cutter))
    else:
        yield Change(path, [_line(sign, side, cutter) for sign, side in (("-", old), ("+", new)) if side is not ...])


def _is_short(tree: Tree) -> bool:
    return isinstance(tree, str) and len(tree) <= _SHORT and "\n" not in tree


def _line(sign: str, tree: Tree, cutter: Cutter) -> Line:
    return Line(sign, [brief(tree, None) if _is_short(tree) else cutter.value(tree)])


def _shared(old: Sequence[object], new: Sequence[object]) -> int:
    """The length of the start that both have."""
    differing = (place for place, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _edits(old: Sequence[Any], new: Sequence[Any]) -> list[_Edit]:
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    ours, theirs = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(ours), len(theirs)) > _MATCHED:
        return [(start, len(old) - end, start, len(new) - end)]
    steps = SequenceMatcher(None, ours, theirs).get_opcodes()
    return [(start + a, start + b, start + c, start + d) for step, a, b, c, d in steps if step != "equal"]


def _items(path: str, old: list[Tree], new: list[Tree], cutter: Cutter) -> Iterator[Change]:
    if identical(old, new[: len(old)]):
        edits = [(len(old), len(old), len(old), len(new))]
    else:
        edits = _edits([*map(orjson.dumps, old)], [*map(orjson.dumps, new)])
    for start, stop, new_start, new_stop in edits:
        if stop - start == new_stop - new_start == 1:
            yield from _compare(f"{path}[{new_start}]", old[start], new[new_start], cutter)
        else:
            first, last = (new_start, new_stop) if new_stop > new_start else (start, stop)
            lines = [*_listed("-", old[start:stop], cutter), *_listed("+", new[new_start:new_stop], cutter)]
            yield Change(f"{path}[{first}]" if last - first == 1 else f"{path}[{first}:{last}]", lines)


def _listed(sign: str, items: list[Tree], cutter: Cutter) -> Iterator[Line]:
    if len(items) > 1 and not any(isinstance(item, dict | list | str) for item in items):
        yield _line(sign, items, cutter)
        return
    for done, item in enumerate(items):
        if not cutter.fits(done + 1, _ITEMS):
            yield Line("…", [count(len(items) - done, "more item")])
            return
        yield _line(sign, item, cutter)


def _text(old: str, new: str, cutter: Cutter) -> list[Line]:
    """The lines that differ, each stretch of them between a line that stayed on either side."""
    ours, theirs = old.splitlines(), new.splitlines()
    lines: list[Line] = []
    shown = 0  # how many of the old lines have been passed
    edits = _edits(ours, theirs)
    for (start, stop, new_start, new_stop), following in zip(edits, [*edits[1:], None], strict=False):
        if start - 1 > shown and lines:
            lines.append(Line("…", [""]))
        went, came = ours[start:stop], theirs[new_start:new_stop]
        stayed = ours[stop : min(stop + 1, following[0] if following else len(ours))]
        lines += [Line(" ", [cutter.text(text)]) for text in ours[max(shown, start - 1) : start]]
        pairs = (_by_words(*pair) for pair in zip(went, came, strict=True)) if len(went) == len(came) < 50 else None
        sides = zip(*pairs, strict=True) if pairs else ([[text] for text in side] for side in (went, came))
        for sign, side in zip("-+", sides, strict=True):
            lines += [Line(sign, _within_room(parts, cutter)) for parts in side]
        lines += [Line(" ", [cutter.text(text)]) for text in stayed]
        shown = stop + len(stayed)
    kept = next((done for done in range(len(lines)) if not cutter.fits(done + 1, _LINES)), None)
    if kept is not None:
        return [*lines[:kept], Line("…", ["more lines changed"])]
    return lines or [Line("…", ["only line endings changed"])]


def _by_words(old: str, new: str) -> tuple[list[str], list[str]]:
    """Two lines in parts that are alike and differ by turns, unless they have little in common."""
    ours, theirs = (re.findall(r"\s*(?:\w{1,30}|\S)|\s+", line) for line in (old, new))
    edits = _edits(ours, theirs)

    def parts(words: list[str], side: int) -> list[str]:
        bounds = [0, *(place for edit in edits for place in edit[side : side + 2]), len(words)]
        found = ["".join(words[start:stop]) for start, stop in pairwise(bounds)]
        for place in range(1, len(found), 2):  # the space before a word is no part of the change
            if word := found[place].lstrip():
                found[place - 1 : place + 1] = found[place - 1] + found[place].removesuffix(word), word
        return found

    went, came = parts(ours, 0), parts(theirs, 2)
    return (went, came) if 3 * len("".join(went[::2])) > min(len(old), len(new)) else ([old], [new])


def _within_room(parts: list[str], cutter: Cutter) -> list[str]:
    """Of a long line, what stayed is left out first."""
    if len(parts) == 1 or sum(map(len, parts)) <= cutter.room:
        return [*map(cutter.text, parts)]
    cutter.has_cut, most = True, 2 * max(1, cutter.room // 200) + 1
    alike, differing = Cutter(80), Cutter(max(80, 2 * cutter.room // min(most, len(parts))))
    kept = [(differing if place % 2 else alike).text(part) for place, part in enumerate(parts[:most])]
    return [*kept[:-1], kept[-1] + " …" * (len(parts) > most)]
