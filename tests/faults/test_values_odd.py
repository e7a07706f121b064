"""Values and models that are easy to store wrongly, one case each."""

import math
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    PrivateAttr,
    create_model,
    field_serializer,
    field_validator,
)

from loopledger.engine import Loop, effect, stop
from loopledger.events.errors import BadInput, ValueRefused


class Mode(Enum):
    FAST = "fast"


class Settings(BaseModel, use_enum_values=True):
    mode: Mode = Mode.FAST
    price: Decimal = 0
    folder: Path = "out"


class Page(BaseModel):
    url: HttpUrl
    body: bytes
    visits: int = Field(default=0, exclude=True)


class Rule(BaseModel):
    pattern: re.Pattern
    body: bytes


class Counting(BaseModel):
    _uses: int = PrivateAttr(default=0)


class Open(BaseModel, extra="allow"):
    n: int = 0


@dataclass
class Fit:
    weights: np.ndarray


def looping(model, function, iterations=3, **options):
    loop = Loop("odd", state=model, stop=[stop.max_iterations(iterations)], **options)

    @loop.phase
    def change(state, ctx):
        return function(state, ctx)

    return loop


def holding(annotation, default=None):
    return create_model("Holder", held=(annotation, default))


def test_a_bounded_deque_stays_bounded(ledger):
    def slide(state, ctx):
        state.held.append(ctx.iteration)
        return {"held": state.held}

    assert list(ledger.run(looping(holding(deque[int], deque(maxlen=2)), slide)).state.held) == [2, 3]


def test_defaults_that_pydantic_never_validated_take_their_declared_types(ledger):
    expected = {"mode": "fast", "price": Decimal(0), "folder": Path("out")}
    assert repr(vars(ledger.run(looping(Settings, lambda *_: None)).state)) == repr(expected)
    nested = ledger.run(looping(holding(list[Settings], []), lambda *_: {"held": [Settings()]}))
    assert repr(vars(nested.state.held[0])) == repr(expected)


def test_a_url_leaves_the_fields_beside_it_exact(ledger):
    page = Page(url="https://example.com", body=b"\xff", visits=3)
    assert ledger.run(looping(holding(Page | None), lambda *_: {"held": page})).state.held == page


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (str, "\ud83d" + "\ude00", r"state\.held cannot.*surrogate pair"),
        (set[int], {"1"}, r"state\.held cannot.*'1'"),
        (dict[int, int], {1: 1, "1": 2}, r"state\.held\['1'\] cannot.*this key"),
        (dict[int, Any], {10**5000: print}, r"state\.held\[a huge number\]"),
        (defaultdict[str, int], defaultdict(lambda: 5), r"state\.held cannot.*default_factory"),
        (Annotated[str, AfterValidator(lambda key: {}[key])], "a", r"state\.held cannot.*validator raised KeyError"),
        (Literal[Mode.FAST], Mode.FAST, r"state\.held cannot.*could not be read back"),
        (Rule, Rule(pattern="a", body=b"\xff"), r"state\.held\.pattern cannot"),
    ],
    ids=lambda part: part if isinstance(part, str) and part.isascii() else type(part).__name__,
)
def test_what_would_come_back_changed_is_refused_with_its_path(ledger, annotation, value, problem):
    model = create_model("Holder", held=(annotation, ...))
    with pytest.raises(ValueRefused, match=problem):
        ledger.run(looping(model, lambda *_: None), model.model_construct(held=value))


def test_a_subclass_of_the_state_does_not_lose_its_fields_in_silence(ledger):
    model = holding(int, 0)
    wider = create_model("Wider", __base__=model, more=(int, 1))
    with pytest.raises(ValueRefused, match="Wider has the field 'more'"):
        ledger.run(looping(model, lambda *_: None), wider())
    with pytest.raises(ValueRefused, match="Wider has the field 'more'"):
        ledger.run(looping(model, lambda *_: wider()))


def test_a_private_attribute_changed_in_place_is_noticed(ledger):
    with pytest.raises(BadInput, match=r"changed state\.held in place"):
        ledger.run(looping(holding(Counting, Counting()), lambda state, _: setattr(state.held, "_uses", 1)))


