"""Trees: Python values as JSON, with tags for what JSON lacks.

A tag is an object whose only key starts with one `$`, such as `{"$tuple": [1, 2]}`. A user's key that starts with `$`
is stored with a second `$` in front, so no dictionary can be taken for a tag. Models and dataclasses become objects of
their fields, and enums their values: those types come back from the declared type, in `codec.py`.

Trees are shared between events, projections and snapshots, so nothing ever changes one in place.
"""

import dataclasses
import json
import math
import re
import sys
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, TypeAlias, cast
from uuid import UUID
from zoneinfo import ZoneInfo

import orjson
from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError

from ..errors import ValueRefused
from .frames import as_data, from_data, pandas_kind
from .paths import step_into

Tree: TypeAlias = Any

MAX_DEPTH = 100
_SEQUENCES: dict[str, Any] = {"$tuple": tuple, "$deque": deque, "$set": set, "$frozenset": frozenset}
_KNOWN_BY_TEXT = ("ipaddress", "fractions", "zoneinfo", "pydantic.networks")  # the declared type reads the text back
_PADDING = 256  # how many times larger than its items an array may be, so that a small tag cannot fill the memory


class UnknownType(ValueRefused):
    """A value of a class that has no tag. Its declared type may still know how to write it."""

    def under(self, parent: str) -> "UnknownType":
        return UnknownType(self.why, parent + self.path)


class Exact(dict[str, Any]):
    """The fields of a model or dataclass, with the name of its class. See `exact.py`."""

    def __init__(self, name: str = "", fields: Any = ()) -> None:
        super().__init__(fields)
        self.name = name


@dataclasses.dataclass
class Pandas:
    """Makes a `Timestamp` come back as one. As an argument, it is only the `datetime` that it also is."""

    value: Any


