"""A large container is written by its changed items, and must come out as if it had been written whole."""

import random
import re
import typing
from copy import deepcopy
from typing import Annotated, Any

import numpy as np
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, OnErrorOmit, create_model

from loopledger.engine import BadInput, Ledger, Loop, stop
from loopledger.engine.execution.definition import codec_of
from loopledger.engine.ledger import reader_of
from loopledger.events.errors import ValueRefused
from loopledger.events.values.delta import size
from loopledger.events.values.tree import encode, identical


class Item(BaseModel):
    n: int = 0
    notes: list[str] = []


def loose(chance):
    return chance.choice([1, 1.0, True, 0.0, -0.0, "1", None, (1,), [1], {"a": 1, "b": 1}, {"$a": chance.random()}])


ITEMS = {
    int: lambda chance: chance.randrange(chance.choice([3, 10**6])),
    float: lambda chance: chance.choice([1.0, chance.random(), float("inf")]),
    str: lambda chance: f"{chance.choice('$ab')}{chance.randrange(10**6)}",
    tuple[int, int]: lambda chance: (chance.randrange(99), chance.randrange(99)),
    Item: lambda chance: Item(n=chance.randrange(9)),
    Any: loose,
}


def touch(item, chance):
    if isinstance(item, Item):
        item.notes.append("x") if chance.random() < 0.5 else setattr(item, "n", item.n + 1)
    elif isinstance(item, list):
        item.append(1)
    elif isinstance(item, dict) and "a" in item:
        item["a"] = item.pop("a")


def edit_list(items, chance, new):
    at = chance.randrange(len(items))
    chance.choice(
        [
            lambda: items.append(new()),
            lambda: items.__setitem__(at, new()),
            lambda: items.insert(at, new()),
            lambda: items.insert(at, items.pop()),
            lambda: items.append(items[at]),
            lambda: items.pop(at),
            lambda: items.pop(),
            lambda: items.__setitem__(at, deepcopy(items[at])),
            lambda: touch(items[at], chance),
        ]
    )()


def edit_dict(entries, chance, new, new_key):
    key = chance.choice(list(entries))
    chance.choice(
        [
            lambda: entries.update({new_key(): new()}),
            lambda: entries.update({key: new()}),
            lambda: entries.update({key: entries.pop(key)}),
            lambda: entries.pop(key),
            lambda: entries.popitem(),
            lambda: touch(entries[key], chance),
        ]
    )()


def edit_set(members, chance, new):
    members.add(new()) if chance.random() < 0.5 else members.discard(chance.choice(sorted(members)))


def looping(annotation, phase, steps):
    model = create_model("State", held=(annotation, ...), __config__=ConfigDict(arbitrary_types_allowed=True))
    loop = Loop("large", state=model, stop=[stop.max_iterations(steps)])
    loop.phase(phase)
    return loop


