"""Models and dataclasses that their declared type alone would not bring back: a subclass, or one that `__init__`
changes.

Such a record is stored with the name of its class. The name only chooses among the classes in the declared type and
their subclasses that are already loaded. Nothing is ever imported by it.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, cast, get_type_hints

from pydantic import BaseModel, RootModel

from ..errors import ValueRefused
from .frames import pandas_kind
from .schemas import nodes
from .tree import Exact, Pandas, encode, fields_of

Validate = Callable[[Any, Any], Any]  # a value, as a declared type


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(value.__class__)


def other_attributes(record: Any) -> dict[str, Any]:
    """The data that a dataclass holds besides its fields, as when `__post_init__` sets it."""
    held = {} if isinstance(record, BaseModel) else getattr(record, "__dict__", {})
    return only_data(
        {
            name: value
            for name, value in held.items()
            if name not in record.__dataclass_fields__ and not hasattr(record.__class__, name)
        }
    )


def only_data(values: dict[str, Any]) -> dict[str, Any]:
    """Without locks, clients and the like, which are made anew and not compared."""
    data: dict[str, Any] = {}
    for name, value in values.items():
        with suppress(ValueRefused):
            encode(value)
            data[name] = value
    return data


def _parts(value: Any) -> dict[Any, Any]:
    kind: type = value.__class__
    if kind is list or kind is tuple:
        return dict(enumerate(cast(Sequence[Any], value)))
    if issubclass(kind, dict):
        return value
    return fields_of(value) if is_record(value) and not issubclass(kind, RootModel) else {}


def _rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    return (
        list(parts.values())
        if value.__class__ is list
        else tuple(parts.values())
        if value.__class__ is tuple
        else parts
    )


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Classes:
    """Those that a declared type can stand for."""

    def __init__(self, schema: Any, validate: Validate) -> None:
        self._schema, self._validate = schema, validate

    @cached_property
    def _declared(self) -> set[type]:
        found = {node["cls"] for kind in ("model", "dataclass") for node in nodes(self._schema, kind)}
        return found - {BaseModel}

    def _named(self, name: str) -> type | None:
        def family(kind: type) -> Iterator[type]:
            yield kind
            for subclass in reversed(kind.__subclasses__()):  # the newest first, for a class that was defined again
                yield from family(subclass)

        known = [*self._declared, *(kind for declared in self._declared for kind in family(declared))]
        return next((kind for kind in known if _name(kind) == name), None)

    def unusual(self, value: Any) -> Iterator[Any]:
        """What is in a value that validation is not likely to bring back."""
        if pandas_kind(value):
            yield value
        elif is_record(value):
            fields = getattr(value, "__dataclass_fields__", {})
            is_special = fields and (
                len(fields) > len(fields_of(value)) or not all(each.init for each in fields.values())
            )
            if is_special or value.__class__ not in self._declared:
                yield value
        for part in _parts(value).values():
            yield from self.unusual(part)

    def marked(self, value: Any, marks: set[int]) -> Any:
        """The value for `encode`, where each record whose id is among `marks` names its class."""
        if pandas_kind(value):
            return Pandas(value)
        parts = _parts(value)
        changed = {key: self.marked(part, marks) for key, part in parts.items()}
        if id(value) in marks and is_record(value) and self._named(_name(value.__class__)):
            return Exact(_name(value.__class__), changed | other_attributes(value))
        return value if all(changed[key] is part for key, part in parts.items()) else _rebuilt(value, changed)

    def built(self, plain: Any) -> Any:
        """Plain data, with an instance for each record that names its class."""
        if not isinstance(plain, dict | list | tuple):
            return plain
        parts = _parts(plain)
        changed = {key: self.built(part) for key, part in parts.items()}
        if isinstance(plain, Exact):
            return self._instance(plain.name, changed)
        return (
            cast(Any, plain) if all(changed[key] is part for key, part in parts.items()) else _rebuilt(plain, changed)
        )

    def _instance(self, name: str, fields: dict[str, Any]) -> Any:
        kind: Any = self._named(name)
        if kind is None:
            raise ValueRefused(f"its class {name:.200} is not one that its declared type has. Import that class first")
        if BaseModel in kind.__mro__:
            return put_back(fields, self._validate(fields, kind))
        record: Any = cast(Any, object).__new__(kind)
        hints = get_type_hints(kind)
        for field, value in fields.items():
            if field in hints and field in kind.__dataclass_fields__:
                value = put_back(value, self._validate(value, hints[field]))
            elif hasattr(kind, field):
                raise ValueRefused(f"its class has no field {field!r:.60}")
            object.__setattr__(record, field, value)
        return record


def put_back(given: Any, valid: Any) -> Any:
    """A validator may have swapped one of the instances in `given` for another."""
    if is_record(given):
        return given
    parts, theirs = _parts(given), _parts(valid)
    for key in parts.keys() & theirs.keys():
        if (part := put_back(parts[key], theirs[key])) is not theirs[key]:
            if is_record(valid):
                object.__setattr__(valid, key, part)
            else:
                theirs = theirs | {key: part}
                valid = _rebuilt(valid, theirs)
    return valid


def differing(sent: Any, back: Any, is_same: Callable[[Any, Any], bool]) -> Iterator[Any]:
    """The innermost records in `sent` that did not come back as they were."""
    if is_same(sent, back):
        return
    ours, theirs = _parts(sent), _parts(back) if sent.__class__ is back.__class__ else {}
    inner = [each for key in ours.keys() & theirs.keys() for each in differing(ours[key], theirs[key], is_same)]
    yield from inner or [sent] * is_record(sent)
