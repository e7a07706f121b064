"""Real processes, killed with SIGKILL at random moments. Each real call leaves a line in a tally of the test's own."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

from loopledger.engine import Ledger

PROGRAM = """
import json, os, sys, time
from concurrent.futures import ThreadPoolExecutor
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, effect, stop

class Search(BaseModel):
    tried: list[tuple[int, float]] = []
    words: set[str] = set()

where, run_id, tally, budget = sys.argv[1:]

def real(*what):
    with open(tally, "a") as file:
        file.write(json.dumps(what) + "\\n")
    time.sleep(0.002)

def measure(iteration: int, x: float) -> tuple[int, float]:
    real("measure", iteration, x)
    return iteration, x * x

def send(iteration: int) -> None:
    real("send", iteration)

loop = Loop("search", state=Search, objectives={"x": "max", "y": "min"},
            stop=[stop.budget(usd=float(budget)), stop.max_iterations(40)])

@loop.phase
def probe(state, ctx):
    jobs = [(ctx.iteration, ctx.random.random()) for _ in range(4)]
    with ThreadPoolExecutor(3) as pool:
        found = ctx.map(effect(measure, reserve=0.02, cost=0.01), jobs, pool, star=True)
    return {"tried": state.tried + found, "words": state.words | {f"w{ctx.random.randrange(50)}"}}

@loop.phase
def judge(state, ctx):
    ctx.call(effect(send, at_most_once=True), ctx.iteration)
    ctx.remember(f"tried {len(ctx.recall('tried'))}")
    ctx.observe(score=state.tried[-1][1], objectives={"x": state.tried[-1][1], "y": state.tried[-2][1]})

with Ledger(where) as ledger:
    run = ledger.run(loop, id=run_id, seed=7, bank=run_id)
    while run.question:
        sent = json.dumps(["send", run.iterations + 1]) in open(tally).read()
        ledger.answer(run_id, {"happened": sent})
        run = ledger.resume(loop, run_id)
    assert ledger.replay(loop, run_id).ok
"""


def run_with_kills(tmp_path, where, run_id, kills, budget=100):
    """The run, its tally, and each call that was finished at a kill with how often it had been made by then."""
    (tmp_path / "search.py").write_text(PROGRAM)
    tally, chance, finished = tmp_path / f"{run_id}.txt", random.Random(1), {}
    tally.touch()

    def made():
        return Counter(tally.read_text().splitlines())

    for attempt in range(kills + 1):
        command = [sys.executable, tmp_path / "search.py", where, run_id, tally, str(budget)]
        process = subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": str(attempt)})
        goal = made().total() + chance.randrange(3, 25)
        while attempt < kills and process.poll() is None and made().total() < goal:
            time.sleep(0.001)
        if attempt < kills:
            time.sleep(chance.random() * 0.005)
            process.kill()
        assert process.wait() in (0, -signal.SIGKILL)
        with Ledger(where) as ledger:
            while ledger.get(run_id).status == "running":  # a server takes a moment to see a dead connection
                time.sleep(0.01)
            real = sum(count for line, count in made().items() if "measure" in line) * 10**7
            assert real <= ledger.get(run_id).spent.nanos <= budget * 10**9
            arguments = {}
            for event in ledger.events(run_id):
                if event.kind == "call_started" and event.arguments:
                    arguments[event.key] = json.dumps([event.name, *event.arguments["args"]])
                elif event.kind == "call_finished":
                    finished.setdefault(arguments[event.key], made()[arguments[event.key]])
    with Ledger(where) as ledger:
        assert ledger.verify(run_id).ok
        return ledger.get(run_id), made(), finished


def test_a_killed_run_ends_as_an_uninterrupted_one_and_repeats_no_finished_call(tmp_path, where):
    def end(run):
        scores = [(each.iteration, each.score) for each in run.history]
        return run.reason, run.iterations, run.state, run.best.state, run.pareto.front, run.stall, scores

    whole, _, _ = run_with_kills(tmp_path, where, "whole", kills=0)
    killed, made, finished = run_with_kills(tmp_path, where, "killed", kills=6)
    assert end(killed) == end(whole)
    assert len(finished) > 190
    assert {call: made[call] for call in finished} == finished
    assert [count for call, count in made.items() if "send" in call] == [1] * 40


def test_kills_never_take_a_run_past_its_budget(tmp_path, where):
    run, _, _ = run_with_kills(tmp_path, where, "tight", kills=4, budget=0.75)
    assert run.reason == "budget_exhausted"
