"""What changed between two trees, so that an event stores the change and not the whole.

A delta is a tree that replaces the old one, unless it is one of two tags:

    {"$keys": {key: delta, ...}, "$drop": [key, ...]}    edit, add or drop an object's keys ("$drop" is optional)
    {"$parts": [part, ...]}                              rebuild a list or a string from parts

A part is `[start, stop]` (copy that range of the old value), `{"new": items}`, or `{"at": index, "edit": delta}`.
No item of the old value is used twice, so a value grows by no more than the size of its delta.
"""

from bisect import bisect
from collections.abc import Iterable
from operator import is_not
from typing import Any, cast

import orjson

from ..errors import ValueRefused
from .paths import keyed, step_into
from .tree import Tree, encode, identical

_SMALL = 96  # bytes below which a delta saves nothing
_DEEPEST = 12  # each level of a delta takes three of JSON's, and orjson stops at 254


def size(tree: Tree) -> int:
    return len(orjson.dumps(tree))


def diff(old: Tree, new: Tree, depth: int = 0) -> Tree:
    """A delta that makes `new` of `old`, never larger than `new` itself."""
    kind = new.__class__
    if kind is not type(old) or depth > _DEEPEST:
        return new
    if kind is str:
        return new if len(new) < 4 * _SMALL else _text(old, new)
    if kind is list and (delta := continued(old, new, depth)):
        return delta
    if kind not in (list, dict) or (whole := size(new)) < _SMALL:
        return new
    delta = _list(old, new, depth) if kind is list else _object(old, new, depth)
    return delta if delta is not new and size(delta) < whole else new


def appended(length: int, items: list[Tree]) -> Tree:
    """The delta that adds items to a list of a known length."""
    return {"$parts": [[0, length], {"new": items}]}


def continued(old: list[Tree], new: list[Tree], depth: int = 0) -> Tree | None:
    """The delta of a list that has changed only at its end. It is quick if the two share their other items.

    The outcome must not depend on that sharing, since snapshots hold such deltas and are compared byte for byte.
    """
    shared = min(len(old), len(new)) - 1
    if shared < max(1, len(old) - 2) or old[0] != new[0]:
        return None
    unsure = bytes(map(is_not, old, new)).rfind(1, 0, shared) + 1  # after which they are the very same objects
    if unsure and not identical(old[:unsure], new[:unsure]):
        return None
    shared += identical(old[shared], new[shared])
    if size(new[shared - 1]) < _SMALL and size(new[: min(shared, _SMALL)]) < _SMALL:
        return None
    if shared < len(old):
        return _rearranged(old, new, shared, depth)
    return appended(shared, new[shared:]) if shared < len(new) else {"$parts": [[0, shared]]}


def edited(old: list[Tree], length: int, moved: dict[int, int], written: dict[int, Tree]) -> Tree:
    """The delta to a list of this length. Its items stay, but for those `moved` from other places or `written`."""
    parts: list[Any] = []
    taken, reached = set(moved.values()), 0
    for place in sorted([*moved, *written]):
        _add_copy(parts, reached, place)
        reached = place + 1
        if place in moved:
            _add_copy(parts, moved[place], moved[place] + 1)
        else:
            _add_item(parts, old, len(old) if place in taken else place, written[place], 0)
    _add_copy(parts, reached, length)
    return {"$parts": parts}


def spliced(length: int, cuts: Iterable[tuple[int, int, list[Tree]]]) -> Tree:
    """The delta to a list of this length. Each cut, in order, is a place, how many items go there and which come."""
    parts: list[Any] = []
    reached = 0
    for start, count, items in cuts:
        _add_copy(parts, reached, start)
        reached = start + count
        for item in items:
            _add_item(parts, [], 0, item, 0)
    _add_copy(parts, reached, length)
    return {"$parts": parts}


def within_tag(tag: str, delta: Tree) -> Tree:
    """A delta of a tag's body as one of the tag. None stays None."""
    return delta and {"$keys": {tag: delta}}


def _add_copy(parts: list[Any], start: int, stop: int) -> None:
    if start < stop and parts and type(parts[-1]) is list and parts[-1][1] == start:
        parts[-1][1] = stop
    elif start < stop:
        parts.append([start, stop])


def _add_item(parts: list[Any], old: list[Tree], at: int, item: Tree, depth: int) -> bool:
    """By way of the old item at that place, if there is one and that is smaller. Says whether it used that."""
    if at < len(old) and identical(old[at], item):
        _add_copy(parts, at, at + 1)
    elif at < len(old) and (edit := diff(old[at], item, depth + 1)) is not item:
        parts.append({"at": at, "edit": edit})
    else:
        if not (parts and type(parts[-1]) is dict and "new" in parts[-1]):
            parts.append({"new": []})
        cast(list[Tree], parts[-1]["new"]).append(item)
        return False
    return True


def shared_length(one: str, other: str) -> int:
    """How many characters two texts begin with in common."""
    return bisect(range(1, min(len(one), len(other)) + 1), False, key=lambda length: one[:length] != other[:length])


def _text(old: str, new: str) -> Tree:
    if len(old) < _SMALL or old[:_SMALL] != new[:_SMALL]:
        return new
    shared = len(old) if new.startswith(old) else shared_length(old, new)
    return {"$parts": [[0, shared], {"new": new[shared:]}]}


