"""Hypothesis strategies for declared types, each with a strategy for its values, all of which must be storable."""

import dataclasses
import enum
from collections import OrderedDict, deque
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

T = TypeVar("T")


class Kind(NamedTuple):
    annotation: Any
    values: st.SearchStrategy

    def __repr__(self):
        return repr(self.annotation)


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


class Size(enum.StrEnum):
    SMALL = "s"
    LARGE = "l"


class Cell(BaseModel, frozen=True):
    row: int
    label: str = Field(default="", alias="Label")


@dataclasses.dataclass(frozen=True, slots=True)
class Spot:
    x: int
    marks: tuple[str, ...]


class Pair(NamedTuple):
    left: int
    right: bytes


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


class Box(BaseModel, Generic[T], arbitrary_types_allowed=True):
    item: T


class Node(BaseModel):
    weight: float
    children: list["Node"]


TEXT = st.text(max_size=6) | st.sampled_from(["$", "$$a", "$tuple", "$keys", "$parts", "\0", "é\u2028", "a" * 400])
ODD_TEXT = TEXT | st.just("lone \udc80")
INTEGERS = st.integers() | st.sampled_from([2**63, -(2**63), -(2**63) - 1, 2**64, 10**400])
FLOATS = st.floats(allow_nan=False)
ZONES = st.sampled_from([None, UTC, ZoneInfo("Europe/Paris"), timezone(-timedelta(hours=3, minutes=30))])
NUMBERS = st.sampled_from([1, 1.0, True, 0, -0.0, False])
LOOSE = st.recursive(
    st.none() | NUMBERS | INTEGERS | FLOATS | ODD_TEXT | st.binary(max_size=3) | st.just(np.float32(0.1)),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(TEXT | NUMBERS, inner, max_size=3),
    max_leaves=5,
)
NODES = st.recursive(
    st.builds(Node, weight=FLOATS, children=st.just([])),
    lambda inner: st.builds(Node, weight=FLOATS, children=st.lists(inner, max_size=2)),
    max_leaves=3,
)

HASHABLE = [
    Kind(int, INTEGERS),
    Kind(str, ODD_TEXT),
    Kind(float, FLOATS),
    Kind(bool, st.booleans()),
    Kind(bytes, st.binary(max_size=6)),
    Kind(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Kind(Fraction, st.fractions()),
    Kind(UUID, st.uuids()),
    Kind(Path, st.sampled_from(["a/b", "/", "../é", "$x"]).map(Path)),
    Kind(date, st.dates()),
    Kind(time, st.times(timezones=ZONES)),
    Kind(datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)),
    Kind(timedelta, st.timedeltas()),
    Kind(IPv4Address, st.ip_addresses(v=4)),
    Kind(Colour, st.sampled_from(Colour)),
    Kind(Size, st.sampled_from(Size)),
    Kind(Pair, st.builds(Pair, INTEGERS, st.binary(max_size=2))),
    Kind(Cell, st.builds(Cell, row=INTEGERS, Label=TEXT)),
    Kind(Spot, st.builds(Spot, INTEGERS, st.tuples(TEXT))),
    Kind(tuple[Cell, int], st.tuples(st.builds(Cell, row=INTEGERS), INTEGERS)),
]
LEAVES = [
    *HASHABLE,
    Kind(Any, LOOSE),
    Kind(int | float | bool, NUMBERS),
    Kind(str | bytes | None, st.none() | TEXT | st.binary(max_size=2)),
    Kind(HttpUrl, st.just(HttpUrl("https://example.com/a?b=1"))),
    Kind(Annotated[str, AfterValidator(str.strip)], TEXT.map(str.strip)),
    Kind(Annotated[Cat | Dog, Field(discriminator="kind")], st.builds(Cat) | st.builds(Dog, lives=INTEGERS)),
    Kind(Node, NODES),
    Kind(
        np.ndarray, arrays(st.sampled_from(["f4", "f8", "i1", "u8", "?", "U3"]), array_shapes(max_side=2, min_side=0))
    ),
]


