"""Loops of one phase, for tests of what a phase can do."""

import asyncio
from inspect import iscoroutinefunction
from typing import Any

from pydantic import BaseModel

from loopledger.engine import Loop, stop


class Out(BaseModel):
    out: Any = None


def doing(work, *rules, iterations=1, name="one"):
    """Its phase gives `work(ctx)`, and is async if that is."""
    loop = Loop(name, state=Out, stop=[*rules, stop.max_iterations(iterations)])

    def act(state, ctx):
        return {"out": work(ctx)}

    async def await_it(state, ctx):
        return {"out": await work(ctx)}

    await_it.__name__ = "act"
    loop.phase(await_it if iscoroutinefunction(work) else act)
    return loop


def sound(ledger, loop, run_id="a", **options):
    """The run's `out`, once it has verified and replayed."""
    assert ledger.verify(run_id).problem is None
    assert ledger.replay(loop, run_id, **options).problem is None
    return ledger.get(run_id).state["out"]


def answering(ledger, loop, *answers, run_id="a", **options):
    """Run, and give each answer in turn to the oldest question."""
    run = ledger.run(loop, id=run_id, **options)
    for answer in answers:
        ledger.answer(run_id, answer, run.question.id)
        run = ledger.run(loop, id=run_id, **options)
    return run


class Service:
    """Each call takes the time that it is told to, and returns a token that no other call gets."""

    def __init__(self):
        self.made = []

    def __call__(self, what=None):
        self.made.append(what)
        return len(self.made)

    async def slowly(self, what=None, seconds=0.0):
        token = self(what)
        await asyncio.sleep(seconds)
        return token
