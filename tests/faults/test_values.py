"""Generated models and values, through the codec and through a ledger. `EXAMPLES=2000 pytest` goes further."""

import json
import os
from copy import deepcopy
from typing import Any

import orjson
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.engine.ledger import reader_of
from loopledger.events.errors import ValueRefused
from loopledger.events.values.codec import Codec
from loopledger.events.values.delta import diff, patch
from loopledger.events.values.tree import encode, identical
from loopledger.events.values.untagged import jsonable

from .generated_models import LOOSE, Bare, Kind, exactly, kinds, model_of, traits


def examples(quick):
    """With no shrinking, which takes minutes where each example builds models."""
    return settings(max_examples=int(os.environ.get("EXAMPLES", quick)), phases=[Phase.generate])


def through_bytes(tree):
    return orjson.loads(orjson.dumps(tree))


@examples(100)
@given(st.data(), kinds)
def test_a_value_of_its_declared_type_comes_back_exactly(data, kind):
    codec, value = Codec(kind.annotation), data.draw(kind.values)
    tree, back = codec.write(value)
    assert exactly(back) == exactly(codec.read(through_bytes(tree))) == exactly(value)
    json.dumps(jsonable(back), allow_nan=False)


@examples(100)
@given(st.data(), kinds, kinds, st.sampled_from(["code", "person"]))
def test_a_value_of_any_other_type_is_refused_or_stays_as_it_was_taken(data, kind, other, source):
    codec = Codec(kind.annotation)
    try:
        tree, back = codec.write(data.draw(other.values), source)
    except ValueRefused as refusal:
        assert "cannot be stored" in str(refusal)
    else:
        assert exactly(codec.read(through_bytes(tree))) == exactly(back)
        assert identical(codec.write(back)[0], tree)


@examples(100)
@given(st.data(), st.lists(LOOSE | st.sampled_from([0, 1, "x" * 120, ["y" * 120, 1]]), min_size=1, max_size=6))
def test_a_stored_change_gives_the_new_value_when_items_move_and_repeat(data, pool):
    old, new = (encode(data.draw(st.lists(st.sampled_from(pool), min_size=4, max_size=30))) for _ in range(2))
    for after in (new, old[1:] + new[:1], new[:1] + old, old[:2] + new[:1] + old[3:], old[::-1] + old):
        assert identical(patch(old, through_bytes(diff(old, after))), after)


def changing(state_model, kind, values, seen):
    """Each iteration hands a value to a call, gets it back, and stores it in each way that a phase can."""
    loop = Loop("values", state=state_model, stop=[stop.max_iterations(len(values))])
    echo = effect(lambda value: value, returns=kind.annotation if kind.annotation is not Any else Any | None)

    @loop.phase
    def change(state, ctx):
        seen[ctx.iteration] = exactly(state)
        value = ctx.call(echo, deepcopy(values[ctx.iteration - 1]))
        ctx.observe(score=ctx.iteration)
        state.by_key[str(ctx.iteration)] = value
        if ctx.iteration == 3:
            state.many[0] = value
        return {"one_value": value, "many": [*state.many, value], "by_key": state.by_key}

    return loop


@examples(30)
@given(st.data(), kinds, traits, st.booleans())
def test_a_state_is_the_same_live_resumed_replayed_and_forked(data, kind, traits, from_snapshot):
    start, *values = [data.draw(kind.values) for _ in range(5)]
    many, by_key = Kind(list[kind.annotation], st.just([])), Kind(dict[str, kind.annotation], st.just({}))
    model, states = model_of(traits, one_value=Kind(kind.annotation, st.just(start)), many=many, by_key=by_key)
    expected = [deepcopy(data.draw(states))]
    for number, value in enumerate(values, 1):
        last = expected[-1]
        items = [value if (number, place) == (3, 0) else item for place, item in enumerate(last.many)]
        changes = {"one_value": value, "many": [*items, value], "by_key": last.by_key | {str(number): value}}
        expected.append(last.model_copy(update=changes))
    before = {number: exactly(state) for number, state in enumerate(expected[:-1], 1)}

    live, replayed = {}, {}
    loop = changing(model, kind, values, live)
    with Ledger(":memory:") as ledger, pytest.MonkeyPatch.context() as patcher:
        if not from_snapshot:
            patcher.setattr(reader_of(ledger).log.snapshots, "get", lambda run_id: None)
        ledger.run(loop, expected[0], id="a", steps=2)
        run = ledger.run(loop, expected[0], id="a")
        assert live == before
        assert exactly(run.state) == exactly(ledger.get("a", loop=loop).best.state) == exactly(expected[-1])
        assert ledger.replay(changing(model, kind, values, replayed), "a").ok
        assert replayed == before
        assert ledger.verify("a").ok
        assert "revised" not in [event.kind for event in ledger.events("a")]
        json.dumps(jsonable(ledger.get("a").state), allow_nan=False)

        ledger.fork("a", "b", at=1, state={"one_value": values[-1]})
        assert exactly(ledger.get("b", loop=loop).state.one_value) == exactly(values[-1])
        assert exactly(ledger.resume(loop, "b").state) == exactly(expected[-1])


@examples(30)
@given(st.data(), kinds, kinds, traits)
def test_a_change_of_any_other_type_is_refused_by_its_field_or_resumes_as_it_ran(data, kind, other, traits):
    model, states = model_of(traits or [Bare], held=kind)
    value, seen = data.draw(other.values), []
    loop = Loop("values", state=model, stop=[stop.max_iterations(2)])

    @loop.phase
    def change(state, ctx):
        seen.append(exactly(state.held))
        return {"held": value} if ctx.iteration == 1 else None

    with Ledger(":memory:") as ledger:
        try:
            ledger.run(loop, data.draw(states), id="a")
        except ValueRefused as refusal:
            assert refusal.path.startswith("state.held") or "a validator raised" in refusal.why
        assert exactly(ledger.get("a", loop=loop).state.held) == seen[-1]
