"""Steps a second on PostgreSQL for 1, 8 and 32 runners, beside bare inserts of the same size.

    python benchmarks/postgres.py postgresql://USER@HOST/DATABASE

Each runner is a process. Each round works in a schema of its own, which is dropped afterwards.
"""

import argparse
import multiprocessing
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psycopg
from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, stop


class Note(BaseModel):
    text: str = ""


loop = Loop("notes", state=Note)


@loop.phase
def write(state: Note, ctx: Context) -> dict[str, str]:
    return {"text": ctx.random.randbytes(100).hex()}


class Round(NamedTuple):
    rate: float
    client_cpu: float  # µs a step
    server_cpu: float  # µs a step; 0 unless the server is on this machine
    stored: float  # bytes a step, with indexes
    wal: float  # bytes a step


def stepping(url: str, seconds: float, ready: Callable[[], None], done: Callable[[int], None]) -> None:
    with Ledger(url) as ledger:
        ledger.run(loop, stop=[stop.max_iterations(10)])
        ready()
        done(ledger.run(loop, stop=[stop.timeout(seconds)]).iterations)


def inserting(url: str, seconds: float, ready: Callable[[], None], done: Callable[[int], None]) -> None:
    with psycopg.connect(url, autocommit=True) as db:
        ready()
        name, seq, end = secrets.token_hex(8), 0, time.monotonic() + seconds
        while time.monotonic() < end:
            seq += 1
            db.execute("INSERT INTO bare VALUES (%s, %s, %s)", [name, seq, os.urandom(140).hex()])
        done(seq)


def server_cpu(db: psycopg.Connection[Any]) -> float:
    """Seconds used so far by the server's processes, if they are this machine's."""
    total = 0
    for (pid,) in db.execute("SELECT pid FROM pg_stat_activity"):
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "postgres\n":
                total += int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
    return total / 1e9


def measure(url: str, work: Callable[..., None], runners: int, seconds: float) -> Round:
    schema, context = f"benchmark_{secrets.token_hex(4)}", multiprocessing.get_context("fork")
    url += f"{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
    gate, results = context.Barrier(runners + 1, timeout=300), context.SimpleQueue()

    def meet() -> None:
        """Wait for the other runners, and then for the counters to be read."""
        gate.wait()
        gate.wait()

    def runner() -> None:
        began: list[float] = []

        def ready() -> None:
            meet()
            began.append(time.process_time())

        def done(steps: int) -> None:
            results.put((steps, time.process_time() - began[0]))
            meet()

        work(url, seconds, ready, done)

    with psycopg.connect(url, autocommit=True) as db:

        def counters() -> list[float]:
            gate.wait()
            now = time.monotonic()
            size = "pg_total_relation_size('events') + pg_total_relation_size('bare')"
            stored, wal = db.execute(f"SELECT {size}, pg_current_wal_lsn() - '0/0'").fetchall()[0]
            readings = [now, server_cpu(db), stored, float(wal)]
            gate.wait()
            return readings

        db.execute(f"CREATE SCHEMA {schema}".encode())
        try:
            Ledger(url).close()
            db.execute("CREATE TABLE bare (run_id text, seq bigint, payload text, PRIMARY KEY (run_id, seq))")
            processes = [context.Process(target=runner, daemon=True) for _ in range(runners)]
            for process in processes:
                process.start()
            before, after = counters(), counters()
            steps, client = map(sum, zip(*(results.get() for _ in processes), strict=True))
            for process in processes:
                process.join()
        finally:
            db.execute(f"DROP SCHEMA {schema} CASCADE".encode())
    took, server, stored, wal = (late - early for early, late in zip(before, after, strict=True))
    return Round(steps / took, client * 1e6 / steps, server * 1e6 / steps, stored / steps, wal / steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with Ledger(":memory:") as warm:  # so that each runner does not build the models again
        warm.run(loop, stop=[stop.max_iterations(1)])
    print("runners  steps/s  inserts/s  ratio  runner CPU µs  server CPU µs  stored bytes  WAL bytes")
    for runners in (1, 8, 32):
        rounds = [
            [measure(options.url, work, runners, options.seconds) for work in (stepping, inserting)]
            for _ in range(options.rounds)
        ]
        steps, bare = (Round(*map(median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
        print(
            f"{runners:7} {steps.rate:8,.0f} {bare.rate:10,.0f} {steps.rate / bare.rate:6.2f} {steps.client_cpu:14.0f}"
            f" {steps.server_cpu:14.0f} {steps.stored:13.0f} {steps.wal:10.0f}"
        )


if __name__ == "__main__":
    main()
