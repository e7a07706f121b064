"""Peak memory against the length of a run.

    python benchmarks/memory.py [--events 100000 1000000] [--folder /dev/shm]

Each job runs in a process of its own, whose peak resident size is the figure. Exits 1 if one grows by over a tenth.
"""

import argparse
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, effect, stop
from loopledger.tools import export_run, import_run

EVENTS_AN_ITERATION = 4  # a call's start and end, and two steps
FLAT = 1.1


class Search(BaseModel):
    guess: float = 0.0
    recent: list[float] = []
    note: str = ""


def assess(guess: float) -> float:
    return -abs(guess - 0.5)


paid = effect(assess, reserve=0.0001)
loop = Loop("memory", state=Search)


@loop.phase
def propose(state: Search, ctx: Context[Search]) -> dict[str, Any]:
    return {"guess": ctx.random.random(), "note": f"iteration {ctx.iteration}"}


@loop.phase
def judge(state: Search, ctx: Context[Search]) -> dict[str, Any]:
    score = ctx.call(paid, state.guess)
    ctx.observe(score=score)
    return {"recent": [*state.recent[-4:], score]}


JOBS: dict[str, Callable[[Ledger, Path, int], bool]] = {
    "run": lambda ledger, _, events: (
        ledger.run(loop, id="a", stop=[stop.max_iterations(events // EVENTS_AN_ITERATION)]).seq >= events
    ),
    "verify": lambda ledger, _, events: ledger.verify("a").ok,
    "replay": lambda ledger, _, events: ledger.replay(loop, "a").steps == events // EVENTS_AN_ITERATION * 2,
    "export": lambda ledger, folder, events: export_run(ledger, "a", folder / "a.jsonl").events >= events,
    "import": lambda _, folder, events: import_run(folder / "copy.db", folder / "a.jsonl").added >= events,
}


def peak(job: str, folder: Path, events: int) -> float:
    """Do the job, and give this process's peak in MB."""
    with Ledger(folder / "runs.db") as ledger:
        assert JOBS[job](ledger, folder, events), f"{job} did not cover the whole run"
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> int:
    parser = argparse.ArgumentParser(description="Peak memory against the length of a run.")
    parser.add_argument("--events", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("FEW", "MANY"))
    parser.add_argument("--folder", help="where the ledgers go for the while; a RAM disk is quickest")
    options = parser.parse_args()
    few, many = (events - events % EVENTS_AN_ITERATION for events in options.events)
    print(f"{'peak MB':8}{few:>12,}{many:>12,}{'ratio':>8}", flush=True)
    ratios: list[float] = []
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as short,
        tempfile.TemporaryDirectory(dir=options.folder) as long,
        ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        for job in JOBS:
            small, large = processes.map(peak, [job, job], [Path(short), Path(long)], [few, many])
            ratios.append(large / small)
            print(f"{job:8}{small:12.1f}{large:12.1f}{ratios[-1]:8.2f}", flush=True)
    return int(max(ratios) > FLAT)


if __name__ == "__main__":
    sys.exit(main())
