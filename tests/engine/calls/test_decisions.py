"""Given these events, when a call is asked for, then this is decided. No database is involved."""

import pytest

from loopledger.engine import Spend, effect, stop
from loopledger.engine.calls import decisions
from loopledger.engine.calls.failure import TimedOut
from loopledger.engine.calls.terms import cost_of
from loopledger.events import models
from loopledger.events.lifecycle import KIND_OF
from loopledger.projections import LoopState

DOLLAR = 10**9
ERROR = models.Failure(type="OSError", message="")


def given(*events):
    definition = models.Definition(
        name="l", version=1, phases={"p": ["p"]}, stop=[stop.budget(usd=3)], state_schema={}, code=""
    )
    first = models.Started(uid="u", definition=definition, state={}, seed=0, bank="b", origin="")
    view = LoopState()
    for seq, event in enumerate([first, *events], 1):
        view.apply(event.model_copy(update={"seq": seq, "kind": KIND_OF[type(event)]}))
    return view


def started(key="k.1", usd=1, **fields):
    return models.CallStarted(name="f", key=key, nanos=usd * DOLLAR, **fields)


def finished(key="k.1", usd=1, **fields):
    return models.CallFinished(name="f", key=key, nanos=usd * DOLLAR, **fields)


FAILED = finished(outcome="failed", error=ERROR)


@pytest.mark.parametrize(
    ("events", "standing"),
    [
        ([], "to make"),
        ([started()], "to make"),
        ([started(), finished()], "answered"),
        ([started(), FAILED], "answered"),
        ([started(), FAILED, models.Failed(error=ERROR, escaped=["k.1"])], "to make"),
        ([started(), finished(), models.Step(next="p")], "to make"),
        ([started(at_most_once=True)], "in doubt"),
        ([started(at_most_once=True), finished(outcome="cut")], "in doubt"),
        ([started(at_most_once=True), finished(usd=0, outcome="suspended")], "to make"),
    ],
)
def test_whether_a_call_is_on_record(events, standing):
    assert decisions.standing(given(*events).open_step, "k.1") == standing


@pytest.mark.parametrize(
    ("events", "in_flight", "verdict"),
    [
        ([started()], True, "go"),
        ([started(usd=2)], True, "wait"),
        ([started(usd=2), finished(usd=1)], False, "go"),
        ([started(usd=2), models.Resumed()], False, "budget_exhausted"),
    ],
)
def test_whether_two_dollars_fit_a_budget_of_three(events, in_flight, verdict):
    decided = decisions.admission(given(*events), Spend(2), others_in_flight=in_flight)
    assert getattr(decided, "reason", decided) == verdict


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([started(), finished()], "ask"),
        ([finished(usd=0)], "new"),
        ([started()], "new"),
        ([started(), finished(usd=0, outcome="suspended")], "same"),
        ([started(), finished(), models.Revised(overrides=[stop.budget(usd=9)])], None),
    ],
)
def test_what_follows_when_a_call_differs_from_the_one_on_record(events, verdict):
    step = given(*events).open_step
    verdicts = [
        decisions.after_drift(step.calls[key], is_child=False, has_inner=False)
        for key in decisions.forerunners(step, "", "f")
    ]
    assert verdicts == [verdict] * bool(verdict)


@pytest.mark.parametrize(
    ("terms", "error", "failures", "then"),
    [
        ({}, OSError(), 0, ("failed", 0)),
        ({"retries": 2}, OSError(), 1, ("retry", 0.5)),
        ({"retries": 2}, OSError(), 2, ("failed", 0)),
        ({"retries": 2, "retry_on": KeyError}, OSError(), 0, ("failed", 0)),
        ({"at_most_once": True}, TimedOut(), 0, ("cut", 0)),
    ],
)
def test_what_follows_a_failure(terms, error, failures, then):
    assert decisions.after_failure(effect(len, **terms), error, failures)[:2] == then


def test_what_a_call_cost():
    priced = effect(len, reserve=2, cost=lambda result: result / 10, failed_cost=lambda error: error.args[0])
    assert [cost_of(priced, *end) for end in [(5, None), (None, OSError(0)), (None, OSError(None))]] == [
        Spend(0.5),
        Spend(),
        None,
    ]
    step = given(finished("a.1"), finished("b.1", 2), finished("c.1", 4, within="b.1#0")).open_step
    assert (decisions.unused_money(step, {"a.1"}), decisions.unused_money(step, {"b.1"})) == (6 * DOLLAR, DOLLAR)
