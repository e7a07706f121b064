import json

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, Spend, effect, stop
from loopledger.tools.cli import main


class Climb(BaseModel):
    scores: list[float] = [0.2, 0.5, 0.5, 0.4, 0.3, 0.9]
    note: str = ""
    tried: list[float] = []


def quote(note, iteration):
    return f"{note}#{iteration}"


@pytest.fixture
def climb():
    """Six iterations of two phases. Each reserves $0.15, costs $0.10 and 7 tokens, and scores the next of `scores`."""
    loop = Loop("climb", state=Climb, objectives={"height": "max"}, stop=[stop.max_iterations(6)])
    paid = effect(quote, reserve=0.15, cost=Spend(0.10, 7))

    @loop.phase
    def step(state, ctx):
        ctx.call(paid, state.note, ctx.iteration)
        return {"tried": [*state.tried, state.scores[(ctx.iteration - 1) % len(state.scores)]]}

    @loop.phase
    def judge(state, ctx):
        ctx.observe(score=state.tried[-1], objectives={"height": state.tried[-1]}, candidate=state.note or None)
        ctx.remember(f"reached {state.tried[-1]}", strategy="climb", success=True)

    return loop


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """Runs a command on the `ledger` fixture's file. Gives its status, output (parsed, with --json) and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPLEDGER_DB", "runs.db")

    def run(*words):
        status = main(words)
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words and out else out, err

    return run
