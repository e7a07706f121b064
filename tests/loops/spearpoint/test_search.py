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

    report = search(system, **FOUR, start=ALL_ON, trials=2)
    verdicts = {finding.component: finding.verdict for finding in report.findings}
    assert (verdicts["a"], verdicts["b"]) == ("essential", "harmful") and {verdicts["c"], verdicts["d"]} <= {
        None,
        "neutral",
    }
    assert [past.kept for past in report.iteration_history].count(True) == 1
    assert 0 < report.gain.low < report.gain.mean < report.gain.high
    assert search.run.best.state.candidate == report.best_guess and report.best_guess["b"] == "off"
    assert f"b = on against off: {report.findings[1].contribution} harmful" in str(report)


def test_a_change_that_makes_no_difference_is_not_made(search):
    report = search(lambda c, task, seed: task < (30 if c["b"] == "off" else 10), **FOUR, start=ALL_ON)
    assert report.best_candidate == ALL_ON | {"b": "off"}


@pytest.mark.parametrize("repeatable", [False, True])
def test_on_pure_noise_it_keeps_nothing_and_still_has_a_guess(search, repeatable):
    def coins(candidate, tasks, seed):
        return [Attempt(passed=luck(candidate, task, repeatable or seed) < 0.6) for task in tasks]

    settings = {"attempt": coins, "batch": True, "start": ALL_ON, "tasks": range(20), "trials": 2, "max_iterations": 3}
    reports = [search(**FOUR, **settings, name=f"coins {number}") for number in range(10)]
    assert sum(report.best_candidate != ALL_ON for report in reports) <= 1
    assert any("Best guess, not confirmed" in str(report) for report in reports)


def test_the_test_is_on_attempts_that_did_not_choose_the_guess(search):
    report = search(lambda c, task, seed: luck(c, task, seed) < 0.3 + 0.5 * (c["a"] == "on"), trials=4)
    own = [seed for candidate, _, seed in search.calls if candidate == report.best_candidate == {"a": "on"}]
    testing = own.index(search.run.state.seeds[0])
    assert len(own) - testing == report.best_scores.attempts and not set(own[:testing]) & set(own[testing:])


@pytest.mark.parametrize("perfect", range(1, 8))
def test_no_listed_option_is_left_untried(search, perfect):
    report = search(
        lambda c, task, seed: c["n"] == perfect or task % 2 == 0, components={"n": list(range(8))}, tasks=range(12)
    )
    assert (report.best_candidate, report.convergence_reason) == ({"n": perfect}, "snr_achieved")


def test_it_changes_many_components_at_once_and_settles_with_money_left(search):
    def system(candidate, task, seed):
        return task < 5 + 3 * sum(option == "y" for option in candidate.values())

    report = search(system, components={f"c{n}": ["off", "x", "y"] for n in range(10)}, budget_usd=1000, reserve=0.001)
    assert (set(report.best_candidate.values()), report.convergence_reason) == ({"y"}, "patience_exhausted")
    assert report.total_cost_usd < 3


def test_a_replay_takes_the_fits_from_the_record(search, ledger, monkeypatch):
    search(lambda c, task, seed: luck(c, task, seed) < 0.5, **FOUR, trials=2, max_iterations=3)
    monkeypatch.delattr("loopledger.loops.spearpoint.estimation.Estimator.estimate")
    assert ledger.replay(search.loop, "run-1").ok and ledger.verify("run-1").ok


def test_trials_has_a_flat_row_for_each_candidate(search):
    import pandas

    report = search(lambda c, task, seed: {"passed": task < 9 * c["snr"], "usd": 0.5}, components={"snr": [1, 2, 3]})
    table = pandas.DataFrame(report.trials).set_index("option_snr")
    assert (len(table), table.snr.idxmax(), table.best.idxmax(), set(table.usd)) == (report.evaluations, 3, 3, {0.5})


