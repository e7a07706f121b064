"""Notices a change made in place, anywhere inside a value, without copying or serialising it.

It keeps a live view of each container, and the objects that were in it. Comparing those by identity runs at C speed.
It may raise a false alarm, and never misses a change.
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
    def __init__(self, value: Any) -> None:
        self._members: list[Any] = []
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._seen: list[Any] = []
        self._blind = False
        self.extend(members(value))

    def extend(self, added: list[Any]) -> None:
        self._members += added
        self._descend(added)

    def changed(self, value: Any) -> bool:
        """Whether the value that is being watched may have been changed."""
        return self.added(value) != [] if self._members else bool(value)

    def added(self, value: Any) -> list[Any] | None:
        """The members that `value` has after those being watched, if it begins with exactly those, unchanged."""
        now, before = members(value), self._members
        if self._blind or len(now) < len(before) or not all(map(is_, before, now)):
            return None
        if self._views and not (
            list(map(len, self._views)) == self._sizes and all(map(is_, self._seen, chain.from_iterable(self._views)))
        ):
            return None
        return now[len(before) :]

    def _descend(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in SCALARS:
                self._enter(value)

    def _enter(self, value: Any) -> None:
        if isinstance(value, BaseModel):
            if value.model_config.get("frozen"):
                self._descend(value.__dict__.values())
            else:
                self._view(value.__dict__.values())
                self._blind |= bool(value.model_config.get("validate_assignment"))  # which swaps the __dict__
            self._descend([value.__pydantic_extra__, value.__pydantic_private__])
        elif isinstance(value, dict):
            self._view(cast(dict[Any, Any], value).keys())
            self._view(cast(dict[Any, Any], value).values())
        elif isinstance(value, list | set | deque):
            self._view(cast(Collection[Any], value))
        elif isinstance(value, tuple | frozenset):
            self._descend(cast(Iterable[Any], value))
        elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            self._view(vars(value).values())
        elif not isinstance(value, _IMMUTABLE):
            self._blind = True

    def _view(self, view: Collection[Any]) -> None:
        self._views.append(view)
        self._sizes.append(len(view))
        self._seen += view
        self._descend(view)
