"""A state's fields while a run is folded. Appending to a list takes no copy of it, until someone asks for its tree."""

from functools import cached_property
from typing import Any, TypeAlias

from ..events.values.delta import patch
from ..events.values.tree import Tree


class Grown:
    """A list, as the first items of one that its later versions share and add to."""

    def __init__(self, shared: list[Tree]) -> None:
        self.shared, self.length = shared, len(shared)

    @cached_property
    def tree(self) -> list[Tree]:
        return self.shared[: self.length]

    def __eq__(self, other: object) -> bool:
        return self.tree == tree_of(other)

    def __repr__(self) -> str:
        return repr(self.tree)


Fields: TypeAlias = dict[str, Any]  # each a tree or a `Grown`


def tree_of(field: Any) -> Tree:
    return field.tree if field.__class__ is Grown else field


def trees_of(fields: Fields) -> dict[str, Tree]:
    """The very same dict if it holds only trees."""
    return {name: tree_of(field) for name, field in fields.items()} if Grown in map(type, fields.values()) else fields


def patched(field: Any, delta: dict[str, Any]) -> Tree | Grown:
    match delta.get("$parts"):
        case [[0, int(length)], {"new": items}]:
            if field.__class__ is Grown and items.__class__ is list and field.length == length == len(field.shared):
                field.shared += items
                return Grown(field.shared)
            tree = patch(tree_of(field), delta)
            return Grown(tree) if tree.__class__ is list else tree
        case _:
            return patch(tree_of(field), delta)
