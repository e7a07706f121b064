"""Values of other libraries come back equal, in the state, as arguments and as results."""

import dataclasses
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
import pytest
from anthropic.types import ContentBlock, Message, TextBlock, ThinkingBlock, ToolUseBlock, Usage
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, ConfigDict, PrivateAttr, create_model
from pydantic_ai import messages as ai

from loopledger.engine import BadInput, Ledger, LedgerError, Loop, effect, stop
from loopledger.events.values.codec import Codec

PNG = b"\x89PNG\r\n\x1a\n\xff\x00"
BLOCKS = [
    ThinkingBlock(type="thinking", thinking="Hm.", signature="s"),
    TextBlock.construct(type="text", text="Hello"),
    ToolUseBlock(type="tool_use", id="t1", name="search", input={"q": [1, None]}),
]
FRAME = pd.DataFrame(
    {
        "n": [1, 2],
        "x": [0.5, np.nan],
        "text": ["é", None],
        "when": pd.to_datetime(["2026-01-01 00:00:00.000000001", None]).tz_localize("Europe/Oslo"),
        "kind": pd.Categorical(["a", "b"], ["b", "a", "c"], ordered=True),
        "maybe": pd.array([1, None], dtype="Int64"),
        "took": pd.to_timedelta([1, 2], unit="s"),
        7: [[1], {"a": 2}],
    },
    index=pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["key", None]),
)


@dataclasses.dataclass
class Scaled:
    n: int
    factor: dataclasses.InitVar[int]
    total: int = dataclasses.field(init=False)

    def __post_init__(self, factor):
        self.n *= factor
        self.total = self.n + 1


@dataclasses.dataclass
class Counted:
    items: list[int]
    seen: int = dataclasses.field(init=False, default=0)


def counted():
    value = Counted([1])
    value.seen = 5
    return value


VALUES = {
    "pydantic-ai": (
        list[ai.ModelMessage],
        [
            ai.ModelRequest(
                [
                    ai.SystemPromptPart("Be brief."),
                    ai.UserPromptPart(
                        [
                            "What is this?",
                            ai.BinaryContent(PNG, media_type="image/png"),
                            ai.ImageUrl("https://example.org/a.png"),
                        ]
                    ),
                ]
            ),
            ai.ModelResponse(
                [
                    ai.TextPart("A cat."),
                    ai.ToolCallPart("search", {"q": 1}),
                    ai.FilePart(ai.BinaryImage(PNG, media_type="image/png")),
                ]
            ),
            ai.ModelRequest([ai.ToolReturnPart("search", {"found": [1]}), ai.RetryPromptPart("Again.")]),
        ],
    ),
    "langchain": (
        list[BaseMessage],
        [
            SystemMessage("Be brief."),
            HumanMessage([{"type": "text", "text": "Hello"}]),
            AIMessage("", tool_calls=[{"name": "search", "args": {"q": 1}, "id": "t1"}]),
            ToolMessage("found", tool_call_id="t1"),
        ],
    ),
    "anthropic blocks": (list[ContentBlock], BLOCKS),
    "anthropic message": (
        Message,
        Message(
            id="m",
            content=BLOCKS,
            model="m",
            role="assistant",
            type="message",
            usage=Usage(input_tokens=1, output_tokens=2),
        ),
    ),
    "frame": (pd.DataFrame, FRAME),
    "plain frame": (pd.DataFrame, pd.DataFrame({"a": [1, 2]})),
    "empty frame": (pd.DataFrame, pd.DataFrame()),
    "series": (pd.Series, pd.Series([1.5, 2], index=pd.date_range("2026-01-01", periods=2), name="x")),
    "timestamp": (pd.Timestamp, pd.Timestamp("2026-01-01 00:00:00.000000001", tz="Europe/Oslo")),
    "numpy scalar": (np.float64, np.float64(0.5)),
    "numpy integer": (np.int32, np.int32(5)),
    "InitVar": (Scaled, Scaled(2, 3)),
    "init=False": (list[Counted], [counted()]),
}


