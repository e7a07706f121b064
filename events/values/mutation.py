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
from operator import is_
from pathlib import PurePath
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel

SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_IMMUTABLE = (Enum, Decimal, UUID, date, time, timedelta, PurePath, complex)


def members(value: Any) -> list[Any]:
    """A list's items, or a dict's keys and values in turn. Anything else is its own one member."""
    kind = value.__class__
    return value if kind is list else list(chain.from_iterable(value.items())) if kind is dict else [value]


class MutationDetector:
    """Remembers a value as it is now, to tell later whether it was changed or only added to."""

    def __init__(self, value: Any) -> None:
        self._members: list[Any] = []
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._contents: list[Any] = []
        self._has_opaque_part = False
        self.extend(members(value))

    def extend(self, added: list[Any]) -> None:
        self._members += added
        self._track_all(added)

    def changed(self, value: Any) -> bool:
        """Whether `value` may differ from the one that is remembered."""
        return self.added(value) != [] if self._members else bool(value)

    def added(self, value: Any) -> list[Any] | None:
        """The members that `value` has after the remembered ones, if it begins with exactly those, unchanged."""
        now, before = members(value), self._members
        if self._has_opaque_part or len(now) < len(before) or not all(map(is_, before, now)):
            return None
        if self._views and not (
            list(map(len, self._views)) == self._sizes
            and all(map(is_, self._contents, chain.from_iterable(self._views)))
        ):
            return None
        return now[len(before) :]

    def _track_all(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in SCALARS:
                self._track(value)

    def _track(self, value: Any) -> None:
        if isinstance(value, BaseModel):
            if value.model_config.get("frozen"):
                self._track_all(value.__dict__.values())
            else:
                self._track_container(value.__dict__.values())
                if value.model_config.get("validate_assignment"):  # which swaps the __dict__
                    self._has_opaque_part = True
            self._track_all([value.__pydantic_extra__, value.__pydantic_private__])
        elif isinstance(value, dict):
            self._track_container(cast(dict[Any, Any], value).keys())
            self._track_container(cast(dict[Any, Any], value).values())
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
