import importlib
import random
import sys
from pathlib import Path

import pytest

from loopledger.engine import stop
from loopledger.loops.spearpoint import spearpoint_report


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return importlib.import_module


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_classifier_example_learns_to_read_letters_where_words_never_recur(example, tmp_path, monkeypatch, capsys):
    chance = random.Random(0)
    for name in ("train", "test"):
        rows = [f"{kind}{chance.randrange(10**6)};{kind}" for kind in ("refund", "card", "login") * 10]
        (tmp_path / f"{name}.csv").write_text("\n".join(["Questions;", "question;intent", *rows]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "train.csv", "--test=test.csv", "--text=question", "--label=intent"])
    example("intent_classifier").main()
    assert "Test accuracy: 0.333 at the start, 1.000 tuned" in capsys.readouterr().out


def test_optunas_proposals_improve_the_digit_reader(example, ledger):
    run = ledger.run(example("optuna_architect").digits_loop(), {}, seed=0, stop=[stop.max_iterations(1)])
    report = spearpoint_report(ledger, run.id)
    assert len(report.iteration_history[0].phase_results["architect"]["shortlist"]) == 3
    assert report.best_scores.axes.efficacy > report.start_scores.axes.efficacy + 0.1


def test_ablating_grasp_gives_a_finding_for_each_strategy(example, ledger):
    run = ledger.run(example("ablate_grasp").ablation_loop(2), {}, seed=0, steps=2)
    assert [finding.component for finding in run.state.findings] == list(example("ablate_grasp").COMPONENTS)


def test_keyword_rules_are_learnt_from_failures(example, ledger):
    rows = [
        {"text": f"my {word} number {n}", "category": kind}
        for kind, word in [("a", "card"), ("b", "loan"), ("c", "fee")]
        for n in range(20)
    ]
    rules = example("keyword_rules")
    assert rules.accuracy(ledger.run(rules.rules_loop(rows, 0), {}, seed=0).best.state.candidate, rows) == 1
