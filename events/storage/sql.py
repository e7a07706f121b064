"""The little that SQL which both databases understand needs of a connection."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Execute(Protocol):
    def __call__(self, statement: str, /, *values: object) -> list[Any]:
        """Each `?` stands for a value. Gives the rows, if there are any."""
        ...


class Sql(Protocol):
    def select(self, statement: str, /, *values: object) -> list[Any]:
        """A table that a reader cannot have is empty to them."""
        ...

    def change(self, work: Callable[[Execute], T], /, *, wake: bool = False, synced: bool = True) -> T:
        """In one transaction, which may be tried again. With `wake`, workers are then told to look at the schedule."""
        ...
