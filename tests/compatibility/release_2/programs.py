"""The user's programs that wrote this folder's ledgers. They may change only as a user's unchanged code would."""

import asyncio
import os
import signal
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, Spend, current_context, effect, emit, stop
from loopledger.projections import dream

YEARS = 99 * 365 * 86_400  # a deadline that no test will see
PRICE = Spend(0.01, 10)
TEAM = stop.account("team", usd=100)


class Service:
    """Stands for the outside world."""

    def __init__(self):
        self.calls = []
        self.before_dying = None  # what to do in the call `ship`, after which the process is killed
        self.is_down = False
        self.stamp = 0


service = Service()


class Job(BaseModel):
    item: str = "lamp"
    results: list = []
    options: dict = {"colour": "red"}


def served(name, *arguments):
    service.calls.append(" ".join([name, *map(str, arguments)]))
    return f"{name}: {arguments[0]}"


def price(item: str) -> str:
    return served("price", item)


def quote(item: str) -> str:
    emit({"quoting": item})
    return f"{served('quote', item)}, {current_context().call(paid(price), item)}"


def stock(item: str) -> str:
    emit("counting")
    raise LookupError(served("stock", item))


def approve(item: str) -> bool:
    return current_context().ask(f"Ship the {item}?", bool, timeout=YEARS, data={"item": item})


def ship(item: str) -> str:
    if service.before_dying:
        service.before_dying()
        os.kill(os.getpid(), signal.SIGKILL)
    return served("ship", item)


def wrap(item: str) -> str:
    return served("wrap", item)


def sign(item: str, api_key: str) -> str:
    return f"{served('sign', item)} with {api_key}"


def date(item: str, stamp: int) -> str:
    return served("date", item)


