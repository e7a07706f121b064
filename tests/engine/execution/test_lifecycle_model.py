"""Drives runs through start, step, pause, failure, crash and resume, beside a model of what should happen."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.engine.run import view_of
from loopledger.projections import LoopState

LIMIT = 6


class Steps(BaseModel):
    done: list[int] = []


def stepping():
    loop = Loop("model", state=Steps, objectives={"x": "max", "y": "max"}, stop=[stop.max_iterations(LIMIT)])

    def act(state, ctx):
        number = ctx.call(effect(len, reserve=0.01), state.done)
        ctx.deps(number)
        ctx.observe(score=number % 5, objectives={"x": number % 3, "y": number % 4}, candidate=number % 7)
        return {"done": [*state.done, number]}

    for name in ("one", "two"):
        act.__name__ = name
        loop.phase(act)
    return loop


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.loop = Ledger(":memory:"), stepping()
        self.ledger.start(self.loop, id="a")
        self.steps, self.paid, self.status = 0, 0, "ready"

    def teardown(self):
        assert self.ledger.verify("a").ok
        assert self.ledger.replay(self.loop, "a", deps=bool).steps == self.steps
        self.ledger.close()

    def same_as_a_rebuild(self, run):
        assert self.ledger.project("a", LoopState(), at=run.seq) == view_of(run)

    def resume(self, during, **options):
        self.same_as_a_rebuild(
            self.ledger.resume(self.loop, "a", deps=during, on_step=self.same_as_a_rebuild, **options)
        )

    def advance(self, count, status):
        if self.status != "finished":
            self.steps = min(self.steps + count, 2 * LIMIT)
            self.paid = max(self.paid, self.steps)
            self.status = "finished" if self.steps == 2 * LIMIT else status

    @rule(count=st.integers(1, 3))
    def step(self, count):
        self.resume(lambda number: None, steps=count)
        self.advance(count, "paused")

    @rule(count=st.integers(1, 3))
    def pause_while_running(self, count):
        self.resume(lambda number: number == self.steps + count - 1 and self.ledger.pause("a"))
        self.advance(count, "paused")

    @precondition(lambda self: self.status != "finished" and self.steps < 2 * LIMIT - 1)
    @rule(count=st.integers(0, 1), raised=st.sampled_from([ValueError, SystemExit]))
    def fail_or_crash(self, count, raised):
        def during(number):
            if number == self.steps + count:
                raise raised

        with pytest.raises(raised):
            self.resume(during)
        self.advance(count, "failed" if raised is ValueError else "interrupted")
        self.paid = self.steps + 1

    @rule()
    def pause_from_outside(self):
        self.ledger.pause("a")
        self.status = "paused" if self.status in ("interrupted", "ready") else self.status

    @precondition(lambda self: self.steps > 7)
    @rule()
    def cancel(self):
        self.ledger.cancel("a")
        self.status = "finished"

    @invariant()
    def agrees_with_the_model(self):
        run = self.ledger.get("a")
        assert (run.status, run.state["done"], run.iterations) == (
            self.status,
            list(range(self.steps)),
            self.steps // 2,
        )
        assert run.spent.nanos == self.paid * 10**7
        self.same_as_a_rebuild(run)


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=25, stateful_step_count=12)
