"""How `calls` grows with a ledger, and what it costs to redo a few calls of many.

python benchmarks/audit.py [POSTGRESQL_URL]

With a URL, each ledger is a schema that is made in that database and dropped again.
"""

import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

from pydantic import BaseModel

from loopledger.engine import CallFailed, Context, Ledger, Loop, effect, stop
from loopledger.events.chain import GENESIS, Row, link
from loopledger.events.storage.connect import open_log

ROUNDS = 5
# The process reads its own peak, since the one that `wait` reports begins at its parent's.
MEASURED = """import re, sys, time
from loopledger.tools.cli import main
main(sys.argv[1:])
print([time.process_time(), int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])])"""
down: set[int] = set()
made: list[int] = []


class Job(BaseModel):
    size: int
    failed: int = 0


def answer(number: int, prompt: str) -> str:
    made.append(number)
    if number in down:
        raise ConnectionError("the service is away")
    return f"The answer to question {number}"


def job(fn: Callable[[int, str], str]) -> Loop[Job]:
    loop = Loop("job", state=Job, stop=[stop.max_iterations(1)])

    @loop.phase
    def ask(state: Job, ctx: Context[Job]) -> dict[str, int]:
        items = [(number, f"Answer in one line. What is question {number}?") for number in range(state.size)]
        return {"failed": sum(isinstance(r, CallFailed) for r in ctx.map(fn, items, star=True, return_exceptions=True))}

    return loop


PAID, FREE = job(effect(answer, cost=0.001)), job(answer)


@contextmanager
def new_ledger(url: str | None) -> Generator[str]:
    if url is None:
        with tempfile.TemporaryDirectory() as folder:
            yield os.path.join(folder, "runs.db")
        return
    import psycopg

    schema = f"audit_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE SCHEMA {schema}".encode())
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
        finally:
            db.execute(f"DROP SCHEMA {schema} CASCADE".encode())


def add_runs(where: str, numbers: range, calls: int, team: Callable[[int], str]) -> None:
    """Copies of one real run, each with its own id, tag and hashes."""
    with tempfile.TemporaryDirectory() as folder:
        with Ledger(path := os.path.join(folder, "one.db")) as ledger:
            ledger.run(PAID, {"size": calls}, id="one", tags={"team": "TEAM", "site": "all"})
        with closing(open_log(path)) as log:
            rows = log.events.read("one", 0, 10**6)

    def copies(some: range) -> Iterator[Row]:
        for number in some:
            digest = GENESIS
            for row in rows:
                row = row._replace(run_id=f"run-{number}", payload=row.payload.replace(b"TEAM", team(number).encode()))
                yield row._replace(hash=(digest := link(digest, row)))

    with closing(open_log(where)) as log:
        for start in range(0, len(numbers), batch := 20_000 // len(rows)):
            log.events.append(list(copies(numbers[start : start + batch])))


def grouped(where: str, attempts: int) -> tuple[float, float]:
    """The command's CPU seconds and its peak memory in MB."""
    words = [sys.executable, "-c", MEASURED, "calls", "--by", "tag:team", "--json", "--db", where]
    *groups, used = map(json.loads, subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    assert sum(group["attempts"] for group in groups) == attempts
    return used[0], used[1] / 1024


def grouping(url: str | None) -> None:
    with new_ledger(url) as where:
        add_runs(where, range(100), 1000, lambda number: f"t{number % 7}")
        small = grouped(where, 100_000)
        add_runs(where, range(100, 1000), 1000, lambda number: f"t{number % 7}")
        large = grouped(where, 1_000_000)
    print(
        f"calls --by, 1,000,000 attempts against 100,000: {large[0] / small[0]:.1f} × the CPU time "
        f"({large[0]:.1f} s, {small[0]:.1f} s), {large[1] / small[1]:.2f} × the memory ({large[1]:.0f} MB)"
    )


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    began = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - began


def one_tag(url: str | None) -> None:
    def find(ledger: Ledger) -> None:
        assert len(list(ledger.calls(tags={"site": "all", "team": "wanted"}))) == 20

    with new_ledger(url) as few, new_ledger(url) as many:
        add_runs(few, range(10_000), 2, lambda number: f"t{number % 99}" if number % 1000 else "wanted")
        add_runs(many, range(100_000), 2, lambda number: f"t{number % 99}" if number % 10_000 else "wanted")
        with Ledger(few, readonly=True) as one, Ledger(many, readonly=True) as other:
            times = [(timed(find, one), timed(find, other)) for _ in range(10 * ROUNDS)]
    small, large = (statistics.median(each) * 1e3 for each in zip(*times, strict=True))
    print(f"calls of one tag's 10 runs, among 100,000 against 10,000: {large / small:.2f} × ({large:.1f} ms)")


def redoing(url: str | None, loop: Loop[Job], kind: str) -> None:
    times: list[tuple[float, float]] = []
    for _ in range(ROUNDS):
        with new_ledger(url) as where, Ledger(where) as ledger:
            down.update(range(500, 5000, 1000))
            first = timed(ledger.run, loop, {"size": 5000}, id="first")
            down.clear()
            made.clear()
            times.append(
                (first, timed(ledger.fork, "first", "again", redo="failed") + timed(ledger.resume, loop, "again"))
            )
            assert (len(made), ledger.get("again").state["failed"]) == (5, 0)
    first, again = (statistics.median(each) for each in zip(*times, strict=True))
    print(f"Redoing 5 {kind} calls of 5,000, against the first run: {again / first:.2f} × ({again:.2f} s)")


if __name__ == "__main__":
    server = next(iter(sys.argv[1:]), None)
    grouping(server)
    one_tag(server)
    redoing(server, PAID, "paid")
    redoing(server, FREE, "free")
