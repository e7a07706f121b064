import random

import pytest

from loopledger.engine import LedgerError, effect
from loopledger.loops.spearpoint import Attempt, Expert, complexity, memory_views

FOUR = {"components": {"a": ["off", "on"], "b": ["off", "on"], "c": ["off", "x", "y"], "d": ["off", "x", "y"]}}
ALL_ON = {"a": "on", "b": "on", "c": "x", "d": "x"}


def luck(*about):
    return random.Random(repr(about)).random()


def test_a_planted_harmful_component_is_removed(search):
    def system(candidate, task, seed):
        return luck(candidate, task, seed) < 0.5 + 0.4 * (candidate["a"] == "on") - 0.4 * (candidate["b"] == "on")

    report = search(system, **FOUR, start=ALL_ON, trials=2, max_iterations=2)
    first = report.iteration_history[0]
    verdicts = {finding["component"]: finding["verdict"] for finding in first.phase_results["ablate"]["findings"]}
    assert (verdicts["a"], verdicts["b"]) == ("essential", "harmful")
    assert (first.changed, first.kept, first.outcome) == ({"b": ("on", "off")}, True, "IMPROVED")
    assert 0 < first.gain.low < first.gain.mean < first.gain.high
    assert search.run.best.state.candidate == ALL_ON | {"b": "off"}


def test_on_pure_noise_at_most_one_run_in_ten_claims_an_improvement(search):
    def coins(candidate, tasks, seed):
        return [Attempt(passed=luck(candidate, task, seed) < 0.6) for task in tasks]

    reports = [search(attempt=coins, batch=True, **FOUR, start=ALL_ON, tasks=range(20), trials=2) for _ in range(10)]
    assert sum(report.best_candidate != ALL_ON for report in reports) <= 1
    assert all(any("inside the noise" in past.why for past in r.iteration_history) for r in reports[:2])


def test_the_default_architect_covers_the_space_and_repeats_nothing(search):
    report = search(lambda *_: False, **FOUR, tasks=range(2), trials=2, patience=12, pareto_convergence_window=99)
    proposed = [str(c) for past in report.iteration_history for c in past.phase_results["architect"]["shortlist"]]
    assert len(proposed) == len(set(proposed)) == 35
    assert len(search.calls) == len(set(map(str, search.calls))) == 36 * 2 * 2
    assert len({seed for _, _, seed in search.calls}) == 2
    assert report.iteration_history[-1].why == "the architect has nothing left to propose"


def test_two_changes_that_help_only_together_are_found(search):
    report = search(lambda c, task, seed: c["a"] == c["b"] == "on", components=dict.fromkeys("ab", ("off", "on")))
    assert report.best_candidate == {"a": "on", "b": "on"}


def test_a_later_run_tries_first_what_an_earlier_one_found(search, ledger):
    system = {"components": {"n": list(range(12))}, "tasks": range(3), "patience": 12}
    first = search(lambda c, task, seed: c["n"] == 7, **system)
    second = search(lambda c, task, seed: c["n"] == 7, **system)
    assert first.iterations_completed > second.iterations_completed == 1
    views = memory_views(ledger.bank())
    assert len(views.episodic) == first.iterations_completed + 1
    assert all("n = 7" in memory.text or "0 -> 7" in memory.text for memory in views.long_term)
    assert views.long_term[0].run_id == "run-1"  # as important as the second run's, and used once


def test_a_users_architect_is_paid_for_and_recorded(search, ledger):
    briefs = []
    architect = effect(lambda brief: briefs.append(brief) or {"a": "on"}, reserve=0.25)
    report = search(lambda c, task, seed: c["a"] == "on", architect=architect)
    assert (report.best_candidate, report.total_cost_usd) == ({"a": "on"}, 0.25)
    assert ledger.replay(search.loop, "run-1").ok
    assert [(brief.candidate, brief.scores.snr) for brief in briefs] == [({"a": "off"}, 0)]


@pytest.mark.parametrize(
    ("architect", "why"),
    [
        (lambda brief: {"a": "maybe"}, 'sets a to "maybe", which is not among its options: "off", "on"'),
        (lambda brief: {"z": "on"}, "'z', which is not a component"),
        (lambda brief: "turn a on", "where a dict of options was expected"),
        (lambda brief: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_architect_fails_the_iteration_and_not_the_run(search, architect, why):
    (past,) = search(lambda *_: False, architect=architect, max_iterations=1).iteration_history
    assert past.outcome == "FAILED"
    assert why in past.why


HARD = (
    "First search the documentation, then download the statements and calculate the differences; if any "
    "transaction is duplicated or unexplained, which happens, query the accounting database. Next reconcile "
    "everything, and finally summarise the discrepancies."
)


def test_complexity_weighs_its_six_parts():
    assert complexity("hello there").score == pytest.approx(0.15 * 0.02)
    assert [complexity(text).level for text in ("hi", "First add, then halve, then round.", HARD)] == [
        "TRIVIAL",
        "SIMPLE",
        "FRONTIER",
    ]
    assert complexity({"prompt": HARD * 4, "context": "word " * 500}).score == 1
    assert complexity({"question": "", "tools": ["a", "b", "c"], "answer": HARD}).score == 0.1


def test_the_search_finds_the_routing_that_saves_money_and_buys_no_attempt_twice(search):
    experts = [
        Expert(name="dear-small", level="TRIVIAL", usd=0.2),
        Expert(name="small", level="TRIVIAL", usd=0.01),
        Expert(name="large", level="FRONTIER", usd=0.5),
    ]

    def answer(candidate, task, seed):
        large = candidate["expert"] == "large"
        return {"passed": large or len(task) < 20, "usd": 0.5 if large else 0.01}

    tasks = [f"{text} {number}" for text in ("hi", HARD) for number in range(10)]
    report = search(answer, components={}, experts=experts, tasks=tasks, pareto_convergence_window=5)
    assert report.best_candidate["routing"] in ("by-level", "one-down")
    assert (report.best_scores.axes.efficacy, report.best_scores.axes.cost) == (1, 0.255)
    assert (report.evaluations, len(search.calls)) == (4, 30)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": []}, "the suite is empty"),
        ({"tasks": "tasks.csv"}, "tasks: input should be a valid list"),
        ({"tasks": [object()]}, "a task must be data"),
        ({"start": {"a": "of"}}, 'start sets a to "of", which is not among its options: "off", "on"'),
        ({"start": {}}, "start has no option for 'a'"),
        ({"components": {"a": [0, 1]}, "start": {"a": True}}, "not among its options"),
        ({"components": {"a": ["on", "on"]}}, "different options"),
        ({"components": {}}, "there are no components"),
        ({"patience": 0}, "patience: input should be greater than or equal to 1"),
    ],
)
def test_bad_settings_are_refused_by_name(search, settings, message):
    with pytest.raises(LedgerError, match=message):
        search(**settings)
