"""Runs like those that an operator has, for the pages to show."""

import asyncio
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, Spend, current_context, effect, emit, stop
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

POLICY = "".join(f"Rule {n}: a refund of up to ${n * 10} needs a receipt and the order's number.\n" for n in range(60))


class Ticket(BaseModel):
    messages: list[dict] = [{"role": "system", "content": POLICY}]
    summary: str = ""
    fails_in: int = 0


def reply(messages, *, temperature, down=False):
    asked = messages[-1]
    if down:
        emit("I am sorry, your parcel")
        raise ConnectionError("the endpoint closed the connection")
    if asked["role"] == "tool":
        return {"text": f"I have looked it up: {asked['content']}. A refund is on its way.", "tool_calls": []}
    look = {"function": {"name": "find_order", "arguments": f'{{"order": {4400 + len(messages)}}}'}}
    return {"text": "", "tool_calls": [look]}


def find_order(order):
    return f"order {order} was lost on its way to Lyon"


model = effect(reply, name="chat:small", reserve=0.02, cost=Spend(0.004, 900), retries=0)
support = Loop("support", state=Ticket, stop=[stop.max_iterations(4), stop.account("helpdesk", usd=5)])


@support.phase
def talk(state, ctx):
    messages = [*state.messages, {"role": "user", "content": f"Where is parcel number {ctx.iteration}?"}]
    for _ in range(2):
        said = ctx.call(model, messages, temperature=0.2, down=ctx.iteration == state.fails_in)
        messages.append({"role": "assistant", "content": said["text"], "tool_calls": said["tool_calls"]})
        if said["tool_calls"]:
            messages.append({"role": "tool", "name": "find_order", "content": ctx.call(find_order, len(messages))})
    summary = f"The customer is polite.\nThey have asked about {ctx.iteration} parcels, and want a refund.\nIt is open."
    return {"messages": messages, "summary": summary}


class Essay(BaseModel):
    draft: str = ""
    boldness: float = 0.1
    fails_in: list[int] = []
    best_in: int = 0


def rewrite(iteration, fails):
    if fails:
        raise TimeoutError(f"no draft for turn {iteration}")
    return f"Draft {iteration} of the essay."


writing = Loop("essay", state=Essay, stop=[stop.max_iterations(12)])


@writing.phase
def write(state, ctx):
    with suppress(CallFailed):
        return {"draft": ctx.call(effect(rewrite, cost=0.002), ctx.iteration, ctx.iteration in state.fails_in)}


@writing.phase
def judge(state, ctx):
    noise = ctx.random.gauss(0, state.boldness)
    ctx.observe(score=9 if ctx.iteration == state.best_in else round(ctx.iteration**state.boldness + noise, 3))


class Decision(BaseModel):
    verdict: Literal["publish", "hold"]
    note: str = ""


class Plain(BaseModel):
    value: object = None


def asking(kind):
    loop = Loop("review", state=Plain, ends=["done"])

    @loop.phase
    def ask(state, ctx):
        answer = ctx.ask("What shall we tell the customer?", kind)
        ctx.finish("done")
        return {"value": str(answer)}

    return loop


checker = Loop("checker", state=Plain, ends=["checked"])


@checker.phase
def check(state, ctx):
    ctx.call(effect(find_order, cost=0.01), 7)
    ctx.finish("checked")


def research(ledger, id):
    """Calls side by side, one inside another, one that is retried, a child, a sleep and a message."""
    loop, tries = Loop("research", state=Plain, ends=["done"]), []

    async def fetch(page, seconds):
        await asyncio.sleep(seconds)
        return f"The text of {page}."

    async def summarise(topic):
        return "In short: " + await current_context().acall(paid, f"{topic}.html", 0.05)

    async def flaky():
        await asyncio.sleep(0.04)
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError("reset by the other side")
        return "fine"

    paid = effect(fetch, reserve=0.01, cost=0.01)
    retried = effect(flaky, reserve=0.25, cost=0.25, failed_cost=lambda _: 0.25, retries=1, backoff=0.02)

    @loop.phase
    async def gather(state, ctx):
        calls = ctx.acall(paid, "a.html", 0.2), ctx.acall(summarise, "tides"), ctx.acall(retried)
        found = await asyncio.gather(*calls)
        await ctx.acall(paid, "last.html", 0.05)
        return {"value": found}

    @loop.phase
    def finish(state, ctx):
        ctx.child(checker)
        ctx.sleep(0.01)
        note = ctx.receive("notes", str)
        ctx.finish("done")
        return {"value": note}

    ledger.start(loop, id=id)
    ledger.send(id, "notes", "Mind the spring tide.")
    return ledger.resume(loop, id, wait=True)


def search(ledger, id):
    def attempt(candidate, task, seed):
        if task == 11:
            return Attempt(passed=False, usd=0.01, error="the tool crashed")
        return Attempt(passed=task < candidate["reach"], usd=0.01 if candidate["model"] == "small" else 0.03)

    components = {"reach": [2, 20], "model": ["small", "large"]}
    start = {"reach": 2, "model": "large"}
    loop = spearpoint_loop(components=components, start=start, attempt=attempt, tasks=list(range(40)), trials=1)
    return ledger.run(loop, {}, id=id)
