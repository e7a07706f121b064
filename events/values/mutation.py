"""Notices a change made in place, anywhere inside a value, without copying or serialising it.

A detector keeps a live view of each container in the value, and the objects that were in it. Comparing those by
identity runs at C speed. It never misses a change: a value with a part that it cannot look into always counts as
changed.
"""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from operator import is_, is_not
from pathlib import PurePath
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_IMMUTABLE = (Enum, Decimal, UUID, date, time, timedelta, PurePath, complex)
_BLOCK = 64  # items that are checked together
_SLICE = 512  # and that are compared together


def replaced(old: list[Any], new: list[Any]) -> list[int]:
    """The places, of those that both lists have, where they hold different objects."""
    flags, places = bytes(map(is_not, old, new)), [-1]
    while (place := flags.find(1, places[-1] + 1)) >= 0:
        places.append(place)
    return places[1:]


def unequal(old: list[Any], new: list[Any]) -> list[int]:
    """The same for items that are not equal. `old` is lengthened meanwhile, which spares a copy of `new`."""
    length = len(old)
    try:
        old += new[length:]
        if old == new:
            return []
    finally:
        del old[length:]
    places: list[int] = []
    for start in range(0, min(length, len(new)), _SLICE):
        if (ours := old[start : start + _SLICE]) != (theirs := new[start : start + _SLICE]):
            places += [start + place for place in replaced(ours, theirs) if ours[place] != theirs[place]]
    return places


class MutationDetector:
    """Remembers some items as they are now, to tell later which may have been changed in place."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items.copy()
        self._blocks: dict[int, _Block] = {}  # by their first place; only those with something that can change
        for start in range(0, len(items), _BLOCK):
            self._watch(start, start)

    def mutated(self) -> list[int]:
        """The places of all the items that are in one block with a change."""
        starts = [start for start, block in self._blocks.items() if not block.is_intact()]
        return [place for start in starts for place in range(start, min(start + _BLOCK, len(self.items)))]

    def update(self, length: int, items: dict[int, Any]) -> None:
        """Cut or extend the items to a length, with these at their places. Every mutated place must be among them."""
        before = len(self.items)
        del self.items[length:]
        self.items += [None] * (length - before)
        for place, item in items.items():
            self.items[place] = item
        stale = {place - place % _BLOCK for place in chain(items, range(length, before)) if place < before}
        for start in stale:
            self._blocks.pop(start, None)
            self._watch(start, start)
        for start in range(before - before % _BLOCK, length, _BLOCK):
            if start not in stale:
                self._watch(start, max(start, before))

    def _watch(self, start: int, first: int) -> None:
        """Add a block's items, from the place `first` on."""
        items = self.items[first : start + _BLOCK]
        if not SCALARS.issuperset(map(type, items)):
            block = self._blocks.get(start) or _Block()
            block.add(items)
            self._blocks[start] = block


class _Block:
    """The containers inside a few neighbouring items, and what was in them."""

    __slots__ = ("_contents", "_has_opaque_part", "_sizes", "_views")

    def __init__(self) -> None:
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._contents: list[Any] = []
        self._has_opaque_part = False

    def is_intact(self) -> bool:
        return (
            not self._has_opaque_part
            and list(map(len, self._views)) == self._sizes
            and all(map(is_, self._contents, chain.from_iterable(self._views)))
        )

    def add(self, items: list[Any]) -> None:
        try:
            self._track_all(items)
        except RuntimeError:  # a private attribute leads in a circle, or to something that another thread is changing
            self.__init__()
            self._has_opaque_part = True

    def _track_all(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in SCALARS:
                self._track(value)

    def _track(self, value: Any) -> None:
        if isinstance(value, dict):
            self._track_container(cast(dict[Any, Any], value).keys())
            self._track_container(cast(dict[Any, Any], value).values())
        elif isinstance(value, BaseModel):
            if value.model_config.get("frozen"):
                self._track_all(value.__dict__.values())
            else:
                self._track_container(value.__dict__.values())
                if value.model_config.get("validate_assignment"):  # which swaps the __dict__
                    self._has_opaque_part = True
            if value.__pydantic_extra__ is not None:  # its fields that are None are stored only if they were set
                self._track_container(value.__pydantic_fields_set__)
            self._track_all([value.__pydantic_extra__, value.__pydantic_private__])
        elif isinstance(value, list | set | deque):
            self._track_container(cast(Collection[Any], value))
        elif isinstance(value, tuple | frozenset):
            self._track_all(cast(Iterable[Any], value))
        elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            self._track_container(vars(value).values())
        elif not isinstance(value, _IMMUTABLE):
            self._has_opaque_part = True

    def _track_container(self, view: Collection[Any]) -> None:
        self._views.append(view)
        self._sizes.append(len(view))
        self._contents += view
        self._track_all(view)
