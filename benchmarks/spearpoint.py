"""Spearpoint's two measurements.

python benchmarks/spearpoint.py noise                      how often it claims a gain, where there is none or one
python benchmarks/spearpoint.py intents TRAIN.csv TEST.csv the classifier example beside random search, five seeds
"""

import argparse
import functools
import importlib
import itertools
import random
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from loopledger.engine import Ledger
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

COMPONENTS = {"a": ["off", "on"], "b": ["off", "on"], "c": ["off", "x", "y", "z"], "d": ["off", "x", "y", "z"]}
START = {"a": "on", "b": "on", "c": "x", "d": "x"}


def coins(harm: float, candidate: dict[str, str], tasks: list[int], seed: int) -> list[Attempt]:
    """Passes 6 times in 10, less `harm` while component b is on."""
    luck = random.Random(f"{sorted(candidate.items())} {seed}")
    return [Attempt(passed=luck.random() < 0.6 - harm * (candidate["b"] == "on")) for _ in tasks]


def noise(runs: int) -> None:
    for harm, tasks in ((0, 20), (0, 100), (0.3, 20), (0.3, 100)):
        attempt = functools.partial(coins, harm)
        loop = spearpoint_loop(components=COMPONENTS, start=START, attempt=attempt, tasks=range(tasks), batch=True)
        answers = []
        for seed in range(runs):
            with Ledger(":memory:") as ledger:
                answers.append(ledger.run(loop, {}, seed=seed).best.state.candidate)
        if harm:
            print(f"b costs {harm}, {tasks} tasks: removed in {sum(a['b'] == 'off' for a in answers)} of {runs} runs")
        else:
            print(f"pure noise, {tasks} tasks: a change was kept in {sum(a != START for a in answers)} of {runs} runs")


def intents(train_path: str, test_path: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    example: Any = importlib.import_module("intent_classifier")
    train, test = example.Table(train_path), example.Table(test_path)
    # A fit depends on the candidate alone, so every seed and both methods can share the finished ones.
    fit, memo = example.cross_validate, {}

    def remembered(table: Any, candidate: dict[str, str]) -> Any:
        if (name := str(sorted(candidate.items()))) not in memo:
            memo[name] = fit(table, candidate)
        return memo[name]

    def validated(candidate: dict[str, str]) -> float:
        return remembered(train, candidate).mean()

    example.cross_validate = remembered
    space = [dict(zip(example.COMPONENTS, row, strict=True)) for row in itertools.product(*example.COMPONENTS.values())]
    space.remove(example.START)
    print(f"start: {example.accuracy(train, test, example.START):.4f}\nseed evaluations spearpoint random")
    rows = []
    for seed in range(5):
        with Ledger(":memory:") as ledger:
            run = ledger.run(example.tuning_loop(train), {}, seed=seed)
        evaluations = len(run.state.evaluations)
        drawn = max([example.START, *random.Random(seed).sample(space, evaluations - 1)], key=validated)
        rows.append([evaluations, *(example.accuracy(train, test, c) for c in (run.best.state.candidate, drawn))])
        print("{:4} {:11} {:10.4f} {:.4f}".format(seed, *rows[-1]), flush=True)
    print("mean {:11.1f} {:10.4f} {:.4f}".format(*map(fmean, zip(*rows, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("noise").add_argument("--runs", type=int, default=100)
    commands.add_parser("intents").add_argument("files", nargs=2)
    args = parser.parse_args()
    noise(args.runs) if args.command == "noise" else intents(*args.files)
