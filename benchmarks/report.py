"""The size of a long run's report, and the time and memory that it takes to build and to open.

python benchmarks/report.py [EVENTS ...]
"""

import shutil
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, effect, stop
from loopledger.tools import report


class Search(BaseModel):
    draft: str = ""
    recent: list[float] = []


def rewrite(draft: str, iteration: int) -> str:
    return "\n".join([*draft.splitlines()[-9:], f"line {iteration} of a draft that keeps changing"])


paid = effect(rewrite, reserve=0.01, cost=lambda _: 0.002)
loop = Loop("search", state=Search)


@loop.phase
def write(state: Search, ctx: Context[Search]) -> dict[str, object]:
    return {"draft": ctx.call(paid, state.draft, ctx.iteration)}


@loop.phase
def judge(state: Search, ctx: Context[Search]) -> dict[str, object]:
    score = ctx.iteration**0.1 + ctx.random.gauss(0, 0.1)
    ctx.observe(score=score)
    return {"recent": [*state.recent[-9:], score]}


def opening(page: Path) -> str:
    program = shutil.which("chromium")
    if not program:
        return "no Chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        tab.goto(page.as_uri())
        tab.screenshot()  # so that it has been drawn
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable")
        metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
        return f"{metrics['ProcessTime']:.2f} s of the renderer's CPU"


def measure(events: int, folder: Path) -> None:
    with Ledger(":memory:") as ledger:
        run = ledger.run(loop, stop=[stop.max_iterations(events // 4)])
        began = time.process_time()
        ledger.verify(run.id)
        verifying = time.process_time() - began
        page = folder / "report.html"
        page.write_text(report(ledger, run.id), encoding="utf-8")
        building = time.process_time() - began - verifying
        tracemalloc.start()
        report(ledger, run.id)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"{run.seq:>9,} events: {page.stat().st_size / 1e6:.2f} MB, built in {building:.1f} s of CPU "
        f"({building / verifying:.1f} × verify) with a peak of {peak / 1e6:.1f} MB, opens in {opening(page)}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for size in sys.argv[1:] or (10_000, 100_000):
            measure(int(size), Path(scratch))
