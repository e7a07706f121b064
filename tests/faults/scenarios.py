"""What the crash simulation runs: each shipped loop, and loops generated from a seed.

A scenario's `drive(ledger)` takes its runs to their ends from wherever they stand, as a user's program would if it were
started again. The outside world is the current folder, and each real call leaves its idempotency key in `calls.txt`.
"""

import asyncio
import os
import random
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, effect, idempotency_key, stop
from loopledger.engine.run import view_of
from loopledger.loops.grasp import grasp_loop
from loopledger.loops.improve import improve_loop
from loopledger.loops.refine import refine_loop
from loopledger.loops.spearpoint import Attempt, spearpoint_loop
from loopledger.projections import dream
from loopledger.projections.endings import due

PRICE = 0.01


class Scenario(NamedTuple):
    drive: Callable
    replays: Callable  # of the ledger: each run's id, with a loop and the event from which that loop must replay it
    prepare: Callable = lambda: None


def real_calls():
    """The key and the kind of each call that was really made."""
    return [tuple(line.split()) for line in Path("calls.txt").read_text().splitlines()]


def really(kind):
    """Note a real call, and say how often this very call has now been made."""
    with open("calls.txt", "a") as file:
        file.write(f"{idempotency_key()} {kind}\n")
    return real_calls().count((idempotency_key(), kind))


def _single(loop, initial, prepare=lambda: None, **options):
    return Scenario(
        lambda ledger: ledger.run(loop, initial, id="main", **options), lambda _: [("main", loop, None)], prepare
    )


def grasp(seed):
    solved = "139257648458316972627849315743681259295738164861592437376125894582974631914863527"
    blanks = random.Random(seed).sample(range(81), 20)
    return _single(grasp_loop(), {"grid": "".join("0" if at in blanks else digit for at, digit in enumerate(solved))})


def long_grasp(seed):
    """Far enough into a harder puzzle that the loop reflects and changes its strategy."""
    grid = "000010048000670000091500200000000000307000000800000092000900006040820003160300084"
    return _single(grasp_loop(max_iterations=7), {"grid": grid}, seed=seed)


def refine(seed):
    def write(task, feedback=None):
        really("paid")
        return f"{task}+"

    def grade(draft):
        really("paid")
        return min(1, len(draft) / 8 * random.Random(f"{seed}{draft}").uniform(0.8, 1.2))

    write, grade = effect(write, reserve=PRICE), effect(grade, reserve=PRICE)
    return _single(refine_loop(generate=write, validate=grade, refine=write), {"task": "go"})


def spearpoint(seed):
    def attempt(candidate, tasks, seed):
        really("paid")
        return [Attempt(passed=task % 4 < candidate["n"], seconds=1, usd=PRICE) for task in tasks]

    settings = {"components": {"n": [0, 1, 2, 3]}, "start": {"n": 1}, "tasks": range(40), "trials": 1, "batch": True}
    attempt = effect(attempt, reserve=PRICE)
    return _single(spearpoint_loop(attempt=attempt, max_iterations=2, **settings), {}, seed=seed)


def improve_environment():
    """With these, git gives the same commit for the same change."""
    same = {"NAME": "test", "EMAIL": "test@example.org", "DATE": "2020-01-01T00:00:00Z"}
    names = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in same.items()}
    return names | {"GIT_CONFIG_GLOBAL": os.devnull, "XDG_CACHE_HOME": os.path.abspath("cache")}


def improve(seed):
    def prepare():
        script = f"git init -q --template= repo; cd repo; echo {seed} >value; git add value; git commit -qm Start"
        subprocess.run(["sh", "-ec", script], check=True)

    def drive(ledger):
        ledger.run(loop, {}, id="main", stop=[stop.max_iterations(2)])
        kept = subprocess.check_output(["git", "-C", "repo", "show", "loopledger/main:value"], text=True)
        assert int(kept) == seed + 1

    loop = improve_loop(
        "repo", propose="echo $(($(cat value) + 1)) >value", measure="cat value", edit="value", reserve=PRICE
    )
    return _single(loop, {}, prepare)._replace(drive=drive)


class Walk(BaseModel):
    n: int = 1
    trail: list[tuple[str, int]] = []
    seen: set[str] = set()


class LongerWalk(Walk):
    stride: int = 2


def square(n: int) -> tuple[int, bytes]:
    really("paid")
    return n * n, bytes([n % 256])


def flaky(n: int) -> int:
    if really("paid") < 3:
        raise ConnectionError("not yet")
    return n + 1


def mended(n: int) -> int:
    if really("free") < 2:
        raise OSError("down until someone resumes the run")
    return n + 2


def odd_only(n: int) -> int:
    really("free")
    return 6 // (n % 2)


def send(n: int) -> int:
    really("once")
    return 7


async def fetch(n: int) -> int:
    really("paid")
    await asyncio.sleep(0)
    return n + 3


def _caught(n, ctx):
    try:
        return ctx.call(odd_only, n)
    except CallFailed as failure:
        return len(failure.type)


def _mapped(n, ctx):
    with ThreadPoolExecutor(2) as pool:
        results = ctx.map(odd_only, [n, n + 1, n], pool, return_exceptions=True)
    return sum(place * result for place, result in enumerate(results) if isinstance(result, int))


