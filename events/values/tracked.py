"""A field of the live state, kept so that a step writes only the items that it changed.

Writing a value means validating it, encoding it and reading it back. A container whose type constrains only its items
can be spared that for the items that stay. `edit` gives None where that saves nothing, and the field is then written
whole.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, get_args, get_origin

from .codec import Codec
from .delta import appended, edited, spliced, with_keys, within_tag
from .mutation import SCALARS, MutationDetector, replaced, unequal
from .tree import Tree, canonical, decode, encode, tag_of

Stored = Callable[[], Tree]  # gives the field's tree before the step, which may take a copy

_SHORT = 32  # items, below which a container that did more than grow is written whole
_SHARE = 4  # and so it is when more than one item in so many has changed


class Edit(NamedTuple):
    delta: Tree  # None if nothing has changed
    written: Tree  # the items that are new


class Tracked:
    """Any value that can change in place. `value` is what the log would give back, for the next phase."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._detector = MutationDetector([value])

    def may_have_changed(self) -> bool:
        return bool(self._detector.mutated())

    def edit(self, value: Any, codec: Codec, stored: Stored) -> Edit | None:
        """Take `value` as the field's new one. After None or an error, this object is of no more use."""
        return None


def tracked(value: Any, annotation: Any) -> Tracked:
    """`annotation` is the field's type, or None if the container has constraints of its own."""
    kind, items = value.__class__, get_args(annotation)
    if kind is (get_origin(annotation) or annotation):
        if kind is list:
            return _ScalarList(value) if items in ((str,), (int,), (float,), (bool,)) else _List(value)
        if kind is dict:
            return _Dict(value)
        if kind is set and items and _settles_equals(items[0]):
            return _Set(value)
        if (kind.__module__, kind.__name__) == ("numpy", "ndarray") and value.dtype.kind in "biuf":
            return _Array(value)
    return Tracked(value)


def _settles_equals(annotation: Any) -> bool:
    """Whether equal values, such as `1` and `True`, come back alike under this type."""
    if get_origin(annotation) is tuple and (parts := get_args(annotation)):
        return all(each is ... or _settles_equals(each) for each in parts)
    return annotation in (str, int, bool)


def _is_much(changed: int, length: int) -> bool:
    return bool(changed) and (length < _SHORT or changed * _SHARE > length)


def _edit(delta: Tree, length: int, written: Tree) -> Edit:
    return Edit(None if delta == {"$parts": [[0, length]]} else delta, written)


class _List(Tracked):
    def __init__(self, value: list[Any]) -> None:
        self.value, self._detector = value, MutationDetector(value)

    def _replaced(self, items: list[Any]) -> list[int]:
        return replaced(self._detector.items, items)

    def may_have_changed(self) -> bool:
        return len(self.value) != len(self._detector.items) or bool(
            self._replaced(self.value) or self._detector.mutated()
        )

    def edit(self, value: Any, codec: Codec, stored: Stored) -> Edit | None:
        old, length = self._detector.items, len(self._detector.items)
        if value.__class__ is not list or not old:
            return None
        mutated = self._detector.mutated()
        left = {*self._replaced(value), *mutated, *range(len(value), length)}  # the places that lost their item
        if not left:
            return self._append(value[length:], codec)
        free = {id(old[place]): place for place in left.difference(mutated)}
        places = [*sorted(place for place in left if place < len(value)), *range(length, len(value))]
        moved = {place: free.pop(id(value[place])) for place in places if id(value[place]) in free}
        new = [place for place in places if place not in moved]
        if length < _SHORT or _is_much(len(new) - max(0, len(value) - length), length):
            return None
        suspects = {id(old[place]): place for place in mutated if type(old[place]) not in SCALARS}
        if any(suspects.get(id(value[place]), place) != place for place in new):
            return None  # they have shifted, and would all be stored again
        trees, back = codec.write([value[place] for place in new])
        if len(back) != len(new):  # its type leaves out the items that do not fit
            return None
        delta = edited(stored(), len(value), moved, dict(zip(new, trees, strict=True)))
        if not value or _is_much(len(delta["$parts"]), length):
            return None
        self._take(
            len(value), {place: old[source] for place, source in moved.items()} | dict(zip(new, back, strict=True))
        )
        return _edit(delta, length, trees)

    def _append(self, items: list[Any], codec: Codec) -> Edit:
        length = len(self._detector.items)
        trees, back = codec.write(items)
        self._take(length + len(back), dict(zip(count(length), back)))
        return Edit(appended(length, trees) if trees else None, trees)

    def _take(self, length: int, items: dict[int, Any]) -> None:
        self._detector.update(length, items)
        self.value = self._detector.items.copy()


class _ScalarList(_List):
    """Compared by equality, which is twenty times as quick as by identity.

    Its type brings equal items back alike, and the next phase gets a copy of the items that were read back, never the
    list that the last one held. Only `0.0` and `-0.0` are equal and yet differ.
    """

    def __init__(self, value: list[Any]) -> None:
        super().__init__(value)
        self._has_zero = _has_zero(value)

    def _replaced(self, items: list[Any]) -> list[int]:
        if not self._has_zero:
            with suppress(Exception):  # an item of another type may not compare
                return unequal(self._detector.items, items)
        return super()._replaced(items)

    def may_have_changed(self) -> bool:
        items = self._detector.items
        if len(self.value) != len(items) or (items and self._replaced(self.value)):
            return True
        self.value = items.copy()
        return False

    def _take(self, length: int, items: dict[int, Any]) -> None:
        self._has_zero = self._has_zero or _has_zero(list(items.values()))
        super()._take(length, items)


