import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from loopledger.engine import CallFailed, Ledger, Loop, Spend, effect, stop
from loopledger.engine.records import AlreadyFinished
from loopledger.events.errors import BadInput
from loopledger.projections.limits import overridden
from loopledger.tools import what_if


class Nothing(BaseModel):
    pass


def priced(cents, fails, _nonce):
    if fails:
        raise ValueError("declined")
    return cents


def price(cents):
    return Spend(cents / 100, tokens=cents)


TERMS = {
    "reserved": effect(priced, reserve=Spend(0.03, 3), cost=price, retries=1, backoff=0),
    "unreserved": effect(priced, reserve=Spend(), cost=price, name="unreserved"),
    "once": effect(priced, reserve=Spend(0.01, 1), cost=price, at_most_once=True, name="once"),
    "cached": effect(priced, cost=0.02, cache=True, name="cached"),
    "free": effect(priced, name="free"),
}


def scripted(script, own, minimize):
    loop = Loop("scripted", state=Nothing, objectives={"x": "max"}, stop=own, ends=["solved"], minimize=minimize)

    def act(ctx, half):
        turn = script[(ctx.iteration - 1) % len(script)]
        for terms, cents, fails in turn["calls"][half::2]:
            try:  # noqa: SIM105
                ctx.call(TERMS[terms], cents, fails, 0 if terms == "cached" else ctx.iteration)
            except CallFailed:
                pass
        return turn

    @loop.phase
    def first(state, ctx):
        act(ctx, 0)

    @loop.phase
    def second(state, ctx):
        turn = act(ctx, 1)
        if (score := turn["score"]) is not None:
            ctx.observe(score / 10, {"x": score}, turn["candidate"], eligible=turn["eligible"])
        if turn["solved"]:
            ctx.finish("solved")

    return loop


def rarely(one_in):
    return st.sampled_from([False] * (one_in - 1) + [True])


turns = st.fixed_dictionaries(
    {
        "calls": st.lists(st.tuples(st.sampled_from(list(TERMS)), st.integers(0, 5), rarely(5)), max_size=4),
        "score": st.sampled_from([*range(10), None]),
        "candidate": st.sampled_from([None, "a", "b"]),
        "eligible": rarely(5).map(lambda rejected: not rejected),
        "solved": rarely(15),
    }
)
rules = st.one_of(
    st.builds(stop.budget, st.sampled_from(range(40, -1, -1)).map(lambda cents: cents / 100)),
    st.builds(stop.budget, tokens=st.sampled_from(range(40, -1, -1))),
    st.builds(stop.patience, st.integers(1, 4), st.sampled_from([None, 0, 0.2])),
    st.builds(stop.target, st.integers(0, 10).map(lambda tenths: tenths / 10)),
    st.builds(stop.pareto_stable, st.integers(2, 5)),
    st.builds(stop.max_iterations, st.integers(1, 9)),
)
some_rules = st.lists(rules, max_size=2, unique_by=lambda rule: rule.kind)
other_rules = st.builds(
    overridden, st.sampled_from([[], [stop.max_iterations(9)]]), st.lists(rules, min_size=1, max_size=3)
)
changes = st.lists(st.tuples(st.sampled_from(["resume", "fork"]), st.integers(1, 9), some_rules), max_size=2)


def live(ledger, loop, name, life, pinned):
    """Run with each change of limits made after its number of steps, and with `pinned` standing in throughout."""

    def go_on(run_id, limits, steps):
        try:
            return ledger.run(loop, id=run_id, stop=limits, steps=steps)
        except AlreadyFinished:
            return ledger.get(run_id)

    run_id, limits = name, pinned
    for number, (how, steps, changed) in enumerate(life):
        run = go_on(run_id, limits, steps)
        yield run
        limits = overridden(changed, pinned)
        if how == "fork":
            run_id = ledger.fork(run_id, f"{name}-{number}", stop=limits).id
    yield go_on(run_id, limits, None)


def work(ledger, run):
    return sum(event.kind.startswith(("step", "call")) and event.seq <= run.seq for event in ledger.events(run.id))


def refused(ledger, run):
    """A call that did not fit is half-way to the next piece of work."""
    return 0.5 * (getattr(next(ledger.events(run.id, run.seq - 1)), "cause", None) == "call")


def figures(run):
    return run.reason, run.iterations, run.best, run.spent


@settings(max_examples=120)
@given(st.lists(turns, min_size=1, max_size=6), some_rules, st.booleans(), changes, other_rules)
def test_what_if_agrees_with_really_running_under_those_rules(script, own, minimize, life, other):
    loop = scripted(script, overridden([stop.max_iterations(5)], own), minimize)
    with Ledger(":memory:") as ledger:
        recorded = list(live(ledger, loop, "recorded", life, []))
        answer = what_if(ledger, recorded[-1].id, other)
        # Once the real run stands elsewhere than the recorded one, the changes made to that one no longer apply.
        for was, real in zip(recorded, live(ledger, loop, "real", life, other), strict=True):
            if (work(ledger, was), was.status) != (work(ledger, real), real.status):
                break
        if was is not recorded[-1] and was.status == "finished" and work(ledger, real) >= work(ledger, was):
            return  # the two met the change at different places, so neither history is the other's
        if answer.outcome == "ends":
            assert figures(answer) == figures(real)
            assert answer.saved == recorded[-1].spent - real.spent
        else:
            assert (answer.outcome, answer.reason, answer.saved) == ("past_record", None, Spend())
            assert work(ledger, real) + refused(ledger, real) > work(ledger, recorded[-1]) + refused(
                ledger, recorded[-1]
            )


