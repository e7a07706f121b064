"""How loopledger's own costs grow with the state, the length of a run and the number of runs in progress."""

import itertools
import threading
import time
from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
from bench import Bench, Figures, new_file, stored_bytes, timed
from chats import message, reply
from peers import bytes_a_step, chats
from pydantic import BaseModel, create_model

from loopledger.engine import Context, Ledger, Loop, effect, stop


class Item(BaseModel):
    n: int
    name: str
    weight: float


class State(BaseModel):
    text: str = ""
    items: list[Item] = []
    chat: list[dict[str, str]] = []


class Search(BaseModel):
    tried: list[float] = []


Phase = Callable[[Any, Context[Any]], Any]


def looping(phase: Phase, steps: int, state: type[BaseModel] = State, **options: Any) -> Loop[Any]:
    loop = Loop("bench", state=state, stop=[stop.max_iterations(steps)], **options)
    loop.phase(phase)
    return loop


def small(state: State, ctx: Context[State]) -> Any:
    return {"text": f"{ctx.iteration:0200}"}


def item(number: int) -> Item:
    return Item(n=number, name=f"item {number}", weight=number / 7)


def ratio(first: float, second: float) -> dict[str, float]:
    return {"First": first, "Second": second, "Second over first": second / first}


def compared(bench: Bench, once: Callable[[Any], float], first: Any, second: Any) -> dict[str, float]:
    return ratio(*bench.medians(once, [first, second]).values())


def step_times(bench: Bench, loop: Loop[Any], initial: Any = None, clock: Any = time.perf_counter) -> list[float]:
    """In milliseconds, from the second step on."""
    stamps: list[float] = []
    with new_file(bench.ram) as path, Ledger(path) as ledger:
        ledger.run(loop, initial, on_step=lambda run: stamps.append(clock()))
    return [1000 * (after - before) for before, after in itertools.pairwise(stamps)]


def many_chats(bench: Bench) -> Figures:
    def cpu(runs: int) -> float:
        return chats("loopledger", partial(new_file, bench.ram), runs)["cpu"]

    return {"CPU a turn with 200 runs at once, and with 2,000, µs": ratio(bench.medians(cpu, [200])[200], cpu(2000))}


def long_chat(bench: Bench) -> Figures:
    paid = effect(reply, reserve=0.01)

    def turn(state: State, ctx: Context[State]) -> Any:
        return {"chat": [*state.chat, message(ctx.call(paid, state.chat))]}

    # Means, so that the late turns bear their share of the snapshots.
    times = step_times(bench, looping(turn, 2101), clock=time.process_time)
    return {"CPU for turn 20 of a chat, and for turn 2,000, ms": ratio(mean(times[10:30]), mean(times[1900:]))}


