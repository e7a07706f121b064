"""Spares a call the work on the items that a list among its arguments begins with, if an earlier call's did too.

An agent passes its whole chat on every turn. Encoding, masking and hashing all of it again would make a run's time
quadratic. Only items that hold no secret are remembered, so the outcome is the same as without this.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ...events.values.tree import Tree, canonical
from .effect import Effect
from .identity import DIGEST_LENGTH, copied, digest_of, parameter_names
from .seen_lists import SeenList, seen_list

_REMEMBERED = 8  # lists, in a run
_HERE = {"$here": None}  # no value is encoded as this tag
_HERE_TEXT = canonical(_HERE)

_Use = tuple[str, str, int, type]  # the function, the parameter, how many secrets were known, and the kind of list


class Prefixes:
    def __init__(self) -> None:
        self.seen: list[tuple[_Use, SeenList]] = []  # newest first

    def split(self, effect: Effect[..., Any], args: Any, kwargs: Any, secrets: int) -> "Split | None":
        """For the longest list among the arguments. `secrets` is how many are known."""
        items: list[Any] = []
        place = 0
        for key, value in (*enumerate(args), *kwargs.items()):
            if value.__class__ is list and len(value) > len(items):
                place, items = key, value
        if len(items) < 2 or not all(map(str.isidentifier, kwargs)):
            return None
        name = place if isinstance(place, str) else parameter_names(effect.fn, place + 1, "")[place]
        now, earlier, shared = seen_list(items), None, 0
        use = effect.name, name, secrets, type(now)
        for its_use, seen in self.seen:
            if its_use == use and (length := now.shared_with(seen, items)) > shared:
                earlier, shared = seen, length
        return Split(self, use, place, items, now, earlier, shared)


@dataclass(slots=True)
class Split:
    """One call's list, as the `shared` items that an earlier one began with, and the rest."""

    prefixes: Prefixes
    use: _Use
    place: int | str
    items: list[Any]
    now: SeenList
    earlier: SeenList | None
    shared: int

    def shortened(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments without the shared items."""
        return _with(args, kwargs, self.place, self.items[self.shared :])

    def whole(self, clear: Tree, masked: Tree) -> tuple[Tree, Tree]:
        """The trees of the arguments, from those of the shortened ones. Remembers the list if it can."""
        now, earlier = self.now, self.earlier
        start = earlier.trees[: self.shared] if earlier else []
        now.trees = start + self._list_in(masked)
        if now.remember(self.items, earlier, self.shared):
            outgrown = earlier if earlier and 2 * self.shared >= len(earlier.trees) else None
            others = [each for each in self.prefixes.seen if each[1] is not outgrown]
            self.prefixes.seen = [(self.use, now), *others[: _REMEMBERED - 1]]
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
        args, kwargs = copied(_with(args, kwargs, self.place, None))
        return _with(args, kwargs, self.place, self.now.copy(self.items, self.earlier, self.shared))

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


def _continuing(trees: list[Tree], start: int, stop: int) -> bytes:
    """That stretch of the list's canonical text, with the comma or the bracket before it."""
    return (b"," if start else b"[") + canonical(trees[start:stop])[1:-1] if start < stop else b""
