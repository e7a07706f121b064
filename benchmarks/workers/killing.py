"""Four workers and 1,000 runs with sleeps, messages and children under one account, a worker killed every second."""

import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path

from processes import Empty, start_worker

from loopledger.engine import Context, Ledger, Loop, effect, idempotency_key, stop
from loopledger.engine.ledger import reader_of

RUNS, PRICE = 1000, 0.01
CAP = 0.9 * RUNS * 3 * PRICE  # less than they would spend


def serve() -> int:
    """Notes each call that is really made, and gives a token that no other gets."""
    token = random.SystemRandom().getrandbits(60)
    with open(os.environ["BENCH_CALLS"], "a") as calls:
        calls.write(f"{idempotency_key()} {token}\n")
    time.sleep(0.005)
    return token


paid = effect(serve, reserve=PRICE)
helper = Loop("helper", state=Empty, stop=[stop.max_iterations(1)])
loop = Loop("killing", state=Empty, stop=[stop.max_iterations(1), stop.account("all", usd=CAP)])


@helper.phase
def assist(state: Empty, ctx: Context) -> None:
    ctx.call(paid)
    ctx.sleep(0.1)


@loop.phase
def begin(state: Empty, ctx: Context) -> None:
    ctx.call(paid)
    ctx.sleep(ctx.random.random())
    assert [ctx.receive("news"), ctx.receive("news")] == [1, 2]


@loop.phase
def delegate(state: Empty, ctx: Context) -> None:
    ctx.child(helper)
    ctx.call(paid)
    assert ctx.receive("news", timeout=0, default=None) is None


def kills(new_ledger: Callable[[], str]) -> None:
    with tempfile.NamedTemporaryFile() as calls, Ledger(where := new_ledger()) as ledger:
        os.environ["BENCH_CALLS"] = calls.name
        for n in range(RUNS):
            ledger.start(loop, id=str(n))
            ledger.send(str(n), "news", 1)
        workers, unsent, killed = [start_worker(where, loop) for _ in range(4)], list(range(RUNS)), 0
        schedule = reader_of(ledger).log.schedule
        for killed in count(1):
            next_kill = time.monotonic() + 1
            while unsent and time.monotonic() < next_kill:
                if ledger.get(run_id := str(unsent.pop())).status != "finished":
                    ledger.send(run_id, "news", 2)
            time.sleep(max(0, next_kill - time.monotonic()))
            workers[killed % 4].kill()
            workers[killed % 4].join()
            workers[killed % 4] = start_worker(where, loop)
            if not (unsent or schedule.running([loop.name]) or schedule.earliest([loop.name], 1)):
                break
        for worker in workers:
            worker.kill()
        made = [line.split() for line in Path(calls.name).read_text().splitlines()]
        last = {key: int(token) for key, token in made}
        runs = ledger.list()
        results = [
            getattr(event, "result", None)
            for run in runs
            for event in ledger.events(run.id)
            if event.kind == "call_finished"
        ]
        repeated = {result for result in results if isinstance(result, int)} - set(last.values())
        assert all(ledger.verify(run.id).ok for run in runs)
        ends = Counter(run.reason or run.status for run in runs if not run.caller)
        print(f"After {killed} kills: {dict(ends)}; {len(repeated)} finished calls were made again")
        print(
            f"The account: ${len(made) * PRICE:.2f} really spent, ${ledger.account('all').usd:.2f} on record, of "
            f"${CAP:.2f}"
        )
