"""Concurrent phases generated from a seed: every way to branch, race and time out, nested at random.

Their calls are equal to each other on purpose, and each returns a token of its own. A program notes which branch got
what, and in which order, so a result that reaches another branch, or comes at another moment, shows in the state.
"""

import asyncio
import random
from collections import Counter

import anyio
from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, current_context, effect, idempotency_key, stop

LEAVES = ["call"] * 6 + ["failing", "free", "once", "draw", "now", "nap", "nap", "ask", "receive", "sleep", "recall"]
# These go on from the middle after a crash, and so take less time than they would have. Another branch may then lose
# a race that it would have won, which is as right an end, but not the same.
RESUMABLE = ["nested", "child"]
FORMS = ["sequence", "gather", "group", "failing_group", "race", "count", "wait_for", "timeout", "as_completed"]
FORMS += ["semaphore", "anyio_group", "anyio_deadline"]


class Trail(BaseModel):
    trail: list[str] = []
    clock: list[str] = []


class Program:
    def __init__(self, seed, *, resumable=False, unit=1.0):
        """A call takes up to `unit` seconds."""
        chance, self.unit, self.seed = random.Random(seed), unit, seed
        self.made = Counter()
        leaves = LEAVES + RESUMABLE * 2 * resumable

        def node(depth):
            if depth and (depth == 3 or chance.random() < 0.3 * depth):
                return chance.choice(leaves), chance.random() * unit, []
            form = chance.choice(FORMS) if depth else FORMS[seed % len(FORMS)]
            return form, (0.1 + chance.random() * 1.4) * unit, [node(depth + 1) for _ in range(chance.randint(2, 3))]

        self.tree = node(0)
        self.loop, self.helper = (Loop(name, state=Trail, stop=[stop.max_iterations(1)]) for name in ("main", "helper"))

        @self.loop.phase
        async def act(state, ctx):
            run = _Run(self, ctx)
            await run.node("", self.tree)
            return {"trail": list(run.trail), "clock": list(run.clock)}

        @self.helper.phase
        async def help(state, ctx):
            return {"trail": await asyncio.gather(ctx.acall(self.paid), ctx.aask("Go on?"))}

        self.paid = effect(self.serve, reserve=0.01)

    async def serve(self, fails=False) -> str:
        token = idempotency_key()[12:20]  # the rest is the run's uid
        self.made[idempotency_key()] += 1
        await asyncio.sleep(random.Random(f"{self.seed}{token}").random() * self.unit)
        if fails:
            raise OSError(token)
        return token

    async def outer(self) -> str:
        ctx = current_context()
        return "+".join(await asyncio.gather(ctx.acall(self.paid), ctx.acall(self.paid), ctx.aask("Go on?")))


class _Run:
    def __init__(self, program, ctx):
        self.program, self.ctx, self.trail, self.clock = program, ctx, [], []

    async def node(self, path, tree):
        kind, seconds, parts = tree
        branches = [lambda at=at, part=part: self.node(f"{path}{at}", part) for at, part in enumerate(parts)]
        self.trail.append(f"{path} {kind}: {await getattr(self, kind)(seconds, branches)}")
        return path

    async def call(self, *_):
        return await self.ctx.acall(self.program.paid)

    async def free(self, *_):
        return await self.ctx.acall(self.program.serve)

    async def once(self, *_):
        return await self.ctx.acall(effect(self.program.serve, at_most_once=True))

    async def failing(self, *_):
        try:
            await self.ctx.acall(self.program.paid, True)
        except CallFailed as failure:
            return failure.message

    async def nested(self, *_):
        return await self.ctx.acall(effect(self.program.outer, reserve=0.01))

    async def child(self, *_):
        return (await self.ctx.achild(self.program.helper, budget=0.5)).state.trail

    async def draw(self, *_):
        return self.ctx.random.random()

    async def now(self, *_):
        self.clock.append(f"{len(self.trail)} {self.ctx.now()}")

    async def nap(self, seconds, _):
        await asyncio.sleep(seconds)

    async def ask(self, *_):
        return await self.ctx.aask("Go on?")

    async def receive(self, *_):
        return await self.ctx.areceive("news", str)

    async def sleep(self, seconds, _):
        await self.ctx.asleep(10_000 * (1 + seconds / self.program.unit))

    async def recall(self, *_):
        return await self.ctx.arecall("anything")

    async def sequence(self, _, branches):
        return [await branch() for branch in branches]

    async def gather(self, _, branches):
        return await asyncio.gather(*(branch() for branch in branches), return_exceptions=True)

    async def group(self, _, branches):
        async with asyncio.TaskGroup() as group:
            for branch in branches:
                group.create_task(branch())

    async def failing_group(self, _, branches):
        """In a task of its own. Before Python 3.13, such a group breaks any `timeout` around it."""
        return await asyncio.create_task(self._failing_group(branches))

    async def _failing_group(self, branches):
        failures = []
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self.ctx.acall(self.program.paid, True))
                for branch in branches:
                    group.create_task(branch())
        except* CallFailed as failed:
            failures = [each.message for each in failed.exceptions]
        return failures

    async def race(self, _, branches):
        return await self._wait(branches, return_when=asyncio.FIRST_COMPLETED)

    async def count(self, seconds, branches):
        return await self._wait(branches, timeout=seconds)

    async def _wait(self, branches, **until):
        tasks = [asyncio.create_task(branch()) for branch in branches]
        try:
            await asyncio.wait(tasks, **until)
            return [task.done() for task in tasks]
        finally:
            for task in tasks:
                task.cancel()

    async def wait_for(self, seconds, branches):
        try:
            return await asyncio.wait_for(branches[0](), seconds)
        except TimeoutError:
            return "fell back", await branches[1]()

    async def timeout(self, seconds, branches):
        try:
            async with asyncio.timeout(seconds):
                return await self.sequence(0, branches)
        except TimeoutError:
            return "timed out"

    async def as_completed(self, _, branches):
        tasks = [asyncio.create_task(branch()) for branch in branches]
        try:
            return [await first for first in asyncio.as_completed(tasks)]
        finally:
            for task in tasks:
                task.cancel()

    async def semaphore(self, _, branches):
        places = asyncio.Semaphore(2)

        async def limited(branch):
            async with places:
                return await branch()

        return await asyncio.gather(*map(limited, [*branches, lambda: self.call()]))

    async def anyio_group(self, _, branches):
        async with anyio.create_task_group() as group:
            for branch in branches:
                group.start_soon(branch)

    async def anyio_deadline(self, seconds, branches):
        with anyio.move_on_after(seconds) as scope:
            await self.anyio_group(0, branches)
        return scope.cancelled_caught