def _several(values):
    return st.lists(values, max_size=3)


def _containers(inner, key):
    of, values = inner
    pairs = st.dictionaries(key.values, values, max_size=3)
    record = dataclasses.make_dataclass("Record", [("held", of)])
    return [
        Kind(list[of], _several(values)),
        Kind(Sequence[of], _several(values)),
        Kind(tuple[of, ...], _several(values).map(tuple)),
        Kind(tuple[key.annotation, of], st.tuples(key.values, values)),
        Kind(deque[of], st.builds(deque, _several(values), st.sampled_from([None, 2]))),
        Kind(set[key.annotation], st.sets(key.values, max_size=3)),
        Kind(frozenset[key.annotation], st.frozensets(key.values, max_size=3)),
        Kind(dict[key.annotation, of], pairs),
        Kind(dict[str, of], st.dictionaries(TEXT, values, max_size=3)),
        Kind(OrderedDict[key.annotation, of], pairs.map(OrderedDict)),
        Kind(of | None, st.none() | values),
        Kind(Box[of], st.builds(Box[of], item=values)),
        Kind(record, st.builds(record, values)),
    ]


class Bare(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)


class Strict(Bare, strict=True): ...


class Open(Bare, extra="allow"): ...


class Frozen(Bare, frozen=True): ...


class Camel(Bare, alias_generator=to_camel): ...


class Assigned(Bare, validate_assignment=True): ...


class Computed(Bare, extra="forbid"):
    @computed_field
    @property
    def derived(self) -> int:
        return 1


class ChecksFields(Bare):
    @field_validator("*")
    @classmethod
    def passes(cls, value):
        return value


class ChecksWhole(Bare):
    @model_validator(mode="after")
    def passes(self):
        return self


class LooseDefaults(Bare):
    ratio: float = 0
    price: Decimal = 0
    folder: Path = "out"
    span: tuple[int, ...] = [1]


TRAITS = [Bare, Strict, Open, Frozen, Camel, Assigned, Computed, ChecksFields, ChecksWhole, LooseDefaults]


def model_of(traits, **fields):
    bases = tuple(traits) if traits and Bare not in traits else (Bare,)
    model = create_model("Made", __base__=bases, **{name: (kind.annotation, ...) for name, kind in fields.items()})
    extra = {"$more": [1, 1.0]} if model.model_config.get("extra") == "allow" else {}
    if issubclass(model, LooseDefaults):  # those of an initial state are left to their defaults, in their own test
        extra |= {"ratio": 0.0, "price": Decimal(0), "folder": Path("out"), "span": (1,)}
    given = st.fixed_dictionaries({name: kind.values for name, kind in fields.items()})
    return Kind(model, given.map(lambda values: model.model_validate(values | extra, by_name=True)))


traits = st.lists(st.sampled_from(TRAITS), max_size=2, unique=True)
kinds = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(_containers, inner, st.sampled_from(HASHABLE)).flatmap(st.sampled_from)
        | st.builds(model_of, traits, first_field=inner, second=inner)
    ),
    max_leaves=4,
)


def exactly(value):
    """A form in which values are equal only if their types, keys' order, zones and bounds are too."""
    if isinstance(value, BaseModel):
        body = exactly(dict(sorted(vars(value).items())) | (value.model_extra or {}))
    elif dataclasses.is_dataclass(value):
        body = [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        body = [exactly(pair) for pair in value.items()]
    elif isinstance(value, set | frozenset):
        body = sorted(repr(exactly(item)) for item in value)
    elif isinstance(value, list | tuple | deque):
        body = [getattr(value, "maxlen", None), *map(exactly, value)]
    elif isinstance(value, np.ndarray):
        body = value.dtype.str, value.shape, repr(value.tolist())
    else:
        body = repr(value)
    return type(value), body