def encode(value: Any, depth: int = 0) -> Tree:
    """The tree of a value. It shares nothing mutable with the value."""
    kind = value.__class__
    if kind is str:
        return value if value.isascii() or _is_unicode(value) else _broken_text(value)
    if kind is int:
        return value if -(2**63) <= value < 2**63 else {"$int": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if value is None or kind is bool:
        return value
    if depth >= MAX_DEPTH:
        raise ValueRefused(f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if kind is list:
        return _items(value, depth)
    if kind is dict:
        return _mapping(value, depth)
    return _other(value, depth)


def encode_at(value: Any, path: str) -> Tree:
    """`encode`, where a refusal names the value by this path."""
    try:
        return encode(value)
    except ValueRefused as refusal:
        raise refusal.under(path) from None


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:  # a lone surrogate
        return False
    return True


def _broken_text(text: str) -> Tree:
    if json.loads(body := json.dumps(text)) != text:
        raise ValueRefused("it holds the two halves of a surrogate pair, which would come back as one character")
    return {"$text": body}


def _items(values: Iterable[Any], depth: int) -> list[Tree]:
    items: list[Tree] = []
    try:
        for value in values:
            items.append(encode(value, depth + 1))
    except ValueRefused as refusal:
        raise refusal.under(f"[{len(items)}]") from None
    return items


def _mapping(mapping: Mapping[Any, Any], depth: int) -> Tree:
    key = None
    tree: dict[str, Tree] = {}
    try:
        for key, value in mapping.items():
            if type(key) is not str or not (key.isascii() or _is_unicode(key)):
                break
            tree["$" + key if key[:1] == "$" else key] = encode(value, depth + 1)
        else:
            return tree
        pairs: list[Tree] = []
        for key, value in mapping.items():
            # It counts as two levels, since it takes three of JSON's, and orjson stops at 254.
            pairs.append([encode(key, depth + 2), encode(value, depth + 2)])
        return {"$map": pairs}
    except ValueRefused as refusal:
        raise refusal.under(step_into(key)) from None


def fields_of(model: Any) -> dict[str, Any]:
    """What a model or dataclass holds, by field name."""
    if not isinstance(model, BaseModel):
        return {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    held = model.__dict__
    fields = {name: held[name] for name in type(model).__pydantic_fields__ if name in held}
    extra = model.__pydantic_extra__
    if extra is None:
        return fields
    # Models that allow extras mirror an API's replies, where a key that was absent must not come back as null.
    given = model.__pydantic_fields_set__
    return {name: value for name, value in fields.items() if value is not None or name in given} | extra


def _model(model: BaseModel, depth: int) -> Tree:
    try:
        if isinstance(model, RootModel):
            return encode(cast(Any, model).root, depth + 1)
        return _mapping(fields_of(model), depth)
    except UnknownType as unknown:
        try:
            return encode(model.model_dump(mode="json", round_trip=True, by_alias=False, warnings=False), depth)
        except (PydanticSerializationError, ValueError):
            raise unknown from None


def _other(value: Any, depth: int) -> Tree:
    kind = value.__class__
    if isinstance(value, BaseModel):
        return _model(value, depth)
    if kind is Exact:
        return {"$as": {"class": value.name, "fields": _mapping(value, depth + 2)}}
    if kind is Pandas or pandas_kind(value) in ("DataFrame", "Series"):
        return {"$pandas": encode(as_data(value.value if kind is Pandas else value), depth + 1)}
    if isinstance(value, Enum):
        return encode(value.value, depth)
    if hasattr(kind, "get_secret_value"):
        raise ValueRefused("it is a secret. Pass it through deps=, or as an argument of a call")
    if dataclasses.is_dataclass(kind):
        return _mapping(fields_of(value), depth)
    for tag, container in _SEQUENCES.items():
        if isinstance(value, container):
            items = _items(value, depth)
            if container is deque and value.maxlen is not None:
                return {"$window": [*items, value.maxlen]}
            return {tag: sorted(items, key=canonical) if tag.endswith("set") else items}
    if isinstance(value, Mapping):
        return _mapping(cast(Mapping[Any, Any], value), depth)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _numpy(value, depth)
    if isinstance(value, list):
        return _items(cast(list[Any], value), depth)
    return _scalar(value)


def _numpy(value: Any, depth: int) -> Tree:
    if value.dtype.kind not in "biufU" or (value.dtype.kind == "f" and value.dtype.itemsize > 8):
        raise ValueRefused(f"numpy values of dtype {value.dtype} are not supported")
    if type(value).__name__ != "ndarray" and value.shape == ():
        return {"$scalar": [value.dtype.str, encode(value.item())]}
    return {"$array": [value.dtype.str, list(value.shape), _items(value.ravel().tolist(), depth)]}


def _scalar(value: Any) -> Tree:
    match value:
        case bytes() | bytearray():
            return {"$bytes": b64encode(value).decode()}
        case datetime() | time():
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return {"$datetime" if isinstance(value, datetime) else "$time": [value.isoformat(), zone, value.fold]}
        case date():
            return {"$date": value.isoformat()}
        case timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        case Decimal():
            return {"$decimal": str(value)}
        case UUID():
            return {"$uuid": str(value)}
        case PurePath():
            return {"$path": encode(str(value))}
        case complex():
            return {"$complex": repr(value)}
        case str():
            return encode(str.__str__(value))
        case int() | float():
            return encode(value.real)
        case _ if value.__class__.__module__ in _KNOWN_BY_TEXT:
            return encode(str(value))
        case _:
            raise UnknownType(f"a {type(value).__name__} is not data. Use a model, a dataclass or JSON values")


def _zoned(parse: Callable[[str], Any]) -> Callable[[Any], Any]:
    def read(body: Any) -> Any:
        text, zone, fold = body
        moment = parse(text).replace(fold=fold)
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment

    return read


def _array(dtype: str, shape: list[int], items: list[Tree]) -> Any:
    import numpy

    values = decode(items)
    if not re.fullmatch(r"[<>|]([biuf][1248]|U\d{1,8})", dtype):
        raise ValueError(f"dtype {dtype!r:.30}")
    element = {"b": bool, "f": float, "U": str}.get(dtype[1], int)
    if type(values) is not list or any(type(value) is not element for value in cast(list[Any], values)):
        raise ValueError(f"its items are not of the dtype {dtype}")
    held = len(items) + (sum(map(len, cast(list[str], values))) if element is str else 0)
    width = max(int(dtype[2:]), *map(len, cast(list[str], values)), 0) if element is str else 1
    if max(width * len(items), math.prod(takewhile(bool, map(int, shape[:64])))) > _PADDING * max(held, 1):
        raise ValueError(f"the array is over {_PADDING} times as large as what it holds")
    return numpy.array(values, dtype=dtype).reshape(shape)


def _decimal(text: str) -> Decimal:
    if abs((number := Decimal(text)).adjusted()) > 999_999:  # as an integer, it would take minutes to work out
        raise ValueError("its exponent has over 6 digits")
    return number


class _Record(dict[Any, Any]):
    """A frozen model or dataclass as plain data, where it is a set's member or a key."""

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(canonical(encode(self)))


def _member(value: Any) -> Any:
    kind = value.__class__
    return _Record(value) if kind is dict else tuple(map(_member, value)) if kind is tuple else value


_READERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": lambda body: tuple(decode(body)),
    "$deque": lambda body: deque(decode(body)),
    "$window": lambda body: deque(decode(body[:-1]), body[-1]),
    "$set": lambda body: set(map(_member, decode(body))),
    "$frozenset": lambda body: frozenset(map(_member, decode(body))),
    "$map": lambda body: {_member(decode(key)): decode(value) for key, value in body},
    "$int": lambda body: int(body, 16),
    "$float": float,
    "$complex": complex,
    "$text": lambda body: str(json.loads(body)),
    "$bytes": b64decode,
    "$datetime": _zoned(datetime.fromisoformat),
    "$time": _zoned(time.fromisoformat),
    "$date": date.fromisoformat,
    "$timedelta": lambda body: timedelta(*body),
    "$decimal": _decimal,
    "$uuid": UUID,
    "$path": lambda body: Path(decode(body)),
    "$as": lambda body: Exact(str(body["class"]), decode(body["fields"]).items()),
    "$pandas": lambda body: from_data(decode(body)),
    "$array": lambda body: _array(*body),
    "$scalar": lambda body: _array(body[0], [1], [body[1]])[0],
}


def tag_of(tree: dict[str, Tree]) -> str | None:
    """The tag that an object is, if it is one."""
    if len(tree) == 1:
        (key,) = tree
        if key[:1] == "$" and key[:2] != "$$":
            return key
    return None


def decode(tree: Tree) -> Any:
    """The plain data that a tree stands for, in new containers."""
    kind = tree.__class__
    if kind is list:
        return [decode(item) for item in tree]
    if kind is not dict:
        return tree
    tag = tag_of(tree)
    if tag is None:
        return {key[1:] if key[:1] == "$" else key: decode(value) for key, value in tree.items()}
    if tag not in _READERS:
        raise ValueRefused(f"its tag {tag!r} is unknown to this version of loopledger")
    try:
        return _READERS[tag](tree[tag])
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, OSError, RecursionError) as error:
        raise ValueRefused(f"its {tag} cannot be read back ({error})") from None


_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def canonical(tree: Tree) -> bytes:
    """The same bytes for equal trees, in any key order. Unlike orjson's, json's floats never change."""
    return _sorted_json(tree).encode()


def identical(one: Tree, other: Tree) -> bool:
    """Whether two trees are the same, where `1`, `1.0` and `True` differ and so do two orders of keys."""
    return one is other or (one == other and orjson.dumps(one) == orjson.dumps(other))