def test_a_gate_steers_the_search_to_the_best_that_it_allows(search):
    def system(candidate, task, seed):
        return {"passed": task < 10 * candidate["n"], "safety": 0.5 if candidate["n"] == 4 else 1}

    assert search(system, components={"n": [1, 2, 3, 4]}).best_candidate == {"n": 3}


def test_two_changes_that_help_only_together_are_found(search):
    report = search(lambda c, task, seed: c["a"] == c["b"] == "on", components=dict.fromkeys("ab", ("off", "on")))
    assert report.best_candidate == {"a": "on", "b": "on"}


def test_a_later_run_starts_from_what_an_earlier_one_found_and_recovers_if_that_is_wrong(search, ledger):
    def liking(best):
        return lambda c, task, seed: luck(c, task, seed) < 0.2 + 0.12 * sum(option == best for option in c.values())

    def share_of(option):
        return sum(list(candidate.values()).count(option) for candidate, _, _ in search.calls) / len(search.calls) / 6

    system = {"components": {f"c{n}": list("wxyz") for n in range(6)}, "trials": 2, "reserve": 0.01}
    search(liking("y"), **system, budget_usd=20)
    search(liking("y"), **system, budget_usd=4, tasks=range(100, 140), name="other")
    cold, warm = share_of("y"), search(liking("y"), **system, budget_usd=4, tasks=range(100, 140))
    assert set(warm.best_candidate.values()) == {"y"} and share_of("y") > cold + 0.1
    assert list(search(liking("z"), **system, budget_usd=20).best_candidate.values()).count("z") >= 5
    assert any(
        memory.run_id == "run-1" and "= y gained" in memory.text for memory in memory_views(ledger.bank()).long_term
    )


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
    assert len(search.calls) - len(set(map(str, search.calls))) == 18  # the benchmark's checks


@pytest.mark.parametrize("difficulty", [None, len, lambda task: "FRONTIER" if len(task) > 40 else "TRIVIAL"])
def test_levels_are_cut_on_the_suites_own_spread_or_by_the_users_function(search, difficulty):
    experts = [Expert(name="small", level="SIMPLE", usd=0.01), Expert(name="large", level="FRONTIER", usd=0.5)]

    def answer(candidate, task, seed):
        large = candidate["expert"] == "large"
        return {"passed": large or len(task) <= 40, "usd": 0.5 if large else 0.01}

    tasks = ["a " * words for words in range(1, 51)]
    report = search(answer, components={}, experts=experts, tasks=tasks, difficulty=difficulty)
    assert (report.best_scores.axes.efficacy, report.best_scores.axes.cost) == (1, 0.304)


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


def test_a_users_architect_can_act_on_what_ablation_measured_and_nothing_else_is_kept(search):
    def remove_the_worst(brief):
        return [{finding.component: "off"} for finding in brief.findings if finding.verdict == "harmful"]

    def system(candidate, task, seed):
        return task < 20 + 12 * (candidate["a"] == "on") - 12 * (candidate["b"] == "on")

    assert search(system, **FOUR, start=ALL_ON, architect=remove_the_worst).best_candidate == ALL_ON | {"b": "off"}
    assert search(system, **FOUR, start=ALL_ON, architect=lambda brief: None, name="idle").best_guess == ALL_ON


def test_an_option_that_memory_calls_poor_is_found_once_it_has_become_perfect(search):
    def system(perfect):
        return lambda c, task, seed: c["n"] == perfect or task < (14 if c["n"] == "o3" else 4)

    settings = {"components": {"n": [f"o{n}" for n in range(40)]}, "tasks": range(20), "max_iterations": 8}
    assert search(system(None), **settings).best_candidate == {"n": "o3"}
    assert search(system("o29"), **settings).best_candidate == {"n": "o29"}


def test_each_run_reads_the_latest_evidence_whatever_the_components_have_become(search):
    for count in range(2, 9):
        components = {"a": ["off", "on"], f"new {count}": list(range(count))}
        search(lambda c, task, seed: c["a"] == "on", components=components, tasks=range(8))
    assert "new 7" in search.run.state.earlier.options