def many_threads(bench: Bench) -> Figures:
    def rate(runs: int) -> float:
        loop = looping(small, 6400 // runs)
        with new_file(bench.disk) as path, Ledger(path) as ledger:
            threads = [threading.Thread(target=ledger.run, args=(loop,)) for _ in range(runs)]
            return 6400 / timed(lambda: ([t.start() for t in threads], [t.join() for t in threads]))

    return {"Steps a second on a real disk of one run, and of 64 in threads": compared(bench, rate, 1, 64)}


def long_sizes(bench: Bench) -> Figures:
    def turn(state: State, ctx: Context[State]) -> Any:
        return {"chat": [*state.chat, message(ctx.call(reply, state.chat))]}

    def bytes_a_turn(turns: int) -> float:
        with new_file(bench.ram) as path:
            with Ledger(path) as ledger:
                ledger.run(looping(turn, turns))
            return stored_bytes(path) / turns

    grown = partial(bytes_a_step, bench, "loopledger", "grow")
    return {
        "Bytes a step of a growing list, over 2,000 steps and over 20,000": ratio(grown(2000), grown(20_000)),
        "Bytes a turn of a chat, over 200 turns and over 2,000": ratio(bytes_a_turn(200), bytes_a_turn(2000)),
    }


def long_list(bench: Bench) -> Figures:
    def append(state: State, ctx: Context[State]) -> Any:
        return {"items": [*state.items, item(ctx.iteration)]}

    runs = {"small": (looping(small, 2001),), "long": (looping(append, 201), State(items=list(map(item, range(2000)))))}
    times = compared(bench, lambda name: mean(step_times(bench, *runs[name])), *runs)
    return {"A small step, and one that appends to 2,000 models, ms": times}


def edits(bench: Bench) -> Figures:
    size = 50_000

    def replaced(items: Any, key: Any, value: Any) -> Any:
        (items := items.copy())[key] = value
        return items

    def of_list(kind: Any, make: Callable[[int], Any]) -> tuple[Any, ...]:
        whole = [make(n) for n in range(size)]
        return list[kind], whole, lambda old, n: [*old, make(n)], lambda old, at, n: replaced(old, at, make(n))

    # The field's type, its first value, how to add an item to it, and how to change one.
    cases = {
        "a list of 50,000 numbers": of_list(float, lambda n: n / 7),
        "a list of 50,000 texts": of_list(str, lambda n: f"item {n}"),
        "a list of 50,000 models": of_list(Item, item),
        "a dict of 50,000": (
            dict[str, int],
            {f"key {n}": n for n in range(size)},
            lambda old, n: {**old, f"key {n}": n},
            lambda old, at, n: {**old, f"key {at}": n},
        ),
        "a set of 50,000": (set[int], set(range(size)), lambda old, n: old | {n}, lambda old, at, n: old ^ {at, n}),
        "an array of 50,000": (np.ndarray, np.arange(size) / 7, np.append, replaced),
    }

    def measured(kind: Any, whole: Any, add: Callable[..., Any], change: Callable[..., Any]) -> dict[str, float]:
        model = create_model("Large", __config__={"arbitrary_types_allowed": True}, value=(kind, ...))

        def append(state: Any, ctx: Context[Any]) -> Any:
            return {"value": add(state.value, size + ctx.iteration)}

        def edit(state: Any, ctx: Context[Any]) -> Any:
            return {"value": change(state.value, ctx.iteration * 7919 % size, size + ctx.iteration)}

        def step(phase: Phase) -> float:
            return mean(step_times(bench, looping(phase, 12, model), {"value": whole})[1:-1])

        return compared(bench, step, append, edit)

    return {f"Adding an item to {name}, and changing one, ms": measured(*case) for name, case in cases.items()}


def tried(bench: Bench) -> Figures:
    """The time that the phase itself takes to copy the list is left out."""
    copying = 0.0

    def judge(state: Search, ctx: Context[Search]) -> Any:
        nonlocal copying
        x, began = ctx.random.random(), time.perf_counter()
        longer = [*state.tried, x]
        copying += time.perf_counter() - began
        return {"tried": longer}

    def beyond_copying(work: Callable[[], object]) -> float:
        before = copying
        return 1000 * (timed(work) - (copying - before))

    def times(steps: int) -> dict[str, float]:
        loop = looping(judge, steps, Search)
        with new_file(bench.ram) as path, Ledger(path) as ledger:
            return {
                "Running": beyond_copying(lambda: ledger.run(loop, id="run")),
                "Verifying": beyond_copying(lambda: passed(ledger.verify("run"))),
                "Replaying": beyond_copying(lambda: passed(ledger.replay(loop, "run"))),
            }

    def passed(check: Any) -> None:
        assert check.ok, check

    times(100)  # for what is done only once
    short, long = times(2000), times(20_000)
    return {f"{job} 2,000 steps of `[*state.tried, x]`, and 20,000, ms": ratio(short[job], long[job]) for job in short}


def many_points(bench: Bench) -> Figures:
    objectives = dict.fromkeys("abcde", "max")

    def point(state: State, ctx: Context[State]) -> None:
        ctx.observe(objectives={name: ctx.random.random() for name in objectives})

    times = step_times(bench, looping(point, 10_501, objectives=objectives))
    row = "A step with 1,000 points on five objectives, and with 10,000, ms"
    return {row: ratio(mean(times[500:1500]), mean(times[9500:]))}
