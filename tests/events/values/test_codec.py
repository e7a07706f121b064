import dataclasses
import enum
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import orjson
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PydanticSchemaGenerationError, RootModel, SecretStr

from loopledger.events.errors import ValueRefused
from loopledger.events.values.codec import Codec, json_only
from loopledger.events.values.state import StateCodec
from loopledger.events.values.tree import decode, encode
from loopledger.events.values.untagged import jsonable


class Colour(enum.Enum):
    RED = 1


class Pair(NamedTuple):
    left: int
    right: str


@dataclasses.dataclass
class Spot:
    x: float
    tags: frozenset[str]


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Aliased(BaseModel):
    model_config = ConfigDict(strict=True)
    user_name: str = Field(alias="userName")
    hidden: int = Field(default=0, exclude=True)
    colour: Colour = Colour.RED


class Host(BaseModel):
    address: IPv4Address


def stored(annotation, value):
    codec = Codec(annotation)
    tree, _ = codec.write(value)
    return codec.read(orjson.loads(orjson.dumps(tree)))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, math.inf),
        (int, -(10**5000)),
        (bytes, b"\x00\xff"),
        (tuple[int, str], (1, "a")),
        (set[tuple[int, int]], {(2, 1), (1, 2)}),
        (dict[int, str], {2: "b", 1: "a"}),
        (dict[str, Any], {"$tuple": [1]}),
        (dict[str, Any], {"$$x": {"$keys": {}}, "b": 1, "a": True}),
        (list[int | float | bool], [1, 1.0, True]),
        (Decimal, Decimal("1.10")),
        (UUID, UUID(int=7)),
        (Path, Path("a/b")),
        (datetime, datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))),
        (date, date(2025, 1, 2)),
        (time, time(1, 2, 3, 4)),
        (timedelta, timedelta(days=-3, microseconds=1)),
        (Colour, Colour.RED),
        (dict[Colour, int], {Colour.RED: 1}),
        (Pair, Pair(1, "a")),
        (Spot, Spot(1.5, frozenset("a"))),
        (deque[int], deque([1, 2])),
        (Counter[str], Counter("aab")),
        (Aliased, Aliased(userName="a", hidden=3)),
        (RootModel[list[int]], RootModel[list[int]]([1])),
        (Host, Host(address="127.0.0.1")),
        (Any, "lone \ud800 surrogate"),
        (Any, np.float32(0.1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_equal_and_of_its_type(annotation, value):
    back = stored(annotation, value)
    assert back == value
    assert type(back) is type(value)
    assert orjson.dumps(encode(back)) == orjson.dumps(encode(value))


def test_an_array_keeps_its_shape_and_dtype():
    back = stored(np.ndarray, np.array([[1, np.inf]], dtype="float32"))
    assert (back.tolist(), back.dtype) == ([[1, math.inf]], np.float32)


def test_an_iterable_comes_back_as_a_list_that_can_be_read_twice():
    assert stored(dict[str, Iterable[int]], {"a": [1, 2]}) == {"a": [1, 2]}


def test_validation_may_build_the_declared_type_from_an_equal_value():
    assert repr(stored(list[float], (1,))) == "[1.0]"
    assert stored(Cat, {"name": "a"}) == Cat(name="a")


@pytest.mark.parametrize(
    ("annotation", "value", "path"),
    [
        (list[int], [1, "x"], "[1]"),
        (list[int], [1, "2"], "[1]"),
        (list[str], {"a", "b"}, ""),
        (list[Cat], [{"name": "a", "nmae": "b"}], "[0].nmae"),
        (dict[str, Any], {"a": [Cat(name="a")]}, ".a[0]"),
        (dict[str, Any], {"a": object()}, ".a"),
        (dict[str, Any], {"a": Colour.RED}, ".a"),
        (list[Annotated[str, AfterValidator(lambda text: text + "!")]], ["a"], "[0]"),
        (list[SecretStr], [SecretStr("hidden")], "[0]"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused_with_its_path(annotation, value, path):
    with pytest.raises(ValueRefused) as refusal:
        Codec(annotation).write(value)
    assert refusal.value.path == path


@pytest.mark.parametrize("value", [(1,), {1}, {1: 2}, b"x", math.inf, math.nan, Cat(name="a")])
def test_without_a_type_only_json_passes(value):
    with pytest.raises(ValueRefused, match=r"a\[0\] cannot be stored"):
        json_only({"a": [value]})


def test_nesting_stops_at_100_levels():
    value = []
    for _ in range(99):
        value = [value]
    assert decode(json_only(value)) == value
    with pytest.raises(ValueRefused, match="100 levels"):
        json_only([value])


def test_an_unknown_tag_is_refused_by_name():
    with pytest.raises(ValueRefused, match=r"\$future"):
        decode({"$future": 1})


def test_jsonable_has_no_tags():
    value = {"a": (1, {2}), "b": {3: math.inf}, "$c": date(2025, 1, 2)}
    assert jsonable(value) == {"a": [1, [2]], "b": {"3": "inf"}, "$c": "2025-01-02"}


@pytest.mark.parametrize("default", ["'type': 'generator' 'with-info'", {"type": "generator"}, {"type": "with-info"}])
def test_a_default_that_reads_like_a_schema_changes_nothing(default):
    class Model(BaseModel):
        note: Any = default
        count: Annotated[int, AfterValidator(abs)] = 0

    given = Model(note=(notes := ["a"]))
    assert Codec(Model).write(given)[1] == given
    assert given.note is notes
    assert StateCodec(Model).by_field


def test_a_field_may_have_the_name_of_a_part_of_a_schema():
    class Model(BaseModel):
        type: str = "a"
        default: Iterable[int]
        metadata: Annotated[int, AfterValidator(lambda value, info: value)] = 0

    assert stored(Model, {"default": [1, 2]}).default == [1, 2]
    assert not StateCodec(Model).by_field


def test_a_class_that_is_only_named_like_an_array_is_refused():
    with pytest.raises(PydanticSchemaGenerationError):
        Codec(type("ndarray_reader", (), {"__module__": "numpy"}))


def test_a_value_that_only_prints_like_its_default_is_checked():
    class Inner(BaseModel):
        hidden: Any = Field(default=None, repr=False)

    class Model(BaseModel):
        inner: Inner = Inner()

    with pytest.raises(ValueRefused, match="a Cat would come back as a dict"):
        Codec(Model).write(Model(inner=Inner(hidden=Cat(name="a"))))


def test_a_default_factory_is_judged_by_what_it_makes():
    assert stored(defaultdict[str, int], defaultdict(lambda: 0))["a"] == 0
    with pytest.raises(ValueRefused, match="default_factory"):
        stored(defaultdict[str, int], defaultdict(lambda: 1))