def test_less_patience_ends_earlier_with_a_saving_and_a_lower_best(ledger, climb):
    ledger.run(climb, id="a")
    answer = what_if(ledger, "a", [stop.patience(2)])
    assert (answer.outcome, answer.reason, answer.iterations) == ("ends", "patience_exhausted", 4)
    assert (answer.best.score, answer.best.iteration, answer.best.state["tried"]) == (0.5, 2, [0.2, 0.5])
    assert (answer.spent, answer.saved) == (Spend(0.4, 28), Spend(0.2, 14))
    assert ledger.get("a", at=answer.seq).iterations == 4


def test_a_budget_refuses_the_call_whose_reserve_does_not_fit(ledger, climb):
    ledger.run(climb, id="a")
    answer = what_if(ledger, "a", [stop.budget(0.34)])
    assert (answer.reason, answer.iterations, answer.spent.usd) == ("budget_exhausted", 2, 0.2)
    assert "A call needed $0.15, with $0.20 of the budget of $0.34 spent" in answer.explanation


@pytest.mark.parametrize("how", ["ended max_iterations", "is paused", "ended cancelled"])
def test_rules_that_outlast_the_record_are_said_to(ledger, climb, how):
    ledger.run(climb, id="a", steps=None if "max" in how else 4)
    if "cancelled" in how:
        ledger.cancel("a")
    answer = what_if(ledger, "a", [stop.max_iterations(50)])
    assert (answer.outcome, answer.reason) == ("past_record", None)
    assert f"past the end of the record, where it {how}" in answer.explanation


def test_an_end_that_a_fork_lifted_stays_lifted(ledger, climb):
    ledger.run(climb, id="a", stop=[stop.max_iterations(2)])
    ledger.fork("a", "b", stop=[stop.max_iterations(6)])
    ledger.resume(climb, "b")
    assert figures(what_if(ledger, "b", [stop.patience(3)]))[:2] == ("patience_exhausted", 5)
    assert figures(what_if(ledger, "b", [stop.max_iterations(1)]))[:2] == ("max_iterations", 1)


def test_a_timeout_is_judged_by_the_recorded_time(ledger, climb):
    ledger.run(climb, id="a")
    third = [event for event in ledger.events("a") if getattr(event, "closes", False)][2]
    assert figures(what_if(ledger, "a", [stop.timeout((third.active - 1) / 1e6)]))[:2] == ("timeout", 3)


@pytest.mark.parametrize(
    ("look", "harmless", "changing"),
    [("budget", stop.max_iterations(3), stop.budget(2)), ("stall", stop.patience(9), stop.patience(9, 5))],
)
def test_the_record_cannot_tell_for_a_phase_that_read_what_the_rules_change(ledger, look, harmless, changing):
    loop = Loop("wary", state=Nothing, stop=[stop.budget(5), stop.max_iterations(4)])

    @loop.phase
    def plan(state, ctx):
        getattr(ctx, look)
        ctx.observe(ctx.iteration)

    ledger.run(loop, id="a")
    assert ledger.replay(loop, "a").ok
    assert what_if(ledger, "a", [harmless]).outcome == "ends"
    answer = what_if(ledger, "a", [changing])
    assert (answer.outcome, answer.reason) == ("unknown", None)
    assert answer.explanation.startswith("The record cannot tell: in iteration")
    assert f"phase 'plan' read its {look}" in answer.explanation


def side_by_side(cents, together):
    loop = Loop("wide", state=Nothing, stop=[stop.max_iterations(2)])
    barrier = threading.Barrier(len(cents) if together else 1, timeout=10)

    def buy(amount, _place):
        barrier.wait()
        return amount / 100

    @loop.phase
    def shop(state, ctx):
        with ThreadPoolExecutor(len(cents)) as pool:
            paid = effect(buy, reserve=0.05, cost=lambda usd: usd)
            ctx.map(paid, [(amount, place) for place, amount in enumerate(cents)], pool, star=True)

    return loop


def test_the_record_cannot_tell_which_of_unequal_parallel_calls_would_fit(ledger):
    ledger.run(side_by_side([1, 5, 3], together=True), id="a")
    assert "depends on their timing" in what_if(ledger, "a", [stop.budget(0.18)]).explanation
    assert what_if(ledger, "a", [stop.budget(0.22)]).reason == "max_iterations"


@pytest.mark.parametrize("budget", [0.04, 0.10, 0.17, 0.21, 0.25])
def test_equal_parallel_calls_fit_as_in_a_real_run(ledger, budget):
    ledger.run(side_by_side([4, 4, 4], together=True), id="a")
    real = ledger.run(side_by_side([4, 4, 4], together=False), id="b", stop=[stop.budget(budget)])
    assert figures(what_if(ledger, "a", [stop.budget(budget)])) == figures(real)


def test_no_rule_is_refused(ledger, climb):
    ledger.run(climb, id="a")
    with pytest.raises(BadInput, match="at least one stop rule"):
        what_if(ledger, "a", [])


def test_the_record_cannot_tell_what_a_budget_would_do_to_a_call_that_had_no_reserve(ledger, monkeypatch):
    monkeypatch.setitem(TERMS, "unreserved", effect(priced, cost=price))
    script = [{"calls": [("unreserved", 5, False)], "score": None, "solved": False}]
    ledger.run(scripted(script, [stop.max_iterations(2)], minimize=False), id="a")
    answer = what_if(ledger, "a", [stop.budget(0.05)])
    assert answer.outcome == "unknown" and "a call with no reserve" in answer.explanation
