import heapq
from typing import Annotated, Any
from uuid import UUID, uuid4

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field, model_validator

from loopledger.engine import Loop, stop
from loopledger.events.errors import BadInput, ValueRefused
from loopledger.events.values.delta import size


class Item(BaseModel):
    n: int = 0
    notes: list[str] = []


class State(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    count: Annotated[int, Field(ge=0)] = 0
    ratio: float = 0
    items: list[Item] = [Item(), Item(n=1)]
    heap: list[int] = [1, 5]
    loose: dict[str, Any] = {"a": 1, "b": [[]]}
    marks: set[int] = {1}
    array: np.ndarray = Field(default_factory=lambda: np.zeros(2))
    made: UUID = Field(default_factory=uuid4)


class Checked(State):
    @model_validator(mode="after")
    def heap_is_short(self):
        assert len(self.heap) < 9, "the heap is too long"
        return self


def one_phase(model, function, iterations=1):
    loop = Loop("state", state=model, stop=[stop.max_iterations(iterations)])

    @loop.phase
    def change(state, ctx):
        return function(state)

    return loop


EDITS = [
    ("count", lambda state: setattr(state, "count", 1)),
    ("items", lambda state: state.items.append(Item(n=2))),
    ("items", lambda state: state.items.reverse()),
    ("items", lambda state: setattr(state.items[1], "n", 7)),
    ("items", lambda state: state.items[0].notes.append("x")),
    ("heap", lambda state: heapq.heappush(state.heap, 0)),
    ("loose", lambda state: state.loose.update(a=True)),
    ("loose", lambda state: state.loose.update(c=1)),
    ("loose", lambda state: state.loose.update(a=state.loose.pop("a"))),
    ("loose", lambda state: state.loose["b"][0].append(1)),
    ("marks", lambda state: state.marks.add(2)),
    ("array", lambda state: state.array.fill(1)),
]


@pytest.mark.parametrize("model", [State, Checked])
@pytest.mark.parametrize(("field", "edit"), EDITS)
def test_a_change_in_place_is_refused_unless_the_field_is_returned(ledger, model, field, edit):
    with pytest.raises(BadInput, match=f"changed state.{field} in place"):
        ledger.run(one_phase(model, edit), model(), id="a")
    expected = model()
    edit(expected)
    run = ledger.run(one_phase(model, lambda state: edit(state) or {field: getattr(state, field)}), model(), id="a")
    assert repr(getattr(run.state, field)) == repr(getattr(expected, field))


def test_a_phase_sees_values_as_the_log_gives_them_back(ledger):
    seen, shared = [], Item()

    def change(state):
        seen.append((state.ratio, state.items[-1]))
        return {"ratio": 1, "items": [*state.items, shared, shared]}

    ledger.run(one_phase(State, change, 2))
    assert [repr(ratio) for ratio, _ in seen] == ["0.0", "1.0"]
    assert seen[1][1] == shared and seen[1][1] is not shared


@pytest.mark.parametrize(
    ("model", "returned", "problem"),
    [
        (State, {"cuont": 1}, "'cuont', which is no field of State. Did you mean 'count'"),
        (State, {"count": -1}, "state.count cannot be stored"),
        (State, {"items": [Item(), Item(), {"n": "x"}]}, r"state.items\[2\].n cannot be stored"),
        (State, {"loose": {"a": print}}, "state.loose.a cannot be stored"),
        (State, [1], "returned a list"),
        (Checked, {"heap": [0] * 9}, "the heap is too long"),
    ],
)
def test_a_bad_change_is_refused_by_name_and_the_state_stays(ledger, model, returned, problem):
    with pytest.raises(BadInput, match=problem):
        ledger.run(one_phase(model, lambda state: returned), id="a")
    assert ledger.get("a").state["count"] == 0


def test_an_unknown_field_in_the_initial_state_is_refused(ledger):
    with pytest.raises(ValueRefused, match=r"state\.cuont"):
        ledger.run(one_phase(State, lambda state: None), {"cuont": 1})


@pytest.mark.parametrize("model", [State, Checked])
def test_appending_or_adding_a_key_stores_that_item_alone(ledger, model):
    def grow(state):
        key = str(len(state.items))
        return {"items": [*state.items, Item(notes=["x" * 100])], "loose": state.loose | {key: "y" * 100}}

    run = ledger.run(one_phase(model, grow, 50), id="a")
    assert max(size(event.changes) for event in ledger.events("a") if event.kind == "step") < 350
    assert len(run.state.items) == len(run.state.loose) == 52


def test_an_event_over_64_mb_is_refused(ledger):
    with pytest.raises(ValueRefused, match="64 MB"):
        ledger.run(one_phase(State, lambda state: {"loose": {"a": "x" * 2**26}}), id="a")
    assert ledger.get("a").status == "failed"