def test_extra_fields_can_be_returned_and_not_changed_in_place(ledger):
    loop = looping(Open, lambda state, ctx: {"seen": [*state.seen, ctx.iteration], "empty": None})
    assert ledger.run(loop, {"seen": [], "$a": 1}).state.model_extra == {"seen": [1, 2, 3], "$a": 1, "empty": None}
    for edit in (lambda s, _: s.seen.append(1), lambda s, _: setattr(s, "b", 1), lambda s, _: delattr(s, "seen")):
        with pytest.raises(BadInput, match=r"changed state\.(seen|b) in place"):
            ledger.run(looping(Open, edit), {"seen": []})


def test_a_field_whose_alias_is_the_name_of_another_keeps_its_own_value(ledger):
    class Crossed(Open):
        id: int = Field(default=0, alias="key")
        key: int = Field(default=0, alias="id")

    state = ledger.run(looping(Crossed, lambda *_: {"id": 1, "key": 2})).state
    assert (state.id, state.key) == (1, 2)


def test_an_annotated_validator_sees_the_other_fields(ledger):
    capped = Annotated[int, AfterValidator(lambda value, info: min(value, info.data["most"]))]
    model = create_model("Capped", most=(int, 2), n=(capped, 0))
    assert ledger.run(looping(model, lambda state, _: {"n": state.n + 1})).state.n == 2


def test_a_class_that_the_model_itself_serializes_need_not_be_returned(ledger):
    class Version:
        def __init__(self, text):
            self.text = text

    class Release(BaseModel, arbitrary_types_allowed=True):
        version: Version

        @field_validator("version", mode="before")
        @classmethod
        def read(cls, value):
            return Version(value) if isinstance(value, str) else value

        @field_serializer("version")
        def write(self, value):
            return value.text

    assert ledger.run(looping(Release, lambda *_: None), {"version": "1.2"}).state.version.text == "1.2"


def test_a_call_takes_an_address_and_gives_arrays_inside_other_types(ledger):
    fit, got = effect(lambda host: [Fit(np.ones(2))], returns=list[Fit]), []
    ledger.run(looping(Open, lambda _, ctx: got.extend(ctx.call(fit, IPv4Address("192.0.2.1"))), 1))
    assert got[0].weights.tolist() == [1, 1]


@pytest.mark.parametrize("value", [math.inf, time(1, 2, 3, 4, UTC), datetime(2025, 1, 2)])
def test_a_fork_and_an_answer_take_what_the_type_takes(ledger, value):
    loop = looping(holding(type(value) | None), lambda _, ctx: {"held": ctx.ask("Which?", type(value))}, 1)
    ledger.run(loop, id="a")
    assert ledger.fork("a", "b", at=1, state={"held": value}).state == {"held": value}
    with pytest.raises(BadInput, match="does not fit"):
        ledger.answer("a", "noon")
    ledger.answer("a", value)
    assert ledger.resume(loop, "a").state.held == value


def test_a_fork_takes_a_date_from_before_standard_time(ledger):
    early = datetime(1850, 1, 2, tzinfo=ZoneInfo("Europe/Paris"))
    ledger.start(looping(holding(datetime | None), lambda *_: None), id="a")
    assert ledger.fork("a", "b", state={"held": early}).state == {"held": early}


def test_a_fork_takes_keys_of_an_enum_of_numbers(ledger):
    level = IntEnum("Level", ["LOW"])
    ledger.start(looping(holding(dict[level, int], {}), lambda *_: None), id="a")
    assert ledger.fork("a", "b", state={"held": {level.LOW: 5}}).state == {"held": {1: 5}}
    with pytest.raises(BadInput, match="does not fit"):
        ledger.fork("a", "c", state={"held": {2: 5}})


def test_a_migration_can_extend_bytes_while_a_secret_is_set(ledger, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "0123456789abcdef")
    ledger.start(looping(holding(bytes, b"x" * 900), lambda *_: None), id="a")
    longer = looping(holding(bytes | None), lambda *_: None, migrate=lambda old: {"held": old["held"] + b"y"})
    assert ledger.resume(longer, "a").state.held == b"x" * 900 + b"y"
