import math
import time

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.events.errors import BadInput, ValueRefused


class Seen(BaseModel):
    iteration: int = 0


def scoring(scores, *rules, **options):
    loop = Loop("scores", state=Seen, stop=[*rules, stop.max_iterations(len(scores))], **options)

    @loop.phase
    def measure(state, ctx):
        given = scores[ctx.iteration - 1]
        for each in given if isinstance(given, list) else [given]:
            ctx.observe(**each if isinstance(each, dict) else {"score": each})
        return {"iteration": ctx.iteration}

    return loop


@pytest.mark.parametrize(
    ("scores", "rule", "reason", "iterations"),
    [
        ([1, 2, 3], stop.target(2), "target_met", 2),
        ([1, {"score": 9, "eligible": False}, 1], stop.target(2), "max_iterations", 3),
        ([5, 1, 4, 1, 9], stop.patience(3), "patience_exhausted", 4),
        ([5, 1, 6, 1, 1, 9], stop.patience(2), "patience_exhausted", 5),
        ([5, 5, None, None, 5, 9], stop.patience(2), "patience_exhausted", 5),
        ([1, {"score": 9, "eligible": False}, 9], stop.patience(1), "patience_exhausted", 2),
        ([0.80, 0.81, 0.82, 0.83], stop.patience(1, min_delta=0.01), "max_iterations", 4),
        ([0.80, 0.805, 0.81, 0.9], stop.patience(2, min_delta=0.01), "patience_exhausted", 3),
        ([[{"score": 5, "baseline": True}, 4], 9], stop.patience(1), "patience_exhausted", 1),
        ([1, math.inf, 1], stop.target(1e300, reason="huge"), "huge", 2),
        ([1, 2], stop.timeout(0), "timeout", 1),
    ],
)
def test_each_rule_ends_the_run_when_it_should(ledger, scores, rule, reason, iterations):
    run = ledger.run(scoring(scores, rule))
    assert (run.status, run.reason, run.iterations) == ("finished", reason, iterations)
    assert ledger.verify(run.id).ok


def test_rules_are_checked_in_the_order_given(ledger):
    assert ledger.run(scoring([1], stop.max_iterations(1), stop.target(1))).reason == "max_iterations"
    assert ledger.run(scoring([1], stop.target(1), stop.max_iterations(1))).reason == "target_met"


def test_lower_is_better_when_minimizing_and_a_tie_keeps_the_earlier(ledger):
    run = ledger.run(scoring([3, 2, 2, 5, 0.5, 0], stop.target(1), minimize=True))
    assert (run.reason, run.best.score, run.best.iteration) == ("target_met", 0.5, 5)
    earlier = ledger.get(run.id, at=5)
    assert (earlier.best.iteration, earlier.best.state, earlier.stall) == (2, {"iteration": 2}, 2)


def test_a_candidate_measured_again_can_lose_the_lead(ledger):
    scores = [{"score": 5, "candidate": "a"}, {"score": 9, "candidate": "b"}, {"score": 1, "candidate": "b"}]
    run = ledger.run(scoring(scores))
    ledger.close()
    assert (run.best.candidate, run.best.score, run.best.state) == ("a", 5, Seen(iteration=1))
    assert [each.score for each in run.history] == [5, 9, 1]


def test_paused_time_does_not_count_even_if_the_clock_jumps(ledger, monkeypatch):
    loop = scoring([1, 2, 3], stop.timeout(3600))
    ledger.run(loop, id="a", steps=1)
    for clock in (time.time_ns, time.monotonic_ns):
        monkeypatch.setattr(time, clock.__name__, lambda real=clock: real() + 10**14)
    assert ledger.resume(loop, "a").reason == "max_iterations"


def test_a_runs_own_limit_stands_in_for_the_loops_and_keeps_its_name(ledger):
    run = ledger.run(scoring([1, 2, 3, 4], stop.target(1, reason="good")), stop=[stop.target(3)])
    assert (run.reason, run.iterations) == ("good", 3)
    assert run.explanation == "The best score, 3 in iteration 3, met the target of 3."


def test_a_nan_score_is_refused(ledger):
    with pytest.raises(ValueRefused, match=r"score cannot be stored.*NaN"):
        ledger.run(scoring([math.nan]))


@pytest.mark.parametrize(
    "make",
    [
        stop.budget,
        lambda: stop.budget(-1),
        lambda: stop.max_iterations(0),
        lambda: stop.target(math.nan),
        lambda: stop.patience("3"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(make):
    with pytest.raises(BadInput):
        make()
