import itertools
import random

import pytest

from loopledger.engine import LedgerError
from loopledger.loops.spearpoint import Attempt, Battlefield
from loopledger.loops.spearpoint.held_out import plan


def better(candidate, task, seed):
    return task % 40 < (30 if candidate["a"] == "on" else 10)


def with_fields(**fields):
    return lambda c, task, seed: {"passed": better(c, task, seed), **{k: v[c["a"] == "on"] for k, v in fields.items()}}


def passing(share):
    return lambda candidate, task, seed: Attempt(passed=task < 40 * share)


def field(name="held-out", first=400, **fields):
    return Battlefield(name=name, tasks=range(first, first + 40), **{"score_to_beat": 0.5} | fields)


@pytest.mark.parametrize(
    ("check", "grade", "settings"),
    [
        ("null_model", better, {"null_attempt": passing(0.75), "null_ceiling": 1}),
        ("do_nothing", better, {"null_attempt": passing(0.4)}),
        ("no_regression", with_fields(assurance=(0.9, 0.87)), {}),
        ("cost_cap", with_fields(usd=(0.9, 1.1)), {}),
        ("ihsan", with_fields(safety=(1, 0.94)), {}),
    ],
)
def test_a_failed_check_blocks_a_real_gain(search, check, grade, settings):
    report = search(grade, **settings, max_iterations=1)
    (past,) = report.iteration_history
    assert past.gain.low > 0
    assert (past.outcome, past.kept, search.run.best.state.candidate) == ("FAILED", False, {"a": "off"})
    assert past.why.startswith(f"it fails {check}: ")


def test_a_gain_at_the_edge_of_every_check_is_kept(search):
    grade = with_fields(assurance=(0.9, 0.88), usd=(0.9, 1), safety=(1, 0.95))
    report = search(grade, null_attempt=passing(0.25), battlefields=[field()], trials=2, max_iterations=1)
    (past,) = report.iteration_history
    assert past.kept
    assert {check["status"] for check in past.phase_results["analyze"]["guardrails"]} == {"passed"}
    assert report.warnings == ["enough_cases: 40 tasks, where 100 are advised"]


def test_one_lucky_seed_is_not_a_gain(search):
    seeds = {}

    def grade(candidate, task, seed):
        first = seeds.setdefault(seed, len(seeds)) in (0, 4)
        return (candidate["a"] == "on") if first else task < (20 if candidate["a"] == "on" else 21)

    (past,) = search(grade, trials=4, max_iterations=1).iteration_history
    assert past.why.startswith("it fails seed_sweep: it gains under 1 of")


def test_a_leak_under_another_id_and_case_stops_the_run_before_it_spends(search):
    held_out = Battlefield(name="test", tasks=[{"id": 9, "text": "Hello  World"}], score_to_beat=0.5)
    with pytest.raises(LedgerError, match="1 held-out tasks are also in the search suite"):
        search(lambda *_: True, tasks=[{"id": 1, "text": "hello world"}], battlefields=[held_out])
    assert search.calls == []


def test_seeds_and_isolation_are_tried_on_a_sample(search):
    def statuses(grade):
        checks = search(grade, max_iterations=1).benchmark_checks
        return [check.status for check in checks if check.name in ("isolated_tasks", "fixed_seeds")]

    seen, chance = set(), random.Random(0)
    assert statuses(better) == ["passed", "passed"]
    assert statuses(lambda c, task, seed: task in seen or bool(seen.add(task))) == ["warning", "passed"]
    assert statuses(lambda *_: {"score": chance.random()}) == ["unknown", "warning"]


def test_a_record_never_stands_beside_a_failed_gate(search):
    report = search(lambda *_: {"passed": True, "safety": 0.5})
    assert (report.convergence_reason, report.iteration_history[0].outcome) == ("snr_achieved", "MAINTAINED")


def test_a_battlefield_cannot_spend_more_than_its_share(search):
    def grade(candidate, task, seed):
        return {"passed": better(candidate, task, seed), "usd": 0.5 if 400 <= task < 800 else 0.01}

    fields = [field("greedy", 400), field("modest", 800, cost_usd=1.5)]
    report = search(grade, battlefields=fields, enable_campaign=True, budget_usd=10, reserve=lambda *_: 0.5)
    greedy, modest = report.iteration_history[-1].phase_results["submit"]["submissions"]
    assert (greedy["status"], modest["status"]) == ("unaffordable", "won")
    assert 0 < 0.5 * sum(400 <= task < 800 for _, task, _ in search.calls) <= greedy["share_usd"]


def test_tasks_are_isolated_and_a_repeat_is_run_once(search):
    report = search(lambda c, task, seed: task["left"].pop() == 1, tasks=[{"left": [0, 1]}] * 2, trials=2)
    assert (report.start_scores.attempts, report.start_scores.axes.efficacy) == (2, 1)
    assert "isolated_tasks: 1 tasks repeat another and are left out" in report.warnings


def test_the_campaign_takes_the_cheapest_first_and_shares_in_proportion():
    assert list(plan({"dear": 90, "fair": 30, "cheap": 10}, 100).items()) == [("cheap", 25), ("fair", 75)]


def test_the_answer_meets_each_affordable_battlefield_once(search):
    fields = [field("hard", 400, score_to_beat=0.75, cost_usd=2), field("easy", 800), field("dear", 1200, cost_usd=99)]
    report = search(
        with_fields(usd=(0.01, 0.01)), battlefields=fields, enable_campaign=True, budget_usd=10, reserve=0.01
    )
    first = report.iteration_history[-1]
    entries = first.phase_results["submit"]["submissions"]
    assert [(e["battlefield"], e["status"]) for e in entries] == [
        ("easy", "won"),
        ("hard", "lost"),
        ("dear", "unaffordable"),
    ]
    assert (first.outcome, report.battlefields_won) == ("SOTA_ACHIEVED", ["easy"])
    assert [task // 400 for _, task, _ in search.calls if task >= 400] == [2] * 40 + [1] * 40


def test_held_out_scores_never_steer_the_search(search):
    def trace(held_out_passes):
        briefs, options = [], itertools.cycle(["on", "off"])
        report = search(
            lambda c, task, seed: held_out_passes if task >= 400 else better(c, task, seed),
            architect=lambda brief: briefs.append(brief.model_dump(exclude={"seed"})) or {"a": next(options)},
            battlefields=[field()],
            enable_campaign=True,
            name=f"system{held_out_passes}",
            seed=7,
        )
        return report.battlefields_won, briefs, report.convergence_reason, report.best_candidate

    winning, losing = trace(True), trace(False)
    assert (winning[0], losing[0]) == (["held-out"], [])
    assert winning[1:] == losing[1:]
