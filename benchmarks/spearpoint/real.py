"""Spearpoint on real systems, built on a file of labelled questions."""

import csv
import random
import sys
import tempfile
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import optuna
from rivals import tuned
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from loopledger.engine import Ledger, effect
from loopledger.loops.spearpoint import (
    Attempt,
    Battlefield,
    Expert,
    Range,
    read_tasks,
    rewriting,
    spearpoint_loop,
    spearpoint_report,
)

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import intent_classifier as example
import keyword_rules

FITS = 30


def _distribution(part: Any) -> Any:
    kinds = optuna.distributions
    if not isinstance(part, Range):
        return kinds.CategoricalDistribution(part)
    return (kinds.IntDistribution if part.step else kinds.FloatDistribution)(part.low, part.high, log=part.log)


def _tuned_accuracy(train: Any, aside: Any, method: str, seed: int) -> float:
    if method == "Spearpoint":
        loop = spearpoint_loop(
            components=example.COMPONENTS,
            start=example.START,
            attempt=effect(train.attempt, reserve=1),
            tasks=range(len(example.load(train)[1])),
            batch=True,
            trials=1,
            budget_usd=FITS,
        )
        best = Ledger(":memory:").run(loop, {}, seed=seed).best.state.candidate
    else:
        sampler = (optuna.samplers.TPESampler if method == "TPE" else optuna.samplers.RandomSampler)(seed=seed)
        space = {name: _distribution(part) for name, part in example.COMPONENTS.items()}
        best = tuned(space, example.START, lambda each: example.cross_validate(train, each).mean(), FITS, sampler)
    return example.accuracy(train, aside, best)


def intents(pool: Executor, seeds: range, train_path: str, _: str = "") -> None:
    """A fifth of the training file is set aside first, and each answer is scored on it once."""
    rows = read_tasks(train_path)
    random.Random(0).shuffle(rows)
    with tempfile.TemporaryDirectory() as folder:
        for name, part in {"train": rows[len(rows) // 5 :], "aside": rows[: len(rows) // 5]}.items():
            with open(f"{folder}/{name}.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([["text", "category"], *([row["text"], row["category"]] for row in part)])
        train, aside = (example.Table(f"{folder}/{name}.csv") for name in ("train", "aside"))
        print(f"The start: {example.accuracy(train, aside, example.START):.4f}")
        for method in ("Spearpoint", "TPE", "Random search"):
            found = list(pool.map(partial(_tuned_accuracy, train, aside, method), seeds))
            print(f"{method}, {FITS} fits: {fmean(found):.4f} ({min(found):.4f} to {max(found):.4f})", flush=True)


def _rules_accuracy(train_path: str, test_path: str, greedy: bool, seed: int) -> float:
    parents: Any = rewriting._parents
    chosen = (lambda experiment, name, count: parents(experiment, name, 1) * count) if greedy else parents
    with Ledger(":memory:") as ledger, patch.object(rewriting, "_parents", chosen):
        run = ledger.run(keyword_rules.rules_loop(read_tasks(train_path), seed), {}, seed=seed)
    return keyword_rules.accuracy(run.best.state.candidate, read_tasks(test_path))


def rules(pool: Executor, seeds: range, train_path: str, test_path: str) -> None:
    for name, greedy in {"Parents that win on different tasks": False, "Always the best text": True}.items():
        found = list(pool.map(partial(_rules_accuracy, train_path, test_path, greedy), seeds))
        print(f"{name}: test accuracy {fmean(found):.3f} ({min(found):.3f} to {max(found):.3f})", flush=True)


def routing(_: Executor, seeds: range, train_path: str, test_path: str) -> None:
    """The dear expert's price is set at ten times the cheap one's. The search gets half of the test file."""
    train, test = read_tasks(train_path), read_tasks(test_path)
    texts, labels = ([row[name] for row in train] for name in ("text", "category"))
    cheap = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.05)).fit(texts, labels)
    features = make_union(TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5)))
    dear, asked = make_pipeline(features, LinearSVC()).fit(texts, labels), [row["text"] for row in test]
    answers = {
        name: dict(zip(asked, model.predict(asked), strict=True))
        for name, model in {"cheap": cheap, "dear": dear}.items()
    }
    doubt = dict(zip(asked, 1 - np.max(cheap.predict_proba(asked), axis=1), strict=True))
    prices = {"cheap": 0.0001, "dear": 0.001}
    experts = [
        Expert(name="cheap", level="SIMPLE", usd=prices["cheap"]),
        Expert(name="dear", level="FRONTIER", usd=prices["dear"]),
    ]

    def attempt(candidate: dict[str, str], task: dict[str, str], seed: int) -> Attempt:
        expert = candidate["expert"]
        return Attempt(passed=answers[expert][task["text"]] == task["category"], usd=prices[expert])

    for name, difficulty in {
        "The text's complexity": None,
        "The cheap expert's doubt": lambda t: doubt[t["text"]],
    }.items():
        suite = list({row["text"].lower().replace(" ", "").strip(): row for row in test}.values())
        held_out = Battlefield(name="other half", tasks=suite[1::2], score_to_beat=0)
        loop = spearpoint_loop(
            components={},
            start={},
            attempt=attempt,
            tasks=suite[::2],
            trials=1,
            experts=experts,
            difficulty=difficulty,
            cost_cap_usd=0.002,
            enable_campaign=True,
            battlefields=[held_out],
        )
        with Ledger(":memory:") as ledger:
            report = spearpoint_report(ledger, ledger.run(loop, {}, seed=seeds[0]).id)
        axes = report.iteration_history[-1].phase_results["submit"]["submissions"][0]["scores"]["axes"]
        print(
            f"{name}: {report.best_candidate}, accuracy {axes['efficacy']:.3f} at "
            f"{axes['cost'] / prices['dear']:.0%} of the cost"
        )
    for name, own in answers.items():
        print(f"The {name} expert alone: {fmean(own[row['text']] == row['category'] for row in suite[1::2]):.3f}")
