"""Concurrent phases: the crash simulation at full size, the threads of many async runs, and waiting for budget.

    python benchmarks/concurrency.py [--programs 2000] [--postgres URL]

The simulation is in `tests/faults/`. A failure names its program, and the exit status is then 1.
"""

# The simulation is test code, which has no annotations.
# pyright: basic

import argparse
import asyncio
import logging
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, effect, stop

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.faults.concurrency import cut_at_every_write


class Empty(BaseModel):
    pass


async def nothing(_: int = 0) -> None:
    await asyncio.sleep(0)


def trial(seed: int, resumable: bool, simulated: bool) -> int | str:
    logging.getLogger("asyncio").disabled = True  # a program may leave tasks behind, whose ctx is then refused
    try:
        return cut_at_every_write(seed, resumable=resumable, simulated=simulated)
    except Exception:
        return traceback.format_exc()


def simulate(programs: int) -> bool:
    kinds = {
        "Simulated time, held to the uninterrupted end": (programs, False, True),
        "Simulated time, with children and calls inside calls": (programs // 10, True, True),
        "The real clock and threads": (programs // 40, True, False),
    }
    failures = []
    with ProcessPoolExecutor() as pool:
        for name, (count, resumable, simulated) in kinds.items():
            results = list(pool.map(trial, range(count), [resumable] * count, [simulated] * count, chunksize=5))
            failed = [result for result in results if isinstance(result, str)]
            cuts = sum(result for result in results if isinstance(result, int))
            print(f"{name}: {count:,} programs, {cuts:,} cuts, {len(failed)} failed", flush=True)
            failures += failed
    print(*failures, sep="\n", end="")
    return not failures


async def most_threads(ledger: Ledger, runs: int) -> int:
    everyone, counts = asyncio.Barrier(runs), []
    loop = Loop("many", state=Empty, stop=[stop.max_iterations(1)])

    @loop.phase
    async def meet(state: Empty, ctx: Context) -> None:
        await everyone.wait()
        await ctx.acall(effect(nothing, reserve=0.01))
        counts.append(threading.active_count())

    await asyncio.gather(*(ledger.arun(loop) for _ in range(runs)))
    return max(counts)


def seconds_in_line(ledger: Ledger, calls: int) -> float:
    """The budget covers one reserve at a time."""
    loop = Loop("line", state=Empty, stop=[stop.budget(usd=1), stop.max_iterations(1)])

    @loop.phase
    async def queue(state: Empty, ctx: Context) -> None:
        await asyncio.gather(*(ctx.acall(effect(nothing, reserve=0.6, cost=0), n) for n in range(calls)))

    began = time.perf_counter()
    ledger.run(loop)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--postgres", metavar="URL", help="an empty database")
    options: Any = parser.parse_args()
    passed = simulate(options.programs)
    with tempfile.TemporaryDirectory() as folder:
        for name, where in {"SQLite": f"{folder}/runs.db", "PostgreSQL": options.postgres}.items():
            if where:
                with Ledger(where) as ledger:
                    print(f"{name}: 5,000 async runs at once use {asyncio.run(most_threads(ledger, 5000))} threads")
                    few, many = (seconds_in_line(ledger, calls) for calls in (300, 3000))
                    print(f"{name}: 10 times the calls waiting for budget take {many / few:.1f} times as long")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
