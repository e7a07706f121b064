"""Concurrent branches on the real clock. `tests/faults/test_concurrency.py` has the generated programs."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from loopledger.engine import CallFailed, Ledger, Loop, effect, stop
from loopledger.engine.calls.admission import Admission

from ..phases import Out, Service, answering, doing, sound


def test_branches_that_make_equal_calls_draws_and_readings_keep_their_own(ledger):
    service, seen = Service(), []

    async def work(ctx):
        async def branch(seconds):
            await ctx.acall(service.slowly, "first", seconds)
            return [await ctx.acall(service.slowly), ctx.random.random(), str(ctx.now())]

        seen.append(await asyncio.gather(branch(0.05), branch(0)))
        ctx.ask("Go on?")
        return seen[-1]

    answering(ledger, doing(work), "yes")
    assert sound(ledger, doing(work)) == seen[0] == seen[1]
    assert (seen[0][0][0], len(service.made)) == (4, 4)


def test_an_approval_reaches_the_branch_that_asked(ledger):
    service = Service()

    async def work(ctx):
        async def branch(name, seconds):
            await ctx.acall(service.slowly, "check", seconds)
            if approved := await ctx.aask("Send?", bool, data={"to": name}):
                await ctx.acall(effect(service.slowly, at_most_once=True), name)
            return approved

        return await asyncio.gather(branch("slow", 0.05), branch("quick", 0), return_exceptions=True)

    run = ledger.run(doing(work), id="a")
    assert [question.data["to"] for question in run.questions] == ["quick", "slow"]
    answering(ledger, doing(work), False, True)
    assert sound(ledger, doing(work)) == [True, False]
    assert service.made == ["check", "check", "slow"]


def test_what_timed_out_stays_timed_out(ledger):
    service = Service()

    async def work(ctx):
        try:
            order = await asyncio.wait_for(ctx.acall(hang), 0.05)
        except TimeoutError:
            order = await ctx.acall(service.slowly, "B")
        return [order, await ctx.aask("Go on?")]

    async def hang():
        return await service.slowly("A", 0 if service.made else 60)

    answering(ledger, doing(work), "yes")
    assert (sound(ledger, doing(work)), service.made) == ([2, "yes"], ["A", "B"])


def test_a_recorded_result_beats_its_timeout_however_busy_the_event_loop_is(ledger):
    service = Service()

    async def work(ctx):
        if ctx.deps:
            asyncio.get_running_loop().call_soon(time.sleep, 0.6)
        try:
            token = await asyncio.wait_for(ctx.acall(service.slowly), 0.5)
        except TimeoutError:
            token = "late"
        return [token, ctx.ask("Go on?")]

    ledger.run(doing(work), id="a")
    ledger.answer("a", "yes")
    assert ledger.resume(doing(work), "a", deps=True).state.out == [1, "yes"]


def test_a_replay_waits_for_no_timer(ledger):
    async def work(ctx):
        await asyncio.sleep(ctx.deps)
        return "woke"

    ledger.run(doing(work), id="a", deps=0.01)
    assert sound(ledger, doing(work), deps=86_400) == "woke"


def test_a_timeout_that_escaped_is_tried_afresh(ledger):
    service = Service()

    async def slow_once():
        return await service.slowly("call", 0 if service.made else 60)

    async def work(ctx):
        try:
            async with asyncio.timeout(0.2):
                return await ctx.acall(slow_once)
        finally:
            await ctx.acall(len, "tidy up")

    with pytest.raises(TimeoutError):
        ledger.run(doing(work), id="a")
    assert ledger.resume(doing(work), "a").state.out == sound(ledger, doing(work))


@pytest.mark.parametrize("halt", ["ask", "aask", "pause"])
@pytest.mark.parametrize("together", ["group", "gather"])
def test_a_halt_lets_the_paid_calls_beside_it_finish_and_is_never_a_result(ledger, halt, together):
    service = Service()
    paid = effect(service.slowly, reserve=1)

    async def work(ctx):
        async def halting():
            await ctx.acall(paid, "first", 0.02)
            if halt != "pause":
                return ctx.ask("Go on?") if halt == "ask" else await ctx.aask("Go on?")
            if ctx.deps:
                ledger.pause("a")
            return await ctx.acall(str, "yes")

        branches = [*(ctx.acall(paid, n, 0.15) for n in range(5)), halting()]
        if together == "gather":
            return (await asyncio.gather(*branches, return_exceptions=True))[-1]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch) for branch in branches]
        return tasks[-1].result()

    run = ledger.run(doing(work), id="a", deps=True)
    assert run.status == ("paused" if halt == "pause" else "waiting")
    if run.question:
        ledger.answer("a", "yes")
    assert (ledger.resume(doing(work), "a").spent.usd, len(service.made)) == (6, 6)
    assert sound(ledger, doing(work)) == "yes"


def test_a_failure_that_was_caught_stands_when_a_later_one_escapes_from_its_except_block(ledger):
    made = []

    def fetch(source):
        made.append(source)
        if made.count(source) == 1:
            raise OSError(source)
        return source

    def work(ctx):
        try:
            return ctx.call(fetch, "first")
        except CallFailed:
            return ctx.call(fetch, "fallback")

    with pytest.raises(CallFailed) as raised:
        ledger.run(doing(work), id="a")
    assert type(raised.value.__cause__) is OSError
    assert (ledger.resume(doing(work), "a").state.out, made) == ("fallback", ["first", "fallback", "fallback"])


def test_changed_code_that_no_longer_asks_for_a_call_goes_on_and_shows_the_money(ledger):
    service = Service()

    def version(names):
        loop = Loop("changing", state=Out, stop=[stop.max_iterations(1)])

        @loop.phase
        async def act(state, ctx):
            tokens = await asyncio.gather(*(ctx.acall(effect(service.slowly, reserve=1), name) for name in names))
            return {"out": [tokens, await ctx.aask("Go on?")]}

        return loop

    ledger.run(version(("a", "b")), id="a")
    ledger.answer("a", "yes")
    run = ledger.resume(version(("c", "b")), "a")
    assert (sound(ledger, version(("c", "b"))), run.spent.usd, run.unused.usd) == ([[3, 2], "yes"], 3, 1)


def test_an_answer_is_taken_while_other_branches_are_at_work(where):
    released = threading.Event()

    def answer():
        with Ledger(where) as other:
            while not other.get("a").question:
                time.sleep(0.01)
            other.answer("a", "yes")
            assert released.wait(20)

    async def work(ctx):
        async def asking():
            answered = await ctx.aask("Go on?")
            released.set()
            return answered

        return (await asyncio.gather(ctx.acall(answer), asking()))[1]

    with Ledger(where) as ledger:
        assert ledger.run(doing(work), id="a").state.out == sound(ledger, doing(work)) == "yes"


def test_calls_wait_for_budget_in_line_and_each_is_woken_once(ledger, monkeypatch):
    tries, attempt = [], Admission._try
    monkeypatch.setattr(Admission, "_try", lambda *args: tries.append(1) or attempt(*args))
    cheap = effect(Service().slowly, reserve=0.6, cost=0.001)

    async def work(ctx):
        return await asyncio.gather(*(ctx.acall(cheap, n) for n in range(200)))

    assert ledger.run(doing(work, stop.budget(usd=1))).state.out == list(range(1, 201))
    assert len(tries) < 4 * 200


def test_a_phase_that_swallows_a_halt_changes_nothing(ledger):
    async def work(ctx):
        with suppress(BaseException):
            await ctx.aask("Go on?")
        return "went on"

    assert (ledger.run(doing(work), id="a").status, ledger.get("a").state["out"]) == ("waiting", None)
