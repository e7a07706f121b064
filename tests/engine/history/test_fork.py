import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel, Field

from loopledger.engine import Loop, Spend, effect, idempotency_key, stop
from loopledger.events.errors import BadInput


class Walk(BaseModel):
    stride: int = Field(1, ge=1)
    draws: list[float] = []
    recalled: list[str] = []
    tried: int = 0
    seen: set[int] = set()


@pytest.fixture
def bought():
    return []


@pytest.fixture
def walk(bought):
    loop = Loop("walk", state=Walk, stop=[stop.max_iterations(4)], ends=["home"])

    def buy(iteration, part):
        bought.append((iteration, part))
        return idempotency_key()

    @loop.phase
    def move(state, ctx):
        for part in "xy":
            ctx.call(effect(buy, cost=0.1), ctx.iteration, part)
        ctx.observe(ctx.iteration * state.stride)
        ctx.remember(f"{ctx.run_id} {ctx.iteration}", strategy="walk", success=True)
        if state.stride == 9:
            ctx.finish("home")
        return {
            "draws": [*state.draws, ctx.random.random()],
            "recalled": sorted(memory.text for memory in ctx.recall(k=20)),
            "tried": sum(tally.tried for tally in ctx.success_rates().values()),
        }

    return loop


def end_of(ledger, run_id, iteration):
    return next(e.seq for e in ledger.events(run_id) if e.kind == "step" and e.iteration == iteration)


def test_a_fork_is_paused_shares_its_parents_past_and_is_tied_to_its_hash(ledger, walk):
    ledger.run(walk, id="a", tags={"team": "red"})
    at = end_of(ledger, "a", 2)
    then, fork = ledger.get("a", at=at), ledger.fork("a", "b", at=at)
    assert (fork.status, fork.state, fork.best, fork.history) == ("paused", then.state, then.best, then.history)
    assert (fork.parent.run_id, fork.parent.seq, fork.parent.hash, fork.tags) == ("a", at, then.head, {"team": "red"})
    assert list(ledger.events("b"))[:-1] == list(ledger.events("a"))[:at]


def test_the_parent_stays_as_it_is(ledger, walk):
    ledger.run(walk, id="a", steps=2)
    before = list(ledger.events("a"))
    ledger.fork("a", "b", state={"stride": 3})
    ledger.resume(walk, "b")
    assert (list(ledger.events("a")), ledger.get("a").status) == (before, "paused")
    assert ledger.resume(walk, "a").best.score == 4


def test_a_plain_fork_at_any_event_ends_as_its_parent_did_and_pays_only_for_what_is_left(ledger, walk, bought):
    parent = ledger.run(walk, id="a")
    for event in list(ledger.events("a")):
        paid = sum(e.kind == "call_finished" for e in ledger.events("a") if e.seq <= event.seq)
        bought.clear()
        fork = ledger.resume(walk, ledger.fork("a", f"at-{event.seq}", at=event.seq).id)
        assert (fork.reason, fork.state.draws, len(bought)) == (parent.reason, parent.state.draws, 8 - paid)
        assert ledger.verify(fork.id).ok
        assert ledger.replay(walk, fork.id).ok


def test_a_finished_run_goes_on_under_a_higher_limit_with_its_inherited_spend_apart(ledger, walk):
    ledger.run(walk, id="a")
    ledger.fork("a", "b", stop=[stop.max_iterations(6)])
    fork = ledger.resume(walk, "b")
    assert (fork.iterations, fork.spent, fork.inherited) == (6, Spend(1.2), Spend(0.8))
    assert (ledger.get("a").iterations, ledger.get("a").inherited) == (4, Spend())


@pytest.mark.parametrize("end", ["home", "cancelled"])
def test_a_run_that_ended_itself_or_was_cancelled_goes_on_in_a_fork(ledger, walk, end):
    ledger.run(walk, {"stride": 9 if end == "home" else 1}, id="a", steps=1)
    assert ledger.cancel("a").reason == end
    ledger.fork("a", "b", state={"stride": 2})
    assert ledger.resume(walk, "b").reason == "max_iterations"
    assert ledger.verify("b").ok


def test_results_paid_for_before_the_budget_ran_out_are_used_by_the_fork(ledger, walk, bought):
    assert ledger.run(walk, id="a", stop=[stop.budget(0.35)]).reason == "budget_exhausted"
    ledger.fork("a", "b", stop=[stop.budget(5)])
    assert ledger.resume(walk, "b").spent == Spend(0.8)
    assert bought == [(iteration, part) for iteration in (1, 2, 3, 4) for part in "xy"]


def test_another_seed_changes_only_what_comes_after_the_fork(ledger, walk):
    parent = ledger.run(walk, id="a")
    ledger.fork("a", "b", at=end_of(ledger, "a", 2), seed=7)
    fork = ledger.resume(walk, "b")
    assert [x == y for x, y in zip(parent.state.draws, fork.state.draws, strict=True)] == [True, True, False, False]
    assert ledger.replay(walk, "b").ok


