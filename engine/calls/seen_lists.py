"""A list that a call was given, kept so that the next call's can be compared with it and copied quickly."""

from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import compress, count
from operator import ne
from typing import Any, Self

import orjson

from ...events.values.codec import is_json
from ...events.values.mutation import MutationDetector, replaced
from ...events.values.tree import Tree
from .identity import copied, encodes_as

_EXACT_TYPES = orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


class SeenList(ABC):
    """Its methods get the list's `items`, and an `earlier` one of its class whose first `shared` items are the same."""

    trees: list[Tree]
    hashed = 0  # how many items `hasher` has had, after the text `before`
    before = b""
    hasher: Any = None
    is_in_use = False  # its copy is with a function that has not returned

    @abstractmethod
    def shared_with(self, earlier: Any, items: list[Any]) -> int:
        """How many items the two surely begin with in common."""

    @abstractmethod
    def remember(self, items: list[Any], earlier: Any, shared: int) -> bool:
        """Once it has its `trees`. False if those are not simply the items' own, as when one is masked."""

    @abstractmethod
    def copy(self, items: list[Any], earlier: Any, shared: int) -> list[Any]:
        """For the called function. Once that has returned, the items that it left unchanged go on to the next."""

    def is_intact(self, copy: Any) -> bool:
        """True if this surely is that copy, unchanged."""
        return False


def seen_list(items: list[Any]) -> SeenList:
    try:
        return _Json(orjson.dumps(items, option=_EXACT_TYPES))
    except orjson.JSONEncodeError:
        return _Objects()


class _Json(SeenList):
    """Compared by value, so its items may be made anew for each call."""

    def __init__(self, text: bytes) -> None:
        self._text = text  # tells `1` from `1.0` and one order of keys from another, which `==` does not
        self._copies: list[Any] = []  # none if it holds an enum, which `==` does not tell from its value either

    def shared_with(self, earlier: Self, items: list[Any]) -> int:
        if items[0] != earlier.trees[0]:
            return 0
        length = min(len(items), len(earlier.trees))
        if items[:length] != earlier.trees:
            length = next(compress(count(), map(ne, items, earlier.trees)), length)
        end = len(self._text) - (len(orjson.dumps(items[length:])) if length < len(items) else 1)
        is_same = earlier._text.startswith(memoryview(self._text)[:end]) and earlier._text[end] in b",]"
        return length if is_same else 0

    def remember(self, items: list[Any], earlier: Self | None, shared: int) -> bool:
        return items[shared:] == self.trees[shared:]

    def copy(self, items: list[Any], earlier: Self | None, shared: int) -> list[Any]:
        copies: list[Any] = []
        if earlier and not earlier.is_in_use:
            copies, earlier._copies = earlier._copies[:shared], []
        if copies and not self._begins_with(copies):
            copies = []
        is_exact = is_json(rest := items[len(copies) :])
        copies += copied(rest)
        self._copies, self.is_in_use = copies.copy() if is_exact else [], True
        return copies

    def _begins_with(self, items: list[Any]) -> bool:
        with suppress(orjson.JSONEncodeError):
            text = memoryview(orjson.dumps(items, option=_EXACT_TYPES))
            return self._text.startswith(text[:-1]) and items == self.trees[: len(items)]
        return False


class _Objects(SeenList):
    """Models and the like, compared by identity."""

    _originals: MutationDetector | None = None  # until a later list takes them over, as it does the copies
    _copies: MutationDetector | None = None

    def shared_with(self, earlier: Self, items: list[Any]) -> int:
        known = earlier._originals
        if known is None or known.items[0] is not items[0]:
            return 0
        length = min(len(items), len(known.items), *replaced(known.items, items)[:1], *known.mutated())
        return length if 2 * length >= len(known.items) else 0  # or it is another chat, which has its own next turn

    def remember(self, items: list[Any], earlier: Self | None, shared: int) -> bool:
        if not encodes_as(items[shared:], self.trees[shared:]):
            return False
        if earlier and earlier._originals:
            self._originals, earlier._originals = earlier._originals, None
        self._originals = _followed_by(self._originals, shared, items[shared:])
        return True

    def copy(self, items: list[Any], earlier: Self | None, shared: int) -> list[Any]:
        if earlier and earlier._copies and not (earlier.is_in_use or earlier._copies.mutated()):
            self._copies, earlier._copies = earlier._copies, None
        kept = shared if self._copies else 0
        self._copies, self.is_in_use = _followed_by(self._copies, kept, copied(items[kept:])), True
        return self._copies.items.copy()

    def is_intact(self, copy: Any) -> bool:
        known = self._copies
        if known is None or copy.__class__ is not list or len(copy) != len(known.items):
            return False
        return not (replaced(known.items, copy) or known.mutated())


def _followed_by(known: MutationDetector | None, kept: int, rest: list[Any]) -> MutationDetector:
    if known is None:
        return MutationDetector(rest)
    known.update(kept + len(rest), dict(enumerate(rest, kept)))
    return known
