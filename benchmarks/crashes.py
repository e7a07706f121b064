"""Crashes runs before and after every write, kills them at random, and checks each recovery.

    python benchmarks/crashes.py [--crashes 10000] [--kills 1000] [--seed 0]

The simulation is in `tests/faults/`. A failure names its scenario and seed, and the exit status is then 1.
"""

# The simulation is test code, which has no annotations.
# pyright: basic

import argparse
import itertools
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.faults.scenarios import SHIPPED, generated
from tests.faults.simulation import crash_at_every_write, kill_at_random

SCENARIOS = {**SHIPPED, "generated": generated}
FAULTS = {"crashes": crash_at_every_write, "kills": kill_at_random}
# What a dead process has written survives it whether synced or not, so a RAM disk changes only the speed.
SCRATCH = "/dev/shm" if os.path.isdir("/dev/shm") else None


def trial(fault: str, name: str, seed: int) -> int | str:
    """How many faults were survived, or else what went wrong."""
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        try:
            return FAULTS[fault](SCENARIOS[name], seed, Path(folder))
        except Exception:
            return f"{fault} of {name}({seed}):\n{traceback.format_exc()}"


def cases(first: int) -> Iterator[tuple[str, int]]:
    for seed in itertools.count(first):
        if (seed - first) % 40 == 0:
            yield from ((name, seed) for name in SHIPPED)
        yield "generated", seed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--crashes", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=1_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()
    failures = 0
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        for fault in FAULTS:
            began, queue, survived, trials = time.monotonic(), cases(options.seed), Counter[str](), Counter[str]()
            running: dict[Future[int | str], str] = {}
            while True:
                while len(running) < options.jobs and survived.total() < getattr(options, fault) and failures < 10:
                    name, seed = next(queue)
                    running[pool.submit(trial, fault, name, seed)] = name
                if not running:
                    break
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    name, result = running.pop(done), done.result()
                    if isinstance(result, str):
                        failures += 1
                        print(result, file=sys.stderr)
                    else:
                        survived[name] += result
                        trials[name] += 1
            print(f"{survived.total():,} {fault} survived in {time.monotonic() - began:.0f} s", flush=True)
            for name in filter(trials.get, SCENARIOS):
                print(f"  {name:<11}{survived[name]:>7,} in {trials[name]} scenarios", flush=True)
    print(f"{failures} failures")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