def _has_zero(items: list[Any]) -> bool:
    return bool(items) and type(items[0]) is float and 0.0 in items


class _Dict(Tracked):
    def __init__(self, value: dict[Any, Any]) -> None:
        self.value, self._keys, self._detector = value, list(value), MutationDetector(list(value.values()))

    def may_have_changed(self) -> bool:
        keys, values, detector = list(self.value), list(self.value.values()), self._detector
        return len(keys) != len(self._keys) or bool(
            replaced(self._keys, keys) or replaced(detector.items, values) or detector.mutated()
        )

    def edit(self, value: Any, codec: Codec, stored: Stored) -> Edit | None:
        if value.__class__ is not dict or not (self._keys and value):
            return None
        keys, values, length = list(value), list(value.values()), len(self._keys)
        old, mutated, moved = self._detector.items, self._detector.mutated(), dict[int, int]()
        dropped: list[Any] = []
        if len(keys) < length or replaced(self._keys, keys):
            kept = [place for place, key in enumerate(self._keys) if key in value]
            if replaced([self._keys[place] for place in kept], keys):  # they have changed their order
                return None
            dropped = [key for key in self._keys if key not in value]
            moved = {place: source for place, source in enumerate(kept) if place != source}
            suspects = set(mutated)
            old, mutated = [old[place] for place in kept], [at for at, place in enumerate(kept) if place in suspects]
        changed = sorted({*replaced(old, values), *mutated})
        if _is_much(len(changed) + len(dropped), length):
            return None
        new = [*changed, *range(len(old), len(keys))]
        tree, back = codec.write({keys[place]: values[place] for place in new})
        if list(back) != [keys[place] for place in new]:  # a key was converted, and may now be another's
            return None
        if tag_of(before := stored()):  # its keys are not all text, so it is stored as a list of pairs
            stays_so = tag_of(tree) if new else any(type(key) is not str for key in keys)
            if not stays_so or not moved.keys().isdisjoint(changed):
                return None
            pairs = edited(before["$map"], len(keys), moved, dict(zip(new, tree.get("$map", ()), strict=True)))
            delta = within_tag("$map", _edit(pairs, length, tree).delta)
        elif tag_of(tree) or tag_of(gone := encode(dict.fromkeys(dropped))):
            return None
        else:
            delta = with_keys(before, tree, list(gone))
        added = keys[len(old) :]
        items = {place: old[place] for place in moved} | dict(zip(new, back.values(), strict=True))
        self._detector.update(len(keys), items)
        self.value = value.copy()
        for key in added:  # which may be of another type than the one read back
            del self.value[key]
        self.value |= back
        self._keys = list(self.value)
        return Edit(delta, tree)


class _Set(Tracked):
    """Made anew from its members in their stored order, so that it iterates as it would after a resume."""

    def __init__(self, value: set[Any]) -> None:
        super().__init__(value)
        self._members, self._in_order = value.copy(), list[Any]()

    def edit(self, value: Any, codec: Codec, stored: Stored) -> Edit | None:
        if value.__class__ is not set or len(self._members) < _SHORT:
            return None
        added, dropped = value - self._members, self._members - value
        if _is_much(len(added) + len(dropped), len(self._members)):
            return None
        tree, back = codec.write(added)
        if back != added:
            return None
        before, new = stored()["$set"], tree["$set"]

        def place(member: Tree) -> int:
            return bisect_left(before, canonical(member), key=canonical)

        cuts = [(place(member), 0, [member]) for member in new] + [(place(encode(each)), 1, []) for each in dropped]
        cuts.sort(key=lambda cut: cut[:2])
        self._in_order = self._in_order or decode(before)
        for start, gone, members in reversed(cuts):
            self._in_order[start : start + gone] = decode(members)
        super().__init__(codec.read_data(set(self._in_order)))
        self._members = self.value.copy()
        return Edit(within_tag("$set", spliced(len(before), cuts)) if cuts else None, tree)


class _Array(Tracked):
    """One of numpy's, of numbers."""

    def __init__(self, value: Any) -> None:
        self.value, self._shape, self._dtype, self._bytes = value, value.shape, value.dtype, value.tobytes()

    def may_have_changed(self) -> bool:
        return (self.value.shape, self.value.dtype, self.value.tobytes()) != (self._shape, self._dtype, self._bytes)

    def edit(self, value: Any, codec: Codec, stored: Stored) -> Edit | None:
        import numpy

        length = len(self._bytes) // self._dtype.itemsize
        if value.__class__ is not numpy.ndarray or value.dtype != self._dtype or min(length, value.size) < _SHORT:
            return None
        array, bits = value.copy(), f"u{self._dtype.itemsize}"
        flat, shared = array.reshape(-1), min(length, value.size)
        changed = numpy.flatnonzero(flat[:shared].view(bits) != numpy.frombuffer(self._bytes, bits, shared)).tolist()
        if _is_much(len(changed), length):
            return None
        new = [*changed, *range(length, value.size)]
        tree, flat[new] = codec.write(flat[new])
        items = edited(stored()["$array"][2], value.size, {}, dict(zip(new, tree["$array"][2], strict=True)))
        is_same = value.shape == self._shape and _edit(items, length, tree).delta is None
        self.__init__(array)
        parts = [[0, 1], {"new": [list(value.shape)]}, {"at": 2, "edit": items}]
        return Edit(None if is_same else within_tag("$array", {"$parts": parts}), tree)
