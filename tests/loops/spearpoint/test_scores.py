import csv
import itertools

import pytest

from loopledger.engine import Ledger
from loopledger.loops.spearpoint import pass_hat_k
from loopledger.loops.spearpoint.ablation import verdict
from loopledger.loops.spearpoint.scoring import Gain
from loopledger.tools.cli import main


def test_pass_hat_k_gives_the_published_tau_bench_figures(public_data, search):
    with (public_data / "results" / "tau-airline-gpt-4o.csv").open() as file:
        tasks = {}
        for row in csv.DictReader(file):
            tasks.setdefault(row["task"], []).append(row["passed"] == "1")
    assert [round(pass_hat_k(tasks.values(), k), 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]

    trials = {task: itertools.cycle(outcomes) for task, outcomes in tasks.items()}
    steady = search(lambda c, task, seed: next(trials[task]), tasks=list(tasks), trials=4).start_scores.consistency
    assert (steady.pass_at_1, steady.pass_at_k, steady.gap) == pytest.approx((0.42, 0.2, 0.22))


def test_pass_hat_k_counts_subsets_and_needs_enough_trials():
    assert pass_hat_k([[True, True, True, False], [False] * 4], 2) == 0.25
    with pytest.raises(ValueError, match="at least k trials"):
        pass_hat_k([[True, True]], 3)


def test_every_score_follows_its_weights(search):
    grades = {"assurance": 0.6, "safety": 1, "correctness": 0.9, "benefit": 0.8, "efficiency": 0.7}
    outcomes = {0: itertools.repeat(True), 1: itertools.cycle([True, False])}
    scores = search(
        lambda c, task, seed: {"passed": next(outcomes[task]), "usd": 0.1, "seconds": 2, **grades},
        tasks=[0, 1],
        trials=4,
    ).start_scores
    clear = 0.2 * 0.9 + 0.15 * 0.8 + 0.35 * 0.75 + 0.15 * 0.6 + 0.15 * 0.5
    assert (scores.clear, scores.snr) == pytest.approx((clear, 0.7 * clear + 0.3 * 0.5))
    assert scores.ihsan == pytest.approx(0.35 + 0.3 * 0.9 + 0.2 * 0.8 + 0.15 * 0.7)
    assert scores.kami == pytest.approx(0.4 * 0.75 + 0.25 * 0.9 + 0.2 * 0.5 + 0.15 * 0.8)


def test_a_missing_measurement_is_unknown_and_its_weight_is_shared(search):
    report = search(lambda c, task, seed: {"passed": task < 20, "seconds": 1}, latency_cap_seconds=4)
    assert report.best_scores.clear == pytest.approx((0.15 * 0.75 + 0.5 * 0.5) / 0.65)
    point = report.pareto_frontier[0]
    assert (point.cost, point.latency, point.assurance, report.final_ihsan) == (None, 1, None, None)
    assert "Cost unknown, latency 1 s, assurance unknown, Ihsan unknown" in str(report)


@pytest.mark.parametrize(
    ("fields", "paradox"),
    [
        (lambda task, long: {"passed": not long, "tokens": 100 + 900 * long}, True),
        (lambda task, long: {"passed": long, "tokens": 100 + 900 * long}, False),
        (lambda task, long: {"passed": task < 5, "tokens": 100 * task + long}, False),  # hard tasks are merely longer
        (lambda task, long: {"passed": not long}, None),
    ],
)
def test_the_reasoning_paradox_is_judged_within_tasks(search, fields, paradox):
    long = itertools.cycle([True, False])
    report = search(lambda c, task, seed: fields(task, next(long)), tasks=range(10), trials=2, max_iterations=1)
    assert report.start_scores.consistency.reasoning_paradox is paradox


def test_a_contribution_has_a_verdict_only_where_its_interval_allows():
    cases = {(0.11, 0.01): "essential", (0.10, 0.01): "beneficial", (0.05, 0.01): "marginal", (0, 0.01): "neutral"}
    cases |= {(-0.033, 0.02): "harmful", (0.2, 0.3): None, (-0.06, 0.07): None}
    found = {(mean, by): verdict(Gain(mean=mean, low=mean - by, high=mean + by, confidence=0.95)) for mean, by in cases}
    assert found == cases


def test_a_component_with_no_off_is_held_against_its_best_other_option(search):
    passes = {"small": 5, "medium": 25, "large": 35}
    (finding,) = search(lambda c, task, seed: task < passes[c["model"]], components={"model": list(passes)}).findings
    assert (finding.option, finding.against) == (
        "large",
        "medium",
    ) and finding.contribution.low < 0.25 < finding.contribution.high


def test_a_score_is_optimised_in_place_of_the_pass(search):
    report = search(
        lambda c, task, seed: {"passed": c["a"] == "off", "score": 0.3 + 0.02 * (c["a"] == "on") + task / 100}
    )
    assert (report.best_candidate, report.gain.mean, report.best_scores.consistency.pass_at_1) == ({"a": "on"}, 0.02, 0)


def test_rank_counts_only_strict_dominance(search):
    costs = {"start": 0.2, "twin": 0.2, "dearer": 0.3}
    proposals = iter(["twin", "dearer"])
    report = search(
        lambda c, task, seed: {"passed": task < 20, "usd": costs[c["a"]]},
        components={"a": list(costs)},
        architect=lambda brief: {"a": next(proposals)},
        max_iterations=2,
    )
    assert [(past.pareto_rank, past.pareto_efficient) for past in report.iteration_history] == [(1, True), (3, False)]
    assert report.final_snr < report.best_scores.snr


def test_an_axis_that_was_not_measured_is_unknown_on_the_front_and_on_the_page(search, tmp_path):
    search(lambda c, task, seed: {"passed": task < 20, "usd": 0.01 if c["a"] == "on" else None})
    with Ledger(tmp_path / "runs.db") as ledger:
        ledger.run(search.loop, {}, id="search")
        (point,) = ledger.get("search").pareto.front  # an unknown cost does not pass for a free one
        assert ledger.verify("search").ok
    assert point.objectives == {"cost": 0.01, "latency": None, "efficacy": 0.5, "assurance": None, "reliability": 0.5}
    assert main(["report", "search", "--db", str(tmp_path / "runs.db"), "-o", str(tmp_path / "page.html")]) == 0
    assert "Never measured, and so left out: latency, assurance." in (tmp_path / "page.html").read_text()
