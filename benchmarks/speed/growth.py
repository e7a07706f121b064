"""How loopledger's own costs grow with the state, the history, the ledger and the number of runs."""

import itertools
import random
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from peers import LONG, measure, resumed, stored_bytes
from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, stop


class Item(BaseModel):
    n: int
    name: str
    weight: float


class State(BaseModel):
    text: str = ""
    items: list[Item] = []
    chat: list[dict[str, str]] = []


Phase = Callable[[State, Context[State]], Any]


def looping(phase: Phase, steps: int, **options: Any) -> Loop[State]:
    loop = Loop("bench", state=State, stop=[stop.max_iterations(steps)], **options)
    loop.phase(phase)
    return loop


def small(state: State, ctx: Context[State]) -> Any:
    return {"text": f"{ctx.iteration:0200}"}


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def step_times(disk: str, loop: Loop[State], initial: State | None = None) -> list[float]:
    stamps: list[float] = []
    with tempfile.TemporaryDirectory(dir=disk) as folder, Ledger(Path(folder, "bench.db")) as ledger:
        ledger.run(loop, initial, on_step=lambda run: stamps.append(time.perf_counter()))
    return [after - before for before, after in itertools.pairwise(stamps)]


def many_runs(disk: str, rounds: int) -> float:
    """The rate of 64 runs together, over that of one alone."""

    def rate(runs: int, steps: int) -> float:
        loop = looping(small, steps)
        with tempfile.TemporaryDirectory(dir=disk) as folder, Ledger(Path(folder, "bench.db")) as ledger:
            threads = [threading.Thread(target=ledger.run, args=(loop,)) for _ in range(runs)]
            return runs * steps / timed(lambda: ([t.start() for t in threads], [t.join() for t in threads]))

    return median(rate(64, 100) / rate(1, 6400) for _ in range(rounds))


def growing_list(ram: str, steps: int) -> float:
    with tempfile.TemporaryDirectory(dir=ram) as folder:
        measure("loopledger", "grow", Path(folder, "bench.db"), steps)
        return stored_bytes(Path(folder, "bench.db")) / steps


def growing_chat(ram: str) -> float:
    """Bytes a turn."""

    def reply(messages: list[dict[str, str]]) -> str:
        return f"{len(messages):0200}"

    def turn(state: State, ctx: Context[State]) -> Any:
        return {"chat": [*state.chat, {"role": "assistant", "content": ctx.call(reply, state.chat)}]}

    with tempfile.TemporaryDirectory(dir=ram) as folder:
        with Ledger(Path(folder, "bench.db")) as ledger:
            ledger.run(looping(turn, 2000))
        return stored_bytes(Path(folder, "bench.db")) / 2000


def long_list(ram: str, rounds: int) -> float:
    """A step that appends to 2,000 models, over a step with a small state."""

    def append(state: State, ctx: Context[State]) -> Any:
        return {"items": [*state.items, Item(n=ctx.iteration, name="new", weight=0.5)]}

    initial = State(items=[Item(n=n, name=f"item {n}", weight=n / 7) for n in range(2000)])
    return median(
        sum(step_times(ram, looping(append, 201), initial)) / 200 / (sum(step_times(ram, looping(small, 2001))) / 2000)
        for _ in range(rounds)
    )


def late_resume(ram: str, rounds: int) -> float:
    """A resume after 1,000,000 steps, over one after 20,000."""
    with tempfile.TemporaryDirectory(dir=ram) as short, tempfile.TemporaryDirectory(dir=ram) as long:
        sizes = {long: 1_000_000, short: LONG}
        for folder, steps in sizes.items():
            measure("loopledger", "step", Path(folder, "bench.db"), steps)
        times = [
            [resumed("loopledger", Path(folder), steps, ram) for folder, steps in sizes.items()] for _ in range(rounds)
        ]
    return median(late / early for late, early in times)


def large_ledger(ram: str) -> dict[str, float]:
    """`list`, `show` and `recall` with 10,000 runs and 1,000,000 experiences, over their cost at a tenth of that."""
    chance, words = random.Random(0), [f"word{n}x" for n in range(300)]

    def learn(state: State, ctx: Context[State]) -> None:
        for _ in range(100):
            ctx.remember(" ".join(chance.sample(words, 6)))

    loop = looping(learn, 1)
    with tempfile.TemporaryDirectory(dir=ram) as folder:
        with Ledger(Path(folder, "large.db")) as ledger:
            for number in range(10_000):
                ledger.run(loop, id=f"run-{number}")
                if number == 999:
                    ledger.backup(Path(folder, "small.db"))
        jobs: dict[str, Callable[[Ledger], object]] = {
            "list": lambda ledger: ledger.list(limit=50),
            "show": lambda ledger: ledger.get("run-500").state,
            "recall": lambda ledger: ledger.bank().recall("word1x word2x word3x"),
        }
        with Ledger(Path(folder, "large.db")) as large, Ledger(Path(folder, "small.db")) as tenth:
            return {
                name: median(timed(lambda job=job: job(large)) / timed(lambda job=job: job(tenth)) for _ in range(21))
                for name, job in jobs.items()
            }


def many_points(ram: str) -> float:
    """A step with 10,000 measured points on five objectives, over one with 1,000."""
    objectives = dict.fromkeys("abcde", "max")

    def point(state: State, ctx: Context[State]) -> None:
        ctx.observe(objectives={name: ctx.random.random() for name in objectives})

    times = step_times(ram, looping(point, 10_501, objectives=objectives))
    return sum(times[9500:]) / sum(times[500:1500])
