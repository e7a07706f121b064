"""A small loop for the storage and contention tests. It calls, recalls and remembers, so it uses every table."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.projections import dream


class Count(BaseModel):
    n: int = 0
    found: list[int] = []


def counting(upto=4, during=lambda n: None, size=1):
    """`during(n)` runs inside the paid call of each step."""
    loop = Loop("count", state=Count, stop=[stop.max_iterations(upto)], dream=dream)

    def work(n: int) -> str:
        during(n)
        return "x" * size

    @loop.phase
    def add(state, ctx):
        ctx.call(effect(work, reserve=0.01), state.n)
        found = len(ctx.recall("counted", 100)) + sum(tally.tried for tally in ctx.success_rates().values())
        ctx.remember(f"counted to {state.n}", strategy="adding", success=state.n % 2 == 0)
        ctx.observe(score=state.n)
        return {"n": state.n + 1, "found": [*state.found, found]}

    return loop


def uninterrupted(upto=4):
    with Ledger(":memory:") as ledger:
        return ledger.run(counting(upto), id="a").state


def sql(path, script):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in script.split(";")][-1]
