"""Spares a call the work on the items that a list among its arguments begins with, if an earlier call's did too.

An agent passes its whole chat on every turn. Encoding, masking and hashing all of it again would make a run's time
quadratic. Only items that are plain JSON and hold no secret are remembered, so the outcome is the same as without this.
"""

from dataclasses import dataclass
from hashlib import sha256
from itertools import compress, count, islice
from operator import ne
from typing import Any

import orjson

from ...events.values.mutation import SCALARS
from ...events.values.tree import Tree, canonical
from .effect import Effect
from .identity import DIGEST_LENGTH, copied, digest_of, parameter_names

_REMEMBERED = 8  # lists, in a run
_EXACT_TYPES = orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_HERE = {"$here": None}  # no value is encoded as this tag
_HERE_TEXT = canonical(_HERE)


@dataclass(slots=True)
class _Seen:
    """A list that a call was given."""

    where: tuple[str, str, int]  # the function, the parameter, and how many secrets were known
    trees: list[Tree]
    text: bytes  # tells `1` from `1.0` and one order of keys from another, which `==` does not
    is_flat: bool  # each item is a dict of scalars
    hashed: int = 0  # how many items `hasher` has had, after `before`
    before: bytes = b""
    hasher: Any = None


class Prefixes:
    def __init__(self) -> None:
        self.seen: list[_Seen] = []  # newest first

    def split(self, effect: Effect[..., Any], args: Any, kwargs: Any, secrets: int) -> "Split | None":
        """For the longest list among the arguments, if that is JSON. `secrets` is how many are known."""
        items: list[Any] = []
        place = 0
        for key, value in (*enumerate(args), *kwargs.items()):
            if value.__class__ is list and len(value) > len(items):
                place, items = key, value
        if len(items) < 2 or not all(map(str.isidentifier, kwargs)):
            return None
        name = place if isinstance(place, str) else parameter_names(effect.fn, place + 1, "")[place]
        where, earlier, shared = (effect.name, name, secrets), None, 0
        try:
            text = orjson.dumps(items, option=_EXACT_TYPES)
        except orjson.JSONEncodeError:
            return None
        for seen in self.seen:
            if seen.where == where and (length := _shared(seen, items, text)) > shared:
                earlier, shared = seen, length
        return Split(self, place, items, _Seen(where, [], text, True), earlier, shared)


def _shared(seen: _Seen, items: list[Any], text: bytes) -> int:
    length = min(len(items), len(seen.trees))
    if items[0] != seen.trees[0]:
        return 0
    if items[:length] != seen.trees:
        length = next(compress(count(), map(ne, items, seen.trees)), length)
    end = len(text) - (len(orjson.dumps(items[length:])) if length < len(items) else 1)
    return length if seen.text.startswith(memoryview(text)[:end]) and seen.text[end] in b",]" else 0


@dataclass(slots=True)
class Split:
    """One call's list, as the `shared` items that an earlier one began with, and the rest."""

    prefixes: Prefixes
    place: int | str
    items: list[Any]
    now: _Seen
    earlier: _Seen | None
    shared: int

    def shortened(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments without the shared items."""
        return _with(args, kwargs, self.place, self.items[self.shared :])

    def whole(self, clear: Tree, masked: Tree) -> tuple[Tree, Tree]:
        """The trees of the arguments, from those of the shortened ones. Remembers the list if it can."""
        now, earlier, rest = self.now, self.earlier, self.items[self.shared :]
        start = earlier.trees[: self.shared] if earlier else []
        now.trees = start + self._list_in(masked)
        if rest == self._list_in(masked):
            now.is_flat = (not earlier or earlier.is_flat) and all(map(_is_flat, rest))
            others = [each for each in self.prefixes.seen if each is not earlier or 2 * self.shared < len(each.trees)]
            self.prefixes.seen = [now, *islice(others, _REMEMBERED - 1)]
        whole = self._with_list(masked, now.trees)
        return whole if clear is masked else self._with_list(clear, start + self._list_in(clear)), whole

    def digest(self, name: str, arguments: Tree) -> str:
        """What `digest_of(name, arguments)` gives."""
        now, earlier = self.now, self.earlier
        if not earlier:
            return digest_of(name, arguments)
        now.before, _, after = canonical((name, self._with_list(arguments, _HERE))).partition(_HERE_TEXT)
        if earlier.hasher and earlier.before == now.before and earlier.hashed <= self.shared:
            done, now.hasher = earlier.hashed, earlier.hasher.copy()
        else:
            done, now.hasher = 0, sha256(now.before)
        now.hashed = self.shared  # what two calls have in common, the next probably has too
        now.hasher.update(_continuing(now.trees, done, self.shared))
        rest = now.hasher.copy()
        rest.update(_continuing(now.trees, self.shared, len(now.trees)) + b"]" + after)
        return rest.hexdigest()[:DIGEST_LENGTH]

    def copies(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """What `copied` gives for each."""
        if not (self.earlier and self.earlier.is_flat):
            return copied(args), copied(kwargs)
        args, kwargs = copied(self.shortened(args, kwargs))
        rest = kwargs[self.place] if isinstance(self.place, str) else args[self.place]
        rest[:0] = map(dict[str, Any].copy, islice(self.items, self.shared))
        return args, kwargs

    def _list_in(self, arguments: Tree) -> list[Tree]:
        return arguments["kwargs" if isinstance(self.place, str) else "args"][self.place]

    def _with_list(self, arguments: Tree, items: Tree) -> Tree:
        args, kwargs = _with(arguments["args"], arguments.get("kwargs"), self.place, items)
        return arguments | ({"kwargs": kwargs} if isinstance(self.place, str) else {"args": list(args)})


def _with(args: Any, kwargs: Any, place: int | str, value: Any) -> tuple[Any, Any]:
    return (
        (args, kwargs | {place: value})
        if isinstance(place, str)
        else ((*args[:place], value, *args[place + 1 :]), kwargs)
    )


def _is_flat(item: Any) -> bool:
    return item.__class__ is dict and SCALARS.issuperset(map(type, item.values()))


def _continuing(trees: list[Tree], start: int, stop: int) -> bytes:
    """That stretch of the list's canonical text, with the comma or the bracket before it."""
    return (b"," if start else b"[") + canonical(trees[start:stop])[1:-1] if start < stop else b""