def _recalled(n, ctx):
    found = ctx.recall("walked", 3)
    ctx.remember(f"walked {n}", strategy=f"s{n % 2}", success=n % 3 > 0, features={"n": n})
    return sum(len(memory.text) for memory in found) + sum(tally.tried for tally in ctx.success_rates().values())


async def _gathered(n, ctx):
    return sum(await asyncio.gather(ctx.acall(_FETCH, n), ctx.acall(_FETCH, n), ctx.acall(_SQUARE.then(_first), n)))


def _first(pair) -> int:
    return pair[0]


_SQUARE, _FETCH = effect(square, reserve=2 * PRICE, cost=PRICE), effect(fetch, reserve=PRICE)
MOVES = {
    "paid": lambda n, ctx: ctx.call(_SQUARE, n)[0],
    "cached": lambda n, ctx: ctx.call(effect(_SQUARE, cache=True, name="cached"), n % 2)[1][0],
    "retried": lambda n, ctx: ctx.call(effect(flaky, reserve=PRICE, retries=2, backoff=0), n),
    "escaping": lambda n, ctx: ctx.call(mended, n),
    "caught": _caught,
    "once": lambda n, ctx: ctx.call(effect(send, at_most_once=True), n),
    "mapped": _mapped,
    "asked": lambda n, ctx: ctx.ask(f"what follows {n}?", int),
    "recalled": _recalled,
    # The time differs between any two runs. That it stays the same within one is for the replay to show.
    "timed": lambda n, ctx: ctx.call(odd_only, int(ctx.now().timestamp() * 1e6) | 1),
    "gathered": _gathered,
}


def _phase(name, moves, following, offset):
    def finish(state, ctx, results):
        n = (state.n * getattr(state, "stride", 1) + sum(results) + offset + ctx.random.randrange(9)) % 97
        if len(following) > 1:
            ctx.goto(following[n % 2])
        ctx.observe(score=n, objectives={"n": n, "moves": len(state.trail)}, candidate=n % 3, eligible=n % 5 > 0)
        if n % 19 == 0:
            ctx.finish("arrived")
        return {"n": n, "trail": [*state.trail, *zip(moves, results, strict=True)], "seen": state.seen | {f"w{n}"}}

    def plain(state, ctx):
        return finish(state, ctx, [MOVES[move](state.n, ctx) for move in moves])

    async def awaiting(state, ctx):
        results = (MOVES[move](state.n, ctx) for move in moves)
        return finish(state, ctx, [await each if asyncio.iscoroutine(each) else each for each in results])

    phase = awaiting if "gathered" in moves else plain
    phase.__name__ = name
    return phase


def _settle(ledger, loop, run_id, upto=None):
    """Answer and resume a run until it ends, or has taken `upto` steps and has more to take."""
    while (run := ledger.get(run_id)).status != "finished":
        steps = None if upto is None else upto - view_of(run).steps
        if steps == 0 and due(view_of(run)):
            steps = None
        if steps is not None and steps <= 0:
            return
        if (question := run.question) and "happened" in question.text:
            happened = any(key in question.text for key, _ in real_calls())
            ledger.answer(run_id, {"happened": happened, "result": 7})
        elif question:
            ledger.answer(run_id, len(question.text))
        with suppress(CallFailed):
            ledger.resume(loop, run_id, steps=steps)


def generated(seed):
    """A run whose code and model change on its way, and then a fork of it with another state and limit."""
    chance = random.Random(seed)
    names = ["a", "b", "c"][: chance.randint(2, 3)]
    table = {name: [names[(at + 1) % len(names)]] for at, name in enumerate(names)}
    chance.choice([table[name] for name in names[:-1]]).append("a")
    moves = {name: chance.sample(sorted(MOVES), chance.randint(1, 2)) for name in names}
    moves["a"] = [sorted(MOVES)[seed % len(MOVES)], *moves["a"][1:]]  # so that a few seeds cover every move
    rules = [stop.target(93), stop.patience(1, min_delta=chance.choice([0, 5])), stop.max_iterations(2)]
    revised_at, forked_at, cancelled = chance.randint(1, 2), chance.randint(1, 2), chance.random() < 0.2

    def version(state, offset):
        objectives = {"n": "max", "moves": "min"}
        loop = Loop("walk", state=state, objectives=objectives, stop=rules, ends=["arrived"], dream=dream)
        for name in names:
            loop.phase(_phase(name, moves[name], table[name], offset), next=table[name])
        return loop

    old, new = version(Walk, 0), version(LongerWalk, 1)

    def drive(ledger):
        known = {run.id for run in ledger.list()}
        if "main" not in known:
            ledger.start(old, id="main", seed=seed)
        if "stride" not in ledger.get("main").state:
            _settle(ledger, old, "main", revised_at)
        _settle(ledger, new, "main")
        if "fork" not in known:
            at = [event.seq for event in ledger.events("main") if event.kind == "step"][:forked_at][-1]
            ledger.fork("main", "fork", at=at, state={"n": 5}, stop=[stop.patience(2)])
        _settle(ledger, new, "fork", forked_at + 1 if cancelled else None)
        ledger.cancel("fork")

    def replays(ledger):
        revisions = {
            run_id: next((event.seq for event in ledger.events(run_id) if event.kind == "revised"), None)
            for run_id in ("main", "fork")
        }
        return [(run_id, new if seq else old, seq) for run_id, seq in revisions.items()]

    return Scenario(drive, replays)


SHIPPED = {"grasp": grasp, "refine": refine, "spearpoint": spearpoint, "improve": improve}
