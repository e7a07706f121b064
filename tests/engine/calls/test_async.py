import asyncio
import threading
from typing import Any

import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, LedgerError, Loop, effect, idempotency_key, stop
from loopledger.engine.ledger import reader_of


class Out(BaseModel):
    out: Any = None


def doing(work, *rules):
    loop = Loop("async", state=Out, stop=[*rules, stop.max_iterations(1)])

    @loop.phase
    async def act(state, ctx):
        return {"out": await work(ctx)}

    return loop


async def slow_double(n: int) -> int:
    assert idempotency_key()
    await asyncio.sleep(0.003 * (5 - n % 5))
    return 2 * n


async def doubles(ctx):
    return await asyncio.gather(*(ctx.acall(slow_double, n) for n in range(5)), ctx.acall(len, "abc"))


def test_async_phases_run_from_plain_code_from_a_notebook_and_with_arun(ledger):
    async def notebook():
        return ledger.run(doing(doubles))

    for run in (ledger.run(doing(doubles)), asyncio.run(notebook()), asyncio.run(ledger.arun(doing(doubles)))):
        assert run.state.out == [0, 2, 4, 6, 8, 3]
        assert ledger.replay(doing(doubles), run.id).ok


def test_many_runs_share_an_event_loop_that_never_touches_the_disk(ledger):
    writers = set()
    reader_of(ledger).log._database.connection().set_trace_callback(lambda _: writers.add(threading.current_thread()))

    async def main():
        everyone = asyncio.Barrier(40)

        async def meet(ctx):
            await everyone.wait()
            return await ctx.acall(slow_double, 4)

        return await asyncio.gather(*(ledger.arun(doing(meet)) for _ in range(40)))

    assert [run.state.out for run in asyncio.run(main())] == [8] * 40
    assert writers and threading.main_thread() not in writers


def test_cancelling_arun_pauses_and_keeps_what_was_paid_for(ledger):
    made = []

    async def main():
        hanging = asyncio.Event()

        async def fetch(name):
            made.append(name)
            if made == ["quick", "slow"]:
                hanging.set()
                await asyncio.Event().wait()
            return name

        async def work(ctx):
            return [await ctx.acall(effect(fetch, reserve=1), name) for name in ("quick", "slow")]

        task = asyncio.create_task(ledger.arun(doing(work), id="a"))
        await hanging.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ledger.get("a").status == "paused"
        return await ledger.arun(doing(work), id="a")

    run = asyncio.run(main())
    assert (run.state.out, run.spent.usd, made) == (["quick", "slow"], 3, ["quick", "slow", "slow"])
    assert ledger.verify("a").ok


def test_gathered_calls_never_pass_the_budget_even_if_the_phase_swallows_the_end(ledger):
    async def work(ctx):
        await asyncio.gather(
            *(ctx.acall(effect(slow_double, reserve=0.3), n) for n in range(9)), return_exceptions=True
        )

    run = ledger.run(doing(work, stop.budget(usd=1)))
    assert (run.reason, run.spent.usd, run.iterations) == ("budget_exhausted", 0.9, 0)


def test_when_one_gathered_call_fails_the_others_results_are_kept(ledger):
    made = []

    async def fetch(n):
        made.append(n)
        if n == 0 and made.count(0) == 1:
            while len(made) < 3:
                await asyncio.sleep(0.001)
            raise OSError
        await asyncio.sleep(0.02)
        return n

    async def work(ctx):
        return await asyncio.gather(*(ctx.acall(fetch, n) for n in range(3)))

    with pytest.raises(CallFailed):
        ledger.run(doing(work), id="a")
    assert ledger.resume(doing(work), "a").state.out == [0, 1, 2]
    assert sorted(made) == [0, 0, 1, 2]


@pytest.mark.parametrize("by", ["effect", "phase"])
def test_a_call_that_timed_out_takes_the_same_path_on_replay(ledger, by):
    async def work(ctx):
        hang = effect(asyncio.sleep, reserve=1, timeout=0.01 if by == "effect" else None)
        try:
            await asyncio.wait_for(ctx.acall(hang, 60), 0.05 if by == "phase" else None)
        except (CallFailed, TimeoutError):
            return "gave up"

    run = ledger.run(doing(work))
    assert (run.state.out, run.spent.usd) == ("gave up", 1)
    assert ledger.replay(doing(work), run.id).ok


def test_async_code_can_follow_a_run(ledger):
    async def main():
        ledger.start(doing(doubles), id="a")
        running = asyncio.create_task(ledger.arun(doing(doubles), id="a"))
        followed = [event async for event in ledger.aevents("a", follow=True)]
        await running
        return followed

    assert asyncio.run(main()) == list(ledger.events("a"))


@pytest.mark.parametrize("fn", [slow_double, lambda n: slow_double(n)])
def test_a_forgotten_acall_costs_nothing_and_is_no_failure_of_the_call(ledger, fn):
    async def work(ctx):
        return ctx.map(effect(fn, reserve=1, retries=2), [1], return_exceptions=True)

    with pytest.raises(LedgerError, match="acall"):
        ledger.run(doing(work), id="a")
    assert ledger.get("a").spent.usd == 0


def test_an_async_on_step_is_awaited(ledger):
    seen = []

    async def tell(run):
        seen.append(run.iterations)

    asyncio.run(ledger.arun(doing(doubles), on_step=tell))
    ledger.run(doing(doubles), on_step=tell)
    assert seen == [1, 1]
