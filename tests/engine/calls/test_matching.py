"""A model among a call's arguments gains a field between two runners."""

import itertools
from dataclasses import field, make_dataclass

import pytest
from pydantic import BaseModel, Field, create_model

from loopledger.engine import Loop, effect, idempotency_key, stop


class State(BaseModel):
    results: list[str] = []


Old = create_model("Query", text=str)
New = create_model("Query", text=str, fuzzy=(bool, False))


class Service:
    def __init__(self):
        self.keys = []

    def loop(self, arguments, *, asks=True, crashes=False, **terms):
        def search(query) -> str:
            self.keys.append(idempotency_key())
            if crashes:
                raise KeyboardInterrupt
            return f"result {len(self.keys)}"

        loop = Loop("search", state=State, stop=[stop.max_iterations(2)])

        @loop.phase
        def look(state, ctx):
            found = [ctx.call(effect(search, cost=1.0, **terms), each) for each in arguments()]
            if asks and ctx.iteration == 1:
                ctx.ask("Go on?", bool)
            return {"results": state.results + found}

        return loop


def calls_made_again(ledger, old, new):
    """Of the calls that `old` made in an open step, how many `new` pays for again."""
    service = Service()
    ledger.run(service.loop(lambda: old), State(), id="a")
    ledger.answer("a", True)
    while (run := ledger.resume(service.loop(lambda: new), "a", steps=1)).question:
        ledger.answer("a", {"reuse": False})
    assert run.spent.usd == len(service.keys)
    assert ledger.replay(service.loop(lambda: new), "a").ok
    return len(service.keys) - len(old)


@pytest.mark.parametrize(
    "holder",
    [
        lambda query: query,
        lambda query: [query, query],
        lambda query: {"first": (query, 1)},
        lambda query: {1: query},
        lambda query: create_model("Batch", queries=list[type(query)])(queries=[query]),
    ],
)
def test_a_new_field_at_its_default_matches(ledger, holder):
    assert calls_made_again(ledger, [holder(Old(text="x"))], [holder(New(text="x"))]) == 0


@pytest.mark.parametrize(
    "added",
    [
        (str | None, None),
        (list[str], Field(default_factory=list)),
        (dict[str, int], Field(default_factory=dict[str, int])),
        (list[str], Field(default_factory=lambda: ["a"])),
        (New, New(text="inner")),
    ],
)
def test_each_kind_of_default_matches(ledger, added):
    assert calls_made_again(ledger, [Old(text="x")], [create_model("Query", text=str, more=added)(text="x")]) == 0


def test_frozen_dataclasses_in_a_set_match(ledger):
    old = make_dataclass("Tag", ["name"], frozen=True)
    new = make_dataclass("Tag", ["name", ("colour", tuple, field(default_factory=tuple))], frozen=True)
    assert calls_made_again(ledger, [{old("a"), old("b")}], [{new("a"), new("b")}]) == 0


def test_two_models_gain_fields_at_once(ledger):
    old = create_model("Batch", first=Old)(first=Old(text="x"))
    new = create_model("Batch", first=New, size=(int, 3), label=(str, ""))(first=New(text="x"))
    assert calls_made_again(ledger, [old], [new]) == 0


def test_equal_calls_keep_their_own_results(ledger):
    assert calls_made_again(ledger, [Old(text="x")] * 3, [New(text="x")] * 3) == 0
    assert ledger.get("a").state["results"] == ["result 1", "result 2", "result 3"]


@pytest.mark.parametrize(
    "new",
    [
        New(text="x", fuzzy=True),
        New(text="y"),
        {"text": "x", "fuzzy": False},
        create_model("Query", text=str, fuzzy=bool)(text="x", fuzzy=False),
        create_model("Query", text=str, limit=(int | bool, 0))(text="x", limit=False),
        create_model("FuzzyQuery", __base__=Old, distance=(int, 2))(text="x"),
    ],
    ids=["not its default", "another value", "no model", "no default", "another type", "a subclass"],
)
def test_another_argument_is_another_call(ledger, new):
    assert calls_made_again(ledger, [Old(text="x")], [new]) == 1


def test_a_factory_that_counts_is_not_called(ledger):
    numbers = itertools.count()
    numbered = create_model("Query", text=str, number=(int, Field(default_factory=lambda: next(numbers))))
    assert calls_made_again(ledger, [Old(text="x")], [numbered(text="x")]) == 1
    assert next(numbers) == 1


def test_a_call_that_was_cut_off_keeps_its_idempotency_key(ledger):
    service = Service()
    with pytest.raises(KeyboardInterrupt):
        ledger.run(service.loop(lambda: [Old(text="x")], asks=False, crashes=True), State(), id="a")
    ledger.resume(service.loop(lambda: [New(text="x")], asks=False), "a", steps=1)
    first, second = service.keys
    assert first == second


def test_a_cached_call_keeps_its_place_in_the_cache(ledger):
    service = Service()
    ledger.run(service.loop(lambda: [Old(text="x")], asks=False, cache=True), State(), id="a", steps=1)
    newer = service.loop(lambda: [New(text="x"), New(text="x", fuzzy=True)], asks=False, cache=True)
    assert ledger.resume(newer, "a").state.results == ["result 1", "result 1", "result 2"]


def test_a_replay_reads_old_state_as_todays_model(ledger):
    def collecting(query):
        model = create_model("State", queries=(list[query], []))
        loop = Loop("collect", state=model, stop=[stop.max_iterations(3)])

        @loop.phase
        def add(state, ctx):
            return {"queries": [*state.queries, query(text=str(ctx.iteration))]}

        return loop

    ledger.run(collecting(Old), {}, id="a")
    assert ledger.replay(collecting(New), "a").ok