def _object(old: dict[str, Tree], new: dict[str, Tree], depth: int) -> Tree:
    kept = [key for key in old if key in new]
    if kept != list(new)[: len(kept)]:  # the keys changed their order
        return new
    return with_keys(old, new, [key for key in old if key not in new], depth) or {"$keys": {}}


def with_keys(old: dict[str, Tree], written: dict[str, Tree], dropped: list[str], depth: int = 0) -> Tree:
    """The delta that sets some of an object's keys and drops others. None if that changes nothing."""
    edits = {
        key: diff(old[key], value, depth + 1) if key in old else value
        for key, value in written.items()
        if key not in old or not identical(old[key], value)
    }
    return {"$keys": edits, "$drop": dropped} if dropped else {"$keys": edits} if edits else None


def _list(old: list[Tree], new: list[Tree], depth: int) -> Tree:
    if identical(old, new[: len(old)]):
        return appended(len(old), new[len(old) :])
    return _rearranged(old, new, 0, depth)


def _rearranged(old: list[Tree], new: list[Tree], shared: int, depth: int) -> Tree:
    """The delta of a list whose items after the first `shared` may have been moved, edited, added or dropped."""
    places = _sources([orjson.dumps(item) for item in old[shared:]], [orjson.dumps(item) for item in new[shared:]])
    sources = [None if place is None else shared + place for place in places]
    used = set(sources)
    parts: list[Any] = [[0, shared]] if shared else []
    at = shared  # the place in the old list that the next item probably comes from
    for item, found in zip(new[shared:], sources, strict=True):
        if found is not None:
            _add_copy(parts, found, found + 1)
        elif _add_item(parts, old, len(old) if at in used else at, item, depth):
            used.add(at)
        at = 1 + (at if found is None else found)
    return {"$parts": parts}


def _sources(old: list[bytes], new: list[bytes]) -> list[int | None]:
    """For each new item, the place of an equal old one. No place is given twice."""
    stayed = {place for place, (one, other) in enumerate(zip(old, new, strict=False)) if one == other}
    if 2 * len(stayed) <= len(new):  # the items have shifted, and these are chance matches
        stayed.clear()
    places: dict[bytes, list[int]] = {}
    for place in reversed(range(len(old))):
        places.setdefault(old[place], []).append(place)
    sources: list[int | None] = []
    used, at = set(stayed), 0
    for index, text in enumerate(new):
        if index in stayed:
            found = index
        elif at < len(old) and at not in used and old[at] == text:
            found = at
        else:
            spare = places.get(text, [])
            while spare and spare[-1] in used:
                spare.pop()
            found = spare[-1] if spare else None
        sources.append(found)
        if found is not None:
            used.add(found)
        at = 1 + (at if found is None else found)
    return sources


def patch(old: Tree, delta: Tree) -> Tree:
    """The tree that a delta makes of `old`, which is left as it is."""
    if delta.__class__ is not dict:
        return delta
    try:
        if "$parts" in delta:
            return _from_parts(old, delta["$parts"])
        if "$keys" in delta:
            new = {**old, **{key: patch(old.get(key), edit) for key, edit in delta["$keys"].items()}}
            for key in delta.get("$drop", ()):
                del new[key]
            return new
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError):
        raise ValueRefused("its stored change does not fit the value before it") from None
    return delta


def _from_parts(old: Any, parts: list[Any]) -> Tree:
    kind = old.__class__
    if kind is not list and kind is not str:
        raise TypeError(kind)
    match parts:
        case [[0, int(stop)], {"new": added}] if stop == len(old) and added.__class__ is kind:  # the usual, and quick
            return old + added
        case _:
            pass
    reached = 0
    for start, stop in sorted([p if p.__class__ is list else [p["at"], p["at"] + 1] for p in parts if "new" not in p]):
        if not reached <= start <= stop <= len(old):
            raise ValueError(start)
        reached = stop
    pieces: list[Any] = []
    for part in parts:
        if part.__class__ is list:
            piece = old[part[0] : part[1]]
        else:
            piece = part["new"][:] if "new" in part else [patch(old[part["at"]], part["edit"])]
        if piece.__class__ is not kind:
            raise ValueError(part)
        pieces.append(piece)
    if kind is str:
        return "".join(pieces)
    items: list[Tree] = pieces[0] if pieces else []
    for piece in pieces[1:]:
        items += piece
    return items


def difference(one: Any, other: Any, path: str = "") -> tuple[str, Any, Any] | None:
    """The path of the first place where two pieces of plain data differ, and what each holds there."""
    kind = one.__class__
    if kind is not type(other) or kind not in (dict, list, tuple):
        same = kind is type(other) and identical(encode(one), encode(other))
        return None if same else (path, one, other)
    ours, theirs = keyed(one), keyed(other)
    for key in {**ours, **theirs}:
        if key not in ours or key not in theirs:
            return path + step_into(key), ours.get(key), theirs.get(key)
        if found := difference(ours[key], theirs[key], path + step_into(key)):
            return found
    return None if list(ours) == list(theirs) else (path, one, other)