def same(one, other):
    if isinstance(one, pd.DataFrame | pd.Series):
        (pd.testing.assert_frame_equal if one.ndim == 2 else pd.testing.assert_series_equal)(
            one, other, check_exact=True
        )
        return True
    kinds = [[*map(type, each)] if isinstance(each, list) else type(each) for each in (one, other)]
    return one == other and kinds[0] == kinds[1]


def keeping(kind, value, returns=None):
    model = create_model("Held", __config__=ConfigDict(arbitrary_types_allowed=True), held=(kind | None, None))
    loop = Loop("values", state=model, stop=[stop.max_iterations(2)])

    @loop.phase
    def keep(state, ctx):
        given = value if state.held is None else state.held
        return {"held": ctx.call(effect(lambda held: held, returns=returns), given)}

    return loop


@pytest.mark.parametrize("name", VALUES)
def test_a_value_that_users_hold_comes_back_equal(tmp_path, name):
    kind, value = VALUES[name]
    for _ in range(2):
        with Ledger(tmp_path / "runs.db") as ledger:
            assert same(value, ledger.run(keeping(kind, value, kind), id="a", steps=1).state.held)
            assert ledger.replay(keeping(kind, value, kind), "a").problem is None
            assert same(value, ledger.get("a", loop=keeping(kind, value, kind)).state.held)


@pytest.mark.parametrize("value", [np.float64(0.5), np.bool_(True), {"score": np.float32(0.5)}, FRAME])
def test_a_result_with_no_annotation_may_hold_what_needs_no_declared_type(ledger, value):
    assert same(value, ledger.run(keeping(Any, value)).state.held)


class Cached(BaseModel):
    _hits: int = PrivateAttr(0)


@dataclasses.dataclass
class Stamped:
    n: int

    def __post_init__(self):
        self.uses = 0


@pytest.mark.parametrize("returned", [True, False])
def test_an_attribute_that_is_no_field_is_kept_or_refused_and_never_reset(ledger, returned):
    def changing(value, attribute):
        loop = Loop("reset", state=create_model("Held", held=(type(value), value)), stop=[stop.max_iterations(1)])

        @loop.phase
        def change(state, ctx):
            setattr(state.held, attribute, 3)
            return {"held": state.held} if returned else None

        return loop

    with pytest.raises(LedgerError, match=r"would be lost|in place"):
        ledger.run(changing(Cached(), "_hits"))
    with nullcontext() if returned else pytest.raises(LedgerError, match="in place"):
        assert ledger.run(changing(Stamped(1), "uses")).state.held.uses == 3


def test_a_class_that_the_log_names_is_never_imported():
    with pytest.raises(BadInput, match="Import that class first"):
        Codec(BaseMessage).read({"$as": {"class": "antigravity.Anything", "fields": {}}})
    assert "antigravity" not in sys.modules


def test_a_private_attribute_of_the_state_itself_is_never_silently_reset(ledger):
    loop = Loop("reset", state=Cached, stop=[stop.max_iterations(1)])

    @loop.phase
    def change(state, ctx):
        state._hits += 1

    with pytest.raises(BadInput, match="_hits"):
        ledger.run(loop)


def test_a_notebook_cell_may_declare_its_phase_again(ledger):
    loop = Loop("cell", state=create_model("Held", held=(int, 0)), stop=[stop.max_iterations(1)])
    scope = {"loop": loop}
    for cell, value in enumerate((1, 2)):
        exec(compile(f"@loop.phase\ndef act(state, ctx): return {{'held': {value}}}", f"<cell {cell}>", "exec"), scope)
    assert ledger.run(loop).state.held == 2
    with pytest.raises(BadInput, match="already has a phase"):
        exec("@loop.phase\ndef twice(state, ctx): ...\n@loop.phase\ndef twice(state, ctx): ...", scope)