def check(annotation, initial, edit, steps=60):
    """Each step's state is what the last one returned, and just what a resume would read from the log."""
    returned = []

    def change(state, ctx):
        logged = codec_of(loop).read(reader_of(ledger).load("a", ctx.iteration).state).held
        assert identical(encode(state.held), encode(logged))
        assert not isinstance(logged, set) or list(state.held) == list(logged)
        assert ctx.iteration == 1 or identical(encode(state.held), returned[ctx.iteration - 2])
        held = state.held if ctx.random.random() < 0.5 else state.held.copy()
        for _ in range(ctx.random.choice([0, 1, 1, 3])):
            result = edit(held, ctx.random)
            held = held if result is None else result
        returned.append(encode(held))
        return {"held": held}

    with Ledger(":memory:") as ledger:
        loop = looping(annotation, change, steps)
        ledger.run(loop, {"held": initial}, id="a")
        assert ledger.verify("a").problem is None
        assert ledger.replay(loop, "a").problem is None
        return sorted(size(event.changes) for event in ledger.events("a") if event.kind == "step")[steps // 2]


@pytest.mark.parametrize("item", ITEMS, ids=str)
def test_any_edit_of_a_list(item):
    chance, make = random.Random(0), ITEMS[item]
    initial = [make(chance) for _ in range(300)]
    assert check(list[item], initial, lambda held, chance: edit_list(held, chance, lambda: make(chance))) < 200


@pytest.mark.parametrize("key", [str, int, tuple[int, int]], ids=str)
@pytest.mark.parametrize("item", [float, Item, Any], ids=str)
def test_any_edit_of_a_dict(key, item):
    chance, make, make_key = random.Random(0), ITEMS[item], ITEMS[key]
    initial = {make_key(chance): make(chance) for _ in range(600 if key is int else 300)}

    def edit(held, chance):
        edit_dict(held, chance, lambda: make(chance), lambda: make_key(chance))

    assert check(dict[key, item], initial, edit, 30) < 300


@pytest.mark.parametrize("member", [int, str, tuple[int, int]], ids=str)
def test_any_edit_of_a_set(member):
    chance, make = random.Random(0), ITEMS[member]
    initial = {make(chance) for _ in range(200)}
    assert check(set[member], initial, lambda held, chance: edit_set(held, chance, lambda: make(chance)), 30) < 200


@pytest.mark.parametrize("dtype", ["f8", ">f4", "i2", "?"])
def test_any_edit_of_an_array(dtype):
    def edit(held, chance):
        special = [np.nan, -0.0, np.inf] if held.dtype.kind == "f" else []
        held[chance.randrange(len(held)), 0] = chance.choice([0, 1, *special])
        ways = [held, held, held[:-1], np.concatenate([held, held[:1]], dtype=dtype), np.asfortranarray(held)]
        return chance.choice([*ways, held.reshape(-1, 1) if chance.random() < 0.1 else held])

    assert check(np.ndarray, np.zeros((100, 2), dtype), edit) < 300


@pytest.mark.parametrize("returns", [True, False])
def test_an_equal_item_of_another_type_does_not_reach_the_next_phase(ledger, returns):
    kinds = []

    def change(state, ctx):
        kinds.append(type(state.held[0]))
        state.held[0] = 1
        return {"held": state.held} if returns else None

    ledger.run(looping(list[float], change, 2), {"held": [1.0] * 100})
    assert kinds == [float, float]


def test_the_sign_of_a_zero_is_a_change(ledger):
    def change(state, ctx):
        return {"held": [[0.0, -0.0][ctx.iteration - 1], *state.held[1:]]}

    loop = looping(list[float], change, 2)
    assert str(ledger.run(loop, {"held": [1.0] * 100}).state.held[0]) == "-0.0"


@pytest.mark.parametrize(
    ("annotation", "initial"),
    [(list[int], [1] * 900), (dict[int, int], dict.fromkeys(range(900), 1)), (np.ndarray, np.ones(900))],
    ids=["list", "dict", "array"],
)
def test_an_edit_that_is_not_returned_is_refused(ledger, annotation, initial):
    def change(state, ctx):
        state.held[700] = 2

    with pytest.raises(BadInput, match="did not return it"):
        ledger.run(looping(annotation, change, 1), {"held": initial})


def test_a_bad_item_is_refused_with_its_place(ledger):
    def change(state, ctx):
        state.held[700] = "two"
        return {"held": state.held}

    with pytest.raises(ValueRefused, match=r"state\.held\[700\]"):
        ledger.run(looping(list[int], change, 1), {"held": [1] * 900})


@pytest.mark.parametrize("kind", [list, dict])
def test_an_edit_validates_only_its_item(ledger, kind):
    validated = []
    counted = Annotated[int, AfterValidator(lambda value: validated.append(value) or value)]

    def change(state, ctx):
        validated.clear()
        state.held[700] = -1
        return {"held": state.held}

    annotation, initial = (
        (list[counted], list(range(900))) if kind is list else (dict[int, counted], {n: n for n in range(900)})
    )
    ledger.run(looping(annotation, change, 1), {"held": initial})
    assert set(validated) == {-1}


def test_the_best_state_stays_as_it_was_while_its_list_grows(ledger):
    def change(state, ctx):
        ctx.observe(score=-abs(ctx.iteration - 3))
        return {"held": [*state.held, ctx.iteration]}

    seen = []
    run = ledger.run(looping(list[int], change, 6), {"held": [0]}, on_step=seen.append)
    assert run.best.state.held == [0, 1, 2, 3]
    assert [each.state.held for each in seen] == [list(range(length)) for length in range(2, 8)]


def test_a_key_is_dropped_from_a_dict_that_only_pydantic_can_write(ledger):
    def change(state, ctx):
        del state.held[ctx.iteration]
        return {"held": state.held}

    loop = looping(dict[int, re.Pattern | None], change, 2)
    run = ledger.run(loop, {"held": dict.fromkeys(range(500)) | {0: re.compile("a")}})
    assert list(run.state.held) == [0, *range(3, 500)]


def test_a_list_may_leave_out_the_items_that_it_refuses(ledger):
    def change(state, ctx):
        return {"held": [*state.held[ctx.iteration - 1 :], 2, "x"]}

    run = ledger.run(looping(list[OnErrorOmit[int]], change, 2), {"held": [1] * 50})
    assert run.state.held == [1] * 49 + [2, 2]


def test_an_equal_member_of_another_type_is_a_change_where_a_set_has_no_type_for_it(ledger):
    def change(state, ctx):
        return {"held": state.held - {(1,)} | {(1.0,)}}

    run = ledger.run(looping(set[typing.Tuple], change, 1), {"held": {(n,) for n in range(50)}})  # noqa: UP006
    assert "(1.0,)" in repr(run.state.held)


def test_a_list_whose_items_were_spelt_in_two_ways_is_not_taken_for_changed(ledger):
    def change(state, ctx):
        return {"held": [*state.held, (None, 2)]} if ctx.iteration == 1 else None

    loop = looping(list[tuple[re.Pattern | None, int]], change, 2)
    assert len(ledger.run(loop, {"held": [(re.compile("a"), 1)]}).state.held) == 2


@pytest.mark.parametrize("kind", [list, dict])
def test_an_edit_in_place_among_items_that_have_shifted_stores_only_that(kind):
    def edit(held, chance):
        del held[0 if kind is list else next(iter(held))]
        held[-9 if kind is list else 390].n += 1

    items = [Item(n=n, notes=[f"{n}" * 50]) for n in range(400)]
    annotation, initial = (list[Item], items) if kind is list else (dict[int, Item], dict(enumerate(items)))
    assert check(annotation, initial, edit, 6) < 600
