"""How long a page deep in a long run takes to open, and the size, time and memory of that run's report.

python benchmarks/report.py [EVENTS ...]
"""

import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
import tracemalloc
import urllib.request
from collections.abc import Callable
from itertools import count
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, effect, stop
from loopledger.tools import report
from loopledger.tools.pages.server import Server

PAGES = 20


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


def seconds_of(action: Callable[[str], object], url: str, clock: Callable[[], float]) -> float:
    """The least of three tries, since other work on the machine only ever adds to it."""
    tries: list[float] = []
    for _ in range(3):
        began = clock()
        action(url)
        tries.append(clock() - began)
    return min(tries)


def compare(what: str, action: Callable[[str], object], clock: Callable[[], float], url: str, last: int) -> None:
    """The first pages of the run by turns with as many from all over its last tenth."""
    deep = random.Random(0).sample(range(last * 9 // 10, last), PAGES)
    pairs = [[seconds_of(action, f"{url}{n}", clock) for n in pair] for pair in zip(count(1), deep)]
    early, late = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"  {what}: {early * 1e3:.1f} ms near the start, {late * 1e3:.1f} ms deep in the run ({late / early:.2f} ×); "
        f"the slowest deep page {max(pair[1] for pair in pairs) / early:.2f} ×"
    )


def measure(events: int, folder: Path, tab: Page) -> None:
    path, page = folder / f"{events}.db", folder / "report.html"
    with Ledger(":memory:") as ledger:
        run = ledger.run(loop, id="long", stop=[stop.max_iterations(events // 4)])
        ledger.backup(path)
    print(f"{run.seq:,} events")
    with Server(lambda: Ledger(path, readonly=True), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"{server.url}iteration?id=long&n="
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        compare("An iteration, until Chromium has loaded it", tab.goto, time.perf_counter, url, run.iterations)
        tab.goto("about:blank")
        compare("An iteration, the server's CPU", lambda url: fetch(url).read(), time.process_time, url, run.iterations)
        for visit in ("first", "second"):
            began = time.process_time()
            fetch(f"{server.url}run?id=long").read()
            print(f"  The run's page, its {visit} visit: {time.process_time() - began:.2f} s of CPU")
        server.shutdown()
    with Ledger(path, readonly=True) as ledger:
        began = time.process_time()
        ledger.verify(run.id)
        verifying = time.process_time() - began
        page.write_text(report(ledger, run.id), encoding="utf-8")
        building = time.process_time() - began - verifying
        tracemalloc.start()
        report(ledger, run.id)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"  The report: {page.stat().st_size / 1e6:.2f} MB, built in {building:.1f} s of CPU "
        f"({building / verifying:.1f} × verify) with a peak of {peak / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in sys.argv[1:] or (10_000, 100_000):
            measure(int(size), Path(scratch), browser.new_page())
