"""The loop whose runs the committed ledgers hold. It must go on doing exactly this: they are replayed against it.

When a new format version is released, add its ledger with `python recorded_loop.py format-N.db`.
"""

import sys
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel

from loopledger.engine import CallFailed, Ledger, Loop, Spend, effect, stop


class Bid(BaseModel):
    round: int
    price: Decimal
    pair: tuple[int, bytes]


class Auction(BaseModel):
    bids: list[Bid] = []
    seen: set[int] = set()
    by_round: dict[int, float] = {}
    loose: dict[str, object] = {"$tuple": "not a tag", "huge": 10**30}
    ceiling: float = float("inf")
    opened: datetime = datetime(2020, 1, 2, tzinfo=UTC)
    ask_in: int = 0
    approved: bool = False


def quote(round: int, notes: list[str]) -> Bid:
    return Bid(round=round, price=Decimal(round) / 4, pair=(len(notes), b"\xff"))


def flaky(round: int) -> int:
    raise ConnectionError(f"no answer in round {round}")


loop = Loop(
    "auction",
    state=Auction,
    objectives={"price": "min", "round": "max"},
    stop=[stop.budget(usd=1), stop.max_iterations(3)],
    source="recorded_loop.py:loop",
)


@loop.phase
def bid(state, ctx):
    notes = [f"{number:060}" for number in range(ctx.iteration + 5)]
    made = ctx.call(effect(quote, reserve=0.02, cost=Spend(0.01, 7), cache=True), ctx.iteration, notes)
    with suppress(CallFailed):
        ctx.call(effect(flaky, retries=1, backoff=0), ctx.iteration)
    if ctx.deps == "fail":
        raise RuntimeError("planted")
    return {"bids": [*state.bids, made], "seen": state.seen | {ctx.iteration}}


@loop.phase
def judge(state, ctx):
    price = float(state.bids[-1].price)
    ctx.now()
    ctx.remember(f"bid {price} after {len(ctx.recall('bid'))} others", strategy="quote", success=True)
    ctx.observe(score=-abs(price - 0.5), objectives={"price": price, "round": ctx.iteration}, candidate=[ctx.iteration])
    approved = ctx.ask("Accept?", bool) if ctx.iteration == state.ask_in else state.approved
    return {"by_round": state.by_round | {ctx.iteration: ctx.random.random()}, "approved": approved}


def record(path):
    with Ledger(":memory:") as ledger:
        with suppress(RuntimeError):
            ledger.run(loop, {"ask_in": 1}, id="finished", deps="fail", tags={"kind": "sample"})
        ledger.resume(loop, "finished")
        ledger.answer("finished", True, by="tests", why="it is cheap")
        ledger.resume(loop, "finished", stop=[stop.max_iterations(4)])
        ledger.run(loop, id="paused", steps=3)
        ledger.run(loop, {"ask_in": 2}, id="waiting")
        ledger.fork("finished", "forked", stop=[stop.max_iterations(5)], state={"ceiling": 9.0}, seed=5)
        ledger.backup(path)


if __name__ == "__main__":
    record(sys.argv[1])
