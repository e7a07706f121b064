"""What runs that are not ready cost a worker: in finding those that are, and while it has nothing to do."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from processes import Empty

from loopledger.engine import Context, Ledger, Loop, stop
from loopledger.engine.ledger import reader_of

loop = Loop("idling", state=Empty, stop=[stop.max_iterations(1)])


@loop.phase
async def wait(state: Empty, ctx: Context) -> None:
    if ctx.deps:
        await (ctx.asleep(86_400) if ctx.deps == 1 else ctx.aask("Go on?"))


def _fill(ledger: Ledger, runs: int, kind: Callable[[int], int]) -> None:
    """Kind 0 finishes, 1 sleeps and 2 waits for an answer."""

    async def fill() -> None:
        for first in range(0, runs, 500):
            await asyncio.gather(*(ledger.arun(loop, deps=kind(n)) for n in range(first, min(runs, first + 500))))

    asyncio.run(fill())


def find(new_ledger: Callable[[], str]) -> None:
    with Ledger(new_ledger()) as few, Ledger(new_ledger()) as many:
        times: dict[Ledger, list[float]] = {few: [], many: []}
        for ledger, runs in ((few, 10_000), (many, 100_000)):
            _fill(ledger, runs, lambda n: n % 3)
            for _ in range(8):
                ledger.start(loop)
        for ledger in [few, many] * 500:
            schedule, began = reader_of(ledger).log.schedule, time.perf_counter()
            assert len(schedule.earliest([loop.name], 9)) == 9 and not schedule.running([loop.name])
            times[ledger].append(time.perf_counter() - began)
    print(f"Finding ready runs among 100,000, over 10,000: {median(times[many]) / median(times[few]):.2f}")


def _usage(pid: int) -> tuple[float, float]:
    """Seconds of processor time, and resident MB. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf(
        "SC_PAGE_SIZE"
    ) / 2**20


def idle(new_ledger: Callable[[], str]) -> None:
    for runs in (0, 10_000):
        with Ledger(where := new_ledger()) as ledger:
            _fill(ledger, runs, lambda _: 1)
        words = [sys.executable, "-m", "loopledger.tools.cli", "worker", f"{__file__}:loop", "--db", where]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as worker:
            time.sleep(4)
            before, _ = _usage(worker.pid)
            time.sleep(20)
            after, memory = _usage(worker.pid)
            worker.terminate()
        print(f"An idle worker with {runs:,} sleeping runs: {(after - before) / 20:.2%} of a core, {memory:.1f} MB")