async def fetch(item: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return served("fetch", item)


def paid(function, **terms):
    return effect(function, **{"reserve": PRICE + PRICE, "cost": PRICE} | terms)


def embed(texts):
    return [[len(text), text.count("a"), 1] for text in texts]


packing = Loop("packing", state=Job, stop=[stop.max_iterations(1)])


@packing.phase
def pack(state, ctx):
    return {"results": [ctx.call(paid(wrap, at_most_once=True), state.item), ctx.call(paid(price), state.item)]}


order = Loop("order", state=Job, version=2, stop=[stop.max_iterations(1), stop.budget(usd=5), TEAM], embed=embed)


@order.phase
def prepare(state, ctx):
    results = [ctx.call(paid(quote), state.item), *(ctx.call(paid(price, cache=True), "box") for _ in range(2))]
    with suppress(CallFailed):
        ctx.call(paid(stock, retries=1, backoff=0), state.item)
    results += [ctx.call(effect(wrap, error_in=lambda _: "torn"), "sample"), len(ctx.recall("a lamp", k=1))]
    results += [ctx.child(packing, {"item": state.item}, budget=Spend(1, 1000)).state.results]
    ctx.remember(f"A {state.item} was packed", strategy="packing", success=True)
    return {"results": results}


@order.phase
def dispatch(state, ctx):
    results = [ctx.call(approve, state.item), ctx.receive("address", str, timeout=YEARS)]
    results += [ctx.call(paid(ship), state.item), ctx.ask("Insure it?", bool, timeout=0, default=False)]
    ctx.sleep(0.05)
    ctx.observe(score=1)
    return {"results": [*state.results, *results]}


@order.closing(reserve=Spend(0.05, 50))
def sum_up(state, ctx):
    ctx.call(paid(sign), ctx.reason, api_key="k9Xq2mPz7Lw4Rt8Vb3Nc")
    return {"results": [*state.results, ctx.reason]}


racing = Loop("racing", state=Job, stop=[stop.max_iterations(1), stop.account("daily", usd=100, per="day")])


@racing.phase
async def race(state, ctx):
    async def too_slow():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                return await ctx.acall(paid(fetch), "never", 60)

    branches = ctx.acall(paid(fetch), "slow", 0.02), ctx.acall(paid(fetch), "quick", 0), too_slow()
    return {"results": await asyncio.gather(*branches, ctx.aask("First?", bool), ctx.aask("Second?", bool))}


napping = Loop("napping", state=Job, stop=[stop.max_iterations(1)])


@napping.phase
def nap(state, ctx):
    ctx.sleep(datetime(2120, 1, 1, tzinfo=UTC))


delegating = Loop("delegating", state=Job, stop=[stop.max_iterations(1)])


@delegating.phase
def delegate(state, ctx):
    return {"results": ctx.child(order, {"item": state.item}, budget=Spend(2, 2000)).state.results}


dating = Loop("dating", state=Job, stop=[stop.max_iterations(1)])


@dating.phase
def put_date(state, ctx):
    dated = ctx.call(paid(date), state.item, service.stamp)
    if service.is_down:
        raise ConnectionError("the service is down")
    return {"results": [dated, ctx.call(effect(wrap, cost=lambda _: None), state.item)]}


learning = Loop("learning", state=Job, stop=[stop.budget(usd=0.05)], embed=embed, dream=dream)


@learning.phase
async def try_out(state, ctx):
    """Its prompt grows, and it goes on until a call does not fit."""
    if service.is_down:
        async with asyncio.timeout(0.01):
            await ctx.acall(fetch, "never", 60)
    await ctx.acall(effect(len, reserve=0.01), "a long prompt, " * (40 + ctx.iteration))
    ctx.remember("A crate was tried", strategy="crating", success=True)


@learning.closing(reserve=0.005)
def give_up(state, ctx):
    return {"results": [ctx.reason]}


counting = Loop("counting", state=Job, stop=[stop.max_iterations(600)])


@counting.phase
def count(state, ctx):
    """Long enough for an earlier snapshot to be kept."""
    return {"results": [ctx.iteration]}


LOOPS = {loop.name: loop for loop in (packing, order, racing, napping, delegating, dating, learning, counting)}
for _loop in LOOPS.values():
    _loop.source = f"programs:{_loop.name}"  # which would otherwise be a path on the machine that recorded it


def go_on(ledger, run_id):
    """As far as answers and messages take it."""
    loop = LOOPS[ledger.get(run_id).loop]
    for _ in range(20):
        run = ledger.resume(loop, run_id)
        if run.question:
            ledger.answer(run_id, True if loop is not dating else {"reuse": True}, run.question.id, by="operator")
        elif run.status == "waiting":
            ledger.send(run.children[0] if loop is delegating else run_id, "address", "1 High Street", key="first")
        elif run.status == "finished" or loop is napping:
            return run
        else:
            return ledger.resume(loop, run_id, wait=True)
    raise AssertionError(f"{run_id} does not end")


def facts(run):
    """What is pinned of a run, as JSON."""
    found = {name: getattr(run, name) for name in ("loop", "version", "head", "seq", "status", "reason", "tags")}
    found |= {name: getattr(run, name) for name in ("children", "caller", "unread", "replaced")}
    found |= {name: [getattr(run, name).nanos, getattr(run, name).tokens] for name in ("spent", "paid", "inherited")}
    return found | {"results": run.state["results"], "questions": [question.text for question in run.questions]}


def ledger_facts(ledger):
    tombstones = [
        [each.id, each.at.isoformat(), each.by, each.why, each.head, each.events, each.paid.nanos, each.recalled_by]
        + [[name, spend.nanos, spend.tokens] for name, spend in each.accounts.items()]
        for each in ledger.tombstones()
    ]
    bank = ledger.bank(embed=embed)
    return {
        "tombstones": tombstones,
        "account": [ledger.account("team").nanos, ledger.account("team").tokens],
        "memories": sorted([memory.run_id, memory.text] for memory in bank.recall("lamp packed", k=99)),
        "nearest": [memory.text for memory in bank.recall("xxxxxxxxxxxxxaaaa", k=1)],
        "rates": {strategy: list(tally) for strategy, tally in bank.success_rates().items()},
        "calls_for_acme": sorted({call["run_id"] for call in ledger.calls(tags={"customer": "acme"})}),
    }


def rest_of(ledger, run_id):
    """How an unfinished run goes on, and which calls it makes for that."""
    service.calls.clear()
    run = go_on(ledger, run_id)
    return {
        "status": run.status,
        "spent": run.spent.nanos,
        "results": run.state.results,
        "calls": sorted(service.calls),
    }
