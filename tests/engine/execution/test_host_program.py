"""What a program that embeds the engine can count on."""

import asyncio
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from loopledger.engine import BadInput, CallFailed, Ledger, LedgerError, Loop, effect, stop
from loopledger.engine.journal import Journal
from loopledger.projections import dream

from ..phases import Out, Service, doing, sound

tenant = ContextVar("tenant", default=None)


def test_hundreds_of_async_runs_share_a_few_threads(where):
    counts, service = [], Service()

    async def main(ledger):
        everyone = asyncio.Barrier(300)

        async def work(ctx):
            await everyone.wait()
            return await ctx.acall(effect(service.slowly, reserve=1))

        async def on_step(run):
            counts.append(threading.active_count())

        loop = doing(work)
        return await asyncio.gather(*(ledger.arun(loop, on_step=on_step) for _ in range(300)))

    before = threading.active_count()
    with Ledger(where) as ledger:
        runs = asyncio.run(main(ledger))
        assert sorted(run.state.out for run in runs) == list(range(1, 301))
        assert max(counts) <= before + 5 and all(ledger.verify(run.id).ok for run in runs[::30])


def test_context_variables_reach_every_function_and_term(ledger):
    seen = []

    def note(*_):
        seen.append(tenant.get())
        return 0

    priced = effect(note, reserve=note, cost=note)

    async def work(ctx):
        with ThreadPoolExecutor(2) as pool:
            ctx.map(priced, [1, 2], pool)
        await ctx.acall(priced, 3)

    token = tenant.set("acme")
    ledger.run(doing(work))
    asyncio.run(ledger.arun(doing(lambda ctx: ctx.call(priced))))
    tenant.reset(token)
    assert seen == ["acme"] * 12


def test_an_async_client_in_deps_works_across_runs_and_in_a_map(ledger):
    loops = set()

    async def fetch(n):
        loops.add(asyncio.get_running_loop())
        return n

    async def work(ctx):
        return await ctx.acall(fetch, 1)

    with ThreadPoolExecutor(2) as pool:
        for phase in (work, work, lambda ctx: ctx.map(fetch, [1, 2], pool), lambda ctx: ctx.call(fetch, 1)):
            ledger.run(doing(phase))
    assert len(loops) == 1 and not loops.pop().is_closed()


def test_an_async_phase_can_run_another_ledgers_async_loop_from_plain_code(ledger):
    async def inner(ctx):
        return await ctx.acall(Service().slowly)

    async def outer(ctx):
        return ctx.call(lambda: ledger.run(doing(inner)).state.out)

    assert ledger.run(doing(outer)).state.out == 1


def test_the_run_that_on_step_gets_does_not_change_afterwards(ledger):
    loop, runs = Loop("climb", state=Out, objectives={"n": "max"}, stop=[stop.max_iterations(3)]), []

    @loop.phase
    def climb(state, ctx):
        ctx.observe(score=ctx.iteration, objectives={"n": ctx.iteration})
        return {"out": ctx.call(effect(abs, reserve=1), ctx.iteration)}

    ledger.run(loop, on_step=runs.append)
    assert [
        (
            run.status,
            run.iterations,
            run.state.out,
            run.best.score,
            run.spent.usd,
            len(run.history),
            len(run.pareto.points),
        )
        for run in runs[::-1]
    ] == [("running", *[n] * 6) for n in (3, 2, 1)]


@pytest.mark.parametrize("use", [lambda ctx: ctx.call(len, ""), lambda ctx: ctx.now(), lambda ctx: ctx.observe(1)])
def test_a_ctx_that_is_used_after_its_step_gets_a_clear_error(ledger, use):
    kept = []

    def work(ctx):
        kept.append(ctx)
        return kept[0] is ctx or use(kept[0])

    with pytest.raises(BadInput, match="used after its step was over"):
        ledger.run(doing(work, iterations=2), id="a")
    assert ledger.get("a").status == "failed"


@pytest.mark.parametrize("awaited", [False, True])
def test_a_cancellation_that_a_phase_brings_on_itself_fails_it(ledger, awaited):
    async def work(ctx):
        (task := asyncio.create_task(asyncio.sleep(9))).cancel()
        await task

    with pytest.raises(LedgerError, match="cancelled from within"):
        asyncio.run(ledger.arun(doing(work), id="a")) if awaited else ledger.run(doing(work), id="a")
    assert (ledger.get("a").status, ledger.get("a").error.type) == ("failed", "CancelledError")


def test_a_cancellation_that_a_function_brings_on_itself_fails_its_call(ledger):
    async def fetch():
        raise asyncio.CancelledError

    async def work(ctx):
        return [failure.type for failure in await asyncio.gather(ctx.acall(fetch), return_exceptions=True)]

    assert ledger.run(doing(work)).state.out == ["CancelledError"]


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("failing", [effect(int), effect(len, reserve=int)], ids=["call", "reserve"])
def test_a_caught_error_and_its_traceback_read_the_same_in_a_replay(ledger, failing, awaited):
    def work(ctx):
        try:
            ctx.call(failing, "x")
        except (CallFailed, ValueError):
            return traceback.format_exc()

    async def awaiting(ctx):
        try:
            await ctx.acall(failing, "x")
        except (CallFailed, ValueError):
            return traceback.format_exc()

    ledger.run(loop := doing(awaiting if awaited else work), id="a")
    assert "invalid literal" in sound(ledger, loop)


@pytest.mark.parametrize("dreaming", [dream, lambda experiences: dream(experiences)], ids=["standard", "own"])
def test_cancelling_a_paused_run_dreams(ledger, dreaming):
    loop = Loop("learn", state=Out, dream=dreaming)

    @loop.phase
    def learn(state, ctx):
        ctx.remember(f"tried {ctx.iteration}", strategy="guess", success=True, importance=0.9)

    ledger.run(loop, id="a", steps=4)
    assert ledger.cancel("a").reason == "cancelled"
    assert ledger.bank().list(kind="lesson") and ledger.verify("a").ok


def test_a_fault_in_one_runs_part_of_a_shared_commit_spares_the_others(ledger, monkeypatch):
    prepared, both = Journal.prepared, asyncio.Barrier(2)

    def failing(journal):
        if journal.view.id == "b" and journal.view.steps:
            raise OSError("no room")
        return prepared(journal)

    async def act(ctx):
        await both.wait()

    async def main():
        return await asyncio.gather(*(ledger.arun(doing(act), id=name) for name in "ab"), return_exceptions=True)

    monkeypatch.setattr(Journal, "prepared", failing)
    spared, failed = asyncio.run(main())
    assert isinstance(failed, LedgerError)
    assert spared.status == "finished"
    assert ledger.verify("a").problem is None
