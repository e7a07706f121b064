import random

import pytest

from loopledger.engine import LedgerError, Spend, stop
from loopledger.loops.spearpoint import Battlefield

LADDER = {"components": {"n": list(range(8))}, "architect": lambda brief: {"n": brief.candidate["n"] + 1}}
AGAIN = {"architect": lambda brief: {"a": "on"}}


def climbing(candidate, task, seed):
    return task % 8 < candidate["n"]


def test_it_ends_at_max_iterations_while_still_improving(search):
    report = search(climbing, **LADDER, tasks=range(80), max_iterations=3)
    assert (report.convergence_reason, report.iterations_completed) == ("max_iterations", 3)
    assert [past.outcome for past in report.iteration_history] == ["MAINTAINED", "MAINTAINED", "IMPROVED"]
    assert search.run.best.state.candidate == report.best_candidate == {"n": 3}


def test_it_ends_as_soon_as_the_target_snr_is_reached(search):
    report = search(climbing, **LADDER, tasks=range(80), max_iterations=100, target_snr=0.5)
    assert (report.convergence_reason, report.iterations_completed, report.final_snr) == ("snr_achieved", 4, 0.5)
    assert [past.outcome for past in report.iteration_history] == ["MAINTAINED"] * 3 + ["SOTA_ACHIEVED"]


def test_it_keeps_the_front_after_each_iteration(search):
    report = search(climbing, **LADDER, tasks=range(80), max_iterations=3)
    assert [[point.candidate["n"] for point in front] for front in report.pareto_history] == [[1], [2], [3]]
    assert report.pareto_frontier == report.pareto_history[-1]


def test_it_remembers_findings_and_each_iteration(search):
    report = search(climbing, **LADDER, tasks=range(80), max_iterations=2)
    assert report.memory_summary == {"short_term_count": 6, "long_term_count": 4, "episodic_count": 2}
    assert [past.memory_stats["episodic_count"] for past in report.iteration_history] == [1, 2]


def test_the_same_front_three_times_is_convergence(search):
    report = search(
        lambda candidate, task, seed: task < 20 and candidate["a"] == "off", **AGAIN, pareto_convergence_window=3
    )
    assert (report.convergence_reason, report.iterations_completed) == ("pareto_stable", 3)
    assert [[point.candidate for point in front] for front in report.pareto_history] == [[{"a": "off"}]] * 3


def test_a_changing_front_is_not_convergence_so_patience_ends_it(search):
    def cheaper(candidate, task, seed):
        return {"passed": task < 20, "usd": 0.01 - candidate["n"] / 1000}

    report = search(cheaper, **LADDER, patience=4, pareto_convergence_window=3)
    assert (report.convergence_reason, report.iterations_completed) == ("patience_exhausted", 4)
    assert (report.iteration_history[-1].outcome, report.best_candidate) == ("MAINTAINED", {"n": 4})


def test_patience_counts_from_the_last_improvement(search):
    report = search(lambda c, task, seed: task < 20 and c["a"] == "on", **AGAIN, patience=2, max_iterations=100)
    assert report.convergence_reason == "patience_exhausted"
    assert [past.outcome for past in report.iteration_history] == ["MAINTAINED", "MAINTAINED", "IMPROVED"]


@pytest.mark.parametrize("budget", [0.3, 0.5])
def test_the_budget_is_never_exceeded(search, budget):
    def paid(candidate, task, seed):
        return {"passed": climbing(candidate, task, seed), "usd": 0.0013 + 0.0003 * candidate["n"]}

    field = Battlefield(name="held-out", tasks=range(100, 140), score_to_beat=0.9)
    more = {"enable_campaign": True, "battlefields": [field], "reserve": lambda *_: 0.01}
    report = search(paid, **LADDER, tasks=range(80), budget_usd=budget, **more)
    assert report.convergence_reason == "budget_exhausted"
    assert 0 < report.total_cost_usd <= budget
    assert report.total_cost_usd == pytest.approx(sum(paid(*call)["usd"] for call in search.calls))


@pytest.mark.parametrize("budget", [{"budget_usd": 5}, {"stop": [stop.budget(usd=5)]}])
@pytest.mark.parametrize("batch", [False, True])
def test_under_the_users_budget_an_attempt_of_unknown_price_is_not_made(search, budget, batch):
    with pytest.raises(LedgerError, match=r"most that attempt can cost.*reserve_usd"):
        search(lambda *_: {"passed": True, "usd": 50}, batch=batch, **budget)
    assert search.calls == []


def test_a_false_reserve_is_reported_with_its_cure(search):
    report = search(lambda *_: {"passed": True, "usd": 2}, budget_usd=1, reserve=0.01)
    assert len(search.calls) == 1
    assert "$2 of $1 was spent. Give the most that one can cost" in str(report)


@pytest.mark.parametrize(
    "rule",
    [
        stop.budget(usd=3),
        stop.budget(tokens=300),
        stop.account("team", usd=3),
        stop.max_iterations(1),
        stop.patience(1),
        stop.target(0.6),
        stop.timeout(1e-9),
    ],
)
def test_whatever_ends_it_the_answer_is_confirmed_first(search, ledger, rule):
    def paid(candidate, task, seed):
        return {
            "passed": random.Random(f"{candidate} {task} {seed}").random() < 0.1 + 0.8 * (candidate["a"] == "on"),
            "usd": 0.01,
            "tokens": 1,
        }

    components = {name: ["off", "on"] for name in "abc"}
    report = search(paid, components=components, trials=2, stop=[rule], reserve=Spend(0.01, 1))
    is_in_time = rule.kind != "timeout"
    assert (search.run.best.state.candidate["a"] == "on", report.iteration_history[-1].kept) == (is_in_time, is_in_time)
    assert report.best_candidate == search.run.best.state.candidate and ledger.replay(search.loop, "run-1").ok


def test_a_search_that_ran_out_of_money_goes_on_in_a_fork_with_more(search, ledger):
    components = {f"c{n}": [0, 1, 2] for n in range(6)}
    search(lambda c, task, seed: task < 3 * sum(c.values()), components=components, budget_usd=0.9, reserve=0.01)
    ledger.fork("run-1", "more", stop=[stop.budget(usd=30)])
    assert ledger.resume(search.loop, "more").best.score == 0.9 > search.run.best.score