def test_changed_fields_reach_the_phases_as_their_declared_types(ledger, walk):
    ledger.run(walk, id="a")
    ledger.fork("a", "b", at=end_of(ledger, "a", 2), state={"stride": 5, "seen": [2, 1]})
    fork = ledger.resume(walk, "b")
    assert ([seen.score for seen in fork.history], fork.state.seen) == ([1, 2, 15, 20], {1, 2})
    assert ledger.replay(walk, "b").ok


def test_nothing_that_an_ancestor_learnt_later_is_recalled(ledger, walk):
    ledger.run(walk, id="a")
    ledger.fork("a", "b", at=end_of(ledger, "a", 1))
    ledger.resume(walk, "b")
    ledger.fork("b", "c", at=end_of(ledger, "b", 2))
    state = ledger.resume(walk, "c", steps=1).state
    assert (state.recalled, state.tried) == (["a 1", "b 2"], 2)


def test_a_fork_taken_in_an_inherited_past_is_a_fork_of_the_ancestor(ledger, walk):
    ledger.run(walk, id="a")
    ledger.fork("a", "b", at=end_of(ledger, "a", 2))
    assert ledger.fork("b", "c", at=end_of(ledger, "b", 1)).parent.run_id == "a"
    assert ledger.resume(walk, "c", steps=1).state.recalled == ["a 1"]


def test_two_forks_make_their_calls_under_different_idempotency_keys(ledger, walk):
    ledger.run(walk, id="a", steps=1)
    for name in "bc":
        ledger.resume(walk, ledger.fork("a", name).id)
    keys = [{event.result for event in ledger.events(name) if event.kind == "call_finished"} for name in "bc"]
    assert len(keys[0] & keys[1]) == 2  # those of the shared iteration


def test_a_waiting_runs_fork_asks_again_and_can_be_answered_otherwise(ledger):
    loop = Loop("asking", state=Walk, stop=[stop.max_iterations(1)])

    @loop.phase
    def ask(state, ctx):
        return {"stride": ctx.ask("How far?", int)}

    ledger.run(loop, id="a")
    ledger.fork("a", "b")
    assert ledger.resume(loop, "b").status == "waiting"
    for name, stride in (("a", 2), ("b", 3)):
        ledger.answer(name, stride)
    assert [ledger.resume(loop, name).state.stride for name in "ab"] == [2, 3]


def test_a_run_can_be_forked_while_it_is_going(ledger, walk):
    ledger.run(walk, id="a", on_step=lambda run: ledger.fork("a", f"after-{run.iterations}"))
    assert [ledger.get(f"after-{number}").iterations for number in (1, 2, 3, 4)] == [1, 2, 3, 4]


def test_an_edit_to_the_parents_past_shows_in_the_fork(ledger, walk, tmp_path):
    ledger.run(walk, id="a")
    ledger.fork("a", "b")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        db.executescript("DROP TRIGGER events_no_update; UPDATE events SET at = 0 WHERE run_id = 'a' AND seq = 3")
    report = ledger.verify("b")
    assert (report.ok, report.seq, "ancestor 'a'" in report.problem) == (False, 3, True)


@pytest.mark.parametrize(
    ("new_id", "options", "cause"),
    [
        ("a", {}, "already a run 'a'"),
        ("", {}, "1 to 200 characters"),
        ("b", {"at": 0}, "has no event 0"),
        ("b", {"at": 99}, "has no event 99"),
        ("b", {"state": {"strid": 2}}, "no field 'strid'. Did you mean 'stride'"),
        ("b", {"state": {"stride": "far"}}, "at stride"),
        ("b", {"state": {"stride": 0}}, "at stride"),
        ("b", {"seed": "x"}, "a seed must be"),
        ("b", {"stop": [3]}, "list of rules"),
    ],
)
def test_a_fork_that_cannot_be_is_refused_and_leaves_no_run(ledger, walk, new_id, options, cause):
    ledger.run(walk, id="a")
    with pytest.raises(BadInput, match=cause):
        ledger.fork("a", new_id, **options)
    assert [run.id for run in ledger.list()] == ["a"]


def test_a_fork_of_a_fork_at_an_inherited_event_recalls_neither_future(ledger):
    class Seen(BaseModel):
        texts: list[str] = []

    loop = Loop("recalling", state=Seen, stop=[stop.max_iterations(3)])

    @loop.phase
    def note(state, ctx):
        ctx.remember(f"{ctx.run_id} {ctx.iteration}")
        return {"texts": sorted(memory.text for memory in ctx.recall(k=99))}

    ledger.run(loop, id="a")
    ledger.fork("a", "b", at=3)
    ledger.resume(loop, "b")
    ledger.fork("b", "c", at=2)
    assert ledger.resume(loop, "c").state.texts == ["a 1", "c 2"]
