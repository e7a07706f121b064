"""The defaults of models and dataclasses, by which a value can be spelt as it was before its class gained a field.

A tree does not name classes, so a class is known there by its shape: the names of its fields.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from ..errors import ValueRefused
from .tree import MAX_DEPTH, Tree, canonical, encode, fields_of

Shape = frozenset[str]


class Defaults(NamedTuple):
    """What is known of one class."""

    trees: dict[str, bytes]  # each field's default, in its canonical form
    bases: set[Shape]

    def may_have_been(self, old: Shape, new: Shape) -> bool:
        """A value with the shape of a base class is taken for one of that class, which is another value."""
        return old < new and new - old <= self.trees.keys() and old not in self.bases


def models_in(value: Any, depth: int = 0) -> Iterator[tuple[type, Shape]]:
    """The class and shape of every model and dataclass in a value."""
    if depth > MAX_DEPTH or isinstance(value, str | int | float | type):
        return
    kind: Any = value.__class__
    if hasattr(kind, "__dataclass_fields__") or isinstance(value, BaseModel):
        value = fields_of(value)
        yield kind, frozenset(value)
    if isinstance(value, Mapping):
        value = list(cast(Mapping[Any, Any], value).items())
    if isinstance(value, list | tuple | set | frozenset | deque):
        for item in cast(list[Any], value):
            yield from models_in(item, depth + 1)


def shapes_in(tree: Tree) -> Iterator[Shape]:
    """The shape of every object in a tree."""
    if tree.__class__ is dict:
        yield frozenset(tree)
        tree = list(tree.values())
    if tree.__class__ is list:
        for item in tree:
            yield from shapes_in(item)


def defaults_of(kind: type) -> Defaults:
    trees: dict[str, bytes] = {}
    for name, (default, factory) in _fields(kind).items():
        with suppress(ValueRefused, TypeError):  # a factory may want the other fields, and then has no one default
            if _is_pure(factory):
                trees[name] = canonical(encode(factory()))
            elif default is not dataclasses.MISSING and default is not PydanticUndefined:
                trees[name] = canonical(encode(default))
    return Defaults(trees, {frozenset(fields) for base in kind.__mro__[1:] if (fields := _fields(base))})


def _fields(kind: Any) -> dict[str, tuple[Any, Any]]:
    """Each field's default and its factory."""
    if fields := getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", None):
        return {name: (field.default, field.default_factory) for name, field in fields.items()}
    return {}


def _is_pure(factory: Any) -> bool:
    """A class, such as `list`, or a function that uses no name. Any other may count, or read the clock."""
    if code := getattr(factory, "__code__", None):
        return not code.co_names and not code.co_freevars
    return isinstance(get_origin(factory) or factory, type)


def without_added(tree: Tree, added: Mapping[Shape, Mapping[str, bytes]]) -> Tree:
    """The tree without the fields that were added to each shape, wherever they hold their defaults."""
    if tree.__class__ is list:
        return [without_added(item, added) for item in tree]
    if tree.__class__ is not dict:
        return tree
    fields = added.get(frozenset(tree), {})
    kept = {
        name: without_added(value, added)
        for name, value in tree.items()
        if name not in fields or canonical(value) != fields[name]
    }
    for tag in kept.keys() & {"$set", "$frozenset"}:
        kept[tag].sort(key=canonical)
    return kept
