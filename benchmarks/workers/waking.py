"""From an answer, a message or a due time to the commit of the next step, with an idle worker in another process."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from processes import Empty, start_worker

from loopledger.engine import Context, Ledger, Loop, stop

ROUNDS = 40
loop = Loop("waking", state=Empty, stop=[stop.max_iterations(1)])


@loop.phase
def wait(state: Empty, ctx: Context) -> None:
    kind = ctx.run_id.partition("-")[0]
    ctx.ask("Go on?") if kind == "answer" else ctx.receive("go") if kind == "message" else ctx.sleep(0.15)


def _latency(ledger: Ledger, kind: str, number: int) -> float:
    run = ledger.run(loop, id=f"{kind}-{number}")
    time.sleep(0.05 + 0.05 * random.random())
    since = run.wake_at.timestamp() if run.wake_at else time.time()
    if not run.wake_at:
        ledger.answer(run.id, "yes") if kind == "answer" else ledger.send(run.id, "go", 1)
    return next(event.at for event in ledger.events(run.id, follow=True) if event.kind == "step") / 1e6 - since


def _bare_commit(where: str) -> float:
    db: Any
    if "://" in where:
        import psycopg

        db = psycopg.connect(where, autocommit=True)
    else:
        db = sqlite3.connect(where, isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    db.execute("CREATE TABLE bare (n integer)")
    times: list[float] = []
    for _ in range(200):
        began = time.perf_counter()
        db.execute("INSERT INTO bare VALUES (1)")
        times.append(time.perf_counter() - began)
    db.close()
    return median(times)


def wake(new_ledger: Callable[[], str]) -> None:
    print(f"A bare synced commit: {_bare_commit(new_ledger()) * 1e3:.2f} ms")
    with Ledger(where := new_ledger()) as ledger:
        worker = start_worker(where, loop)
        for kind in ("answer", "message", "time"):
            print(
                f"From the {kind} to the next step: "
                f"{median(_latency(ledger, kind, n) for n in range(ROUNDS)) * 1e3:.1f} ms"
            )
        worker.kill()
    if find_spec("dbos"):
        where = new_ledger()
        url = where.partition("?")[0] if "://" in where else f"sqlite:///{where}"
        script = Path(__file__).with_name("with_dbos.py")
        subprocess.run([sys.executable, script], env=os.environ | {"BENCH_DATABASE": url}, check=True)
