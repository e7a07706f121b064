"""Carries one part of a stored value over to another."""

from typing import Any

from .tree import Tree, decode, tag_of
from .untagged import jsonable


def with_part(tree: Any, other: Any, path: str) -> Tree:
    """A copy of `tree` with what `other` has at a dotted path. From where their shapes differ, it has `other`'s."""
    kind = tree.__class__
    if not path or kind is not other.__class__:
        return other
    if kind is list:
        place, _, rest = path.partition(".")
        size = min(len(tree), len(other))
        if not (place.removeprefix("-").isdecimal() and -size <= int(place) < size):
            return other
        items = list(tree)
        items[int(place)] = with_part(tree[int(place)], other[int(place)], rest)
        return items
    if kind is not dict or (tag := tag_of(tree)) != tag_of(other):
        return other
    if tag in ("$tuple", "$deque"):
        return {tag: with_part(tree[tag], other[tag], path)}
    if tag == "$as":
        return {tag: other[tag] | {"fields": with_part(tree[tag]["fields"], other[tag]["fields"], path)}}
    if tag == "$map":
        ours, theirs = (dict(zip(jsonable(decode(each)), each[tag], strict=False)) for each in (tree, other))
        key, _, rest = path.partition(".")
        if key not in theirs:
            return other
        stored, new = theirs[key]
        return {
            tag: list((ours | {key: [stored, with_part(ours[key][1], new, rest) if key in ours else new]}).values())
        }
    path = "$" * path.startswith("$") + path
    key = max((key for key in other if f"{path}.".startswith(f"{key}.")), key=len, default=None)  # it may have dots
    return other if tag or key is None else tree | {key: with_part(tree.get(key), other[key], path[len(key) + 1 :])}
