"""Spearpoint on simulated systems. A budget of B buys B evaluations, each of every task four times."""

import itertools
import re
import shutil
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from rivals import RIVALS
from systems import HARD_KINDS, KINDS, NULL_KINDS, PRICE, System

from loopledger.engine import Ledger, Loop, effect
from loopledger.loops.spearpoint import spearpoint_loop, spearpoint_report

DOCS = Path(__file__).resolve().parents[2] / "docs"
BUDGETS = (10, 25, 50)
METHODS = ["Spearpoint", "Its best guess, unconfirmed", *RIVALS]


def loop_for(system: System, budget: float | None) -> Loop[Any]:
    """Only the budget and the reserve are set."""
    return spearpoint_loop(
        components=system.components,
        start=system.candidate(system.start),
        attempt=effect(system.attempt, reserve=PRICE),
        tasks=system.tasks,
        budget_usd=budget and budget * 4 * len(system.tasks) * PRICE,
    )


def searched(system: System, budget: float | None, ledger: Ledger | None = None) -> Any:
    ledger = ledger or Ledger(":memory:")
    return spearpoint_report(ledger, ledger.run(loop_for(system, budget), {}, seed=system.seed + system.tasks[0]).id)


def _regrets(kind: str, seed: int, budget: int) -> list[float]:
    system = System(kind, seed)
    report = searched(system, budget)
    answers = [
        *map(system.row, (report.best_candidate, report.best_guess)),
        *(f(system, budget) for f in RIVALS.values()),
    ]
    return [*map(system.regret, answers)]


def _table(*rows: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def regret(pool: Executor, seeds: range) -> None:
    from matplotlib.figure import Figure

    kinds = KINDS + HARD_KINDS
    found = list(pool.map(_regrets, *zip(*itertools.product(kinds, seeds, BUDGETS), strict=True)))
    regrets = np.array(found).reshape(len(kinds), len(seeds), len(BUDGETS), len(METHODS))
    means = regrets.mean(axis=(0, 1))
    by_budget = [
        [
            name,
            *(f"{mean:.3f}" for mean in means[:, at]),
            f"{geometric_mean(means[:, 0] / means[:, at]):.2f}" * (at > 1),
        ]
        for at, name in enumerate(METHODS)
    ]
    by_kind = [
        [kind, *(f"{each:.3f}" for each in row)] for kind, row in zip(kinds, regrets.mean(axis=(1, 2)), strict=True)
    ]
    text = "\n\n".join(
        [
            _table(["Mean regret", *(f"B = {budget}" for budget in BUDGETS), "Spearpoint's, over it"], *by_budget),
            _table(["Kind of system", "Spearpoint", "Best guess", "Random", "TPE, four", "TPE, one"], *by_kind),
            f"That is {len(kinds) * len(seeds)} systems, with the seeds {seeds[0]} to {seeds[-1]}. "
            "A ratio is the geometric mean over B.",
        ]
    )
    print(text)
    page = DOCS / "spearpoint.md"
    page.write_text(re.sub(r"(?s)(<!-- measured -->\n).*?(\n<!-- end -->)", rf"\g<1>{text}\2", page.read_text()))
    figure = Figure((7, 3.6), layout="constrained")
    axes: Any = figure.subplots()
    styles = zip(["#2563eb", "#2563eb", "#6b7280", "#d97706", "#059669"], ["-", ":", "-", "-", "-"], strict=True)
    for at, (name, (colour, line)) in enumerate(zip(METHODS, styles, strict=True)):
        axes.plot(BUDGETS, means[:, at], line, color=colour, marker="o", label=name)
    axes.set(xlabel="Cost, in evaluations", ylabel="Share of the possible gain missed", xticks=BUDGETS, ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(DOCS / "spearpoint.png", dpi=120)


def _keeps_a_change(kind: str, seed: int) -> bool:
    system = System(kind, seed)
    return searched(system, 10).best_candidate != system.candidate(system.start)


def null(pool: Executor, seeds: range) -> None:
    for kind, runs in zip(NULL_KINDS, (100, 40), strict=True):
        kept = sum(pool.map(_keeps_a_change, [kind] * runs, range(seeds[0], seeds[0] + runs)))
        print(f"{kind}: a change was kept in {kept} of {runs} runs", flush=True)


def _second_run(kind: str, seed: int) -> list[float]:
    def second(budget: int, changed: float, remembers: bool) -> float:
        system = System(kind, seed, suite=1, changed=changed)
        with Ledger(shutil.copy(first, f"{first}-{changed}") if remembers else ":memory:") as ledger:
            return system.regret(system.row(searched(system, budget, ledger).best_candidate))

    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        with Ledger(first := f"{folder}/first.db") as ledger:
            searched(System(kind, seed), 10, ledger)
        return [second(10, 0, False), second(5, 0, True), second(10, 1, False), second(10, 1, True)]


def memory(pool: Executor, seeds: range) -> None:
    means = np.mean(list(pool.map(_second_run, *zip(*itertools.product(KINDS[:4], seeds), strict=True))), axis=0)
    print("On other tasks: regret {:.3f} at B = 10 with no memory, and {:.3f} at B = 5 with it".format(*means[:2]))
    print(
        "With every option's own effect drawn anew, at B = 10: {:.3f} with no memory, {:.3f} with it".format(*means[2:])
    )


def _evaluations(kind: str, seed: int) -> float:
    system = System(kind, seed)
    return searched(system, None).total_cost_usd / PRICE / 4 / len(system.tasks)


def cpu(pool: Executor, seeds: range) -> None:
    system = System("pairs", seeds[0])
    began = time.process_time()
    attempts = Ledger(":memory:").run(loop_for(system, 40_000 / 4 / len(system.tasks)), {}, seed=0).spent.usd / PRICE
    print(
        f"{(time.process_time() - began) / attempts * 1e3:.2f} ms an attempt at {attempts:,.0f} attempts, with the "
        "system and the log"
    )
    print(f"With no budget: {fmean(pool.map(_evaluations, KINDS, [seeds[0]] * len(KINDS))):.1f} evaluations")
