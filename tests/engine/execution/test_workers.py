import asyncio
import os
import signal
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from loopledger.engine import BadInput, Ledger, effect
from loopledger.engine.ledger import reader_of
from loopledger.tools import export_run, import_run

from ...faults.processes import Child
from ..phases import Service, doing, sound


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        yield opened


@pytest.fixture(params=["work", "awork"])
def drain(request, ledger):
    def plain(*loops, **options):
        ledger.work(loops, until_idle=True, **options)

    def awaited(*loops, **options):
        asyncio.run(ledger.awork(loops, until_idle=True, **options))

    return plain if request.param == "work" else awaited


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def statuses(ledger):
    return {run.id: run.status for run in ledger.list()}


def working(where, *loops, **options):
    def work():
        with Ledger(where) as ledger:
            ledger.work(loops, **options)

    return Child().start(work)


def test_a_worker_takes_what_is_ready_or_interrupted_and_nothing_else(ledger, drain, tmp_path):
    def work(ctx):
        if ctx.deps:
            raise ctx.deps
        return ctx.ask("Go on?") if ctx.run_id in ("waiting", "answered") else 1 / (ctx.run_id != "broken")

    loop = doing(work)
    for name in ("started", "paused", "broken"):
        ledger.start(loop, id=name)
    ledger.pause("paused")
    for name in ("waiting", "answered"):
        ledger.run(loop, id=name)
    ledger.answer("answered", "yes")
    for name, error in (("failed", ValueError), ("interrupted", SystemExit)):
        with pytest.raises(error):
            ledger.run(loop, id=name, deps=error)
    ledger.fork("started", "fork")
    ledger.start(doing(work, name="other"), id="other")
    with Ledger(":memory:") as elsewhere:
        elsewhere.start(loop, id="imported")
        export_run(elsewhere, "imported", tmp_path / "export")
    import_run(ledger, tmp_path / "export")
    drain(loop)
    left = {"paused": "paused", "failed": "failed", "fork": "paused", "imported": "paused"}
    done = dict.fromkeys(["started", "answered", "interrupted"], "finished")
    assert statuses(ledger) == left | done | {"broken": "failed", "waiting": "waiting", "other": "ready"}
    assert {ledger.queue(name).status for name in left} == {"ready"}
    drain(loop)
    assert {statuses(ledger)[name] for name in left} == {"finished"}
    with pytest.raises(BadInput, match="has finished"):
        ledger.queue("started")


def test_no_more_runs_go_at_once_than_the_concurrency(ledger, drain):
    three, going, most = threading.Barrier(3, timeout=20), set(), []

    def work(ctx):
        going.add(ctx.run_id)
        three.wait()
        most.append(len(going))
        going.remove(ctx.run_id)

    for _ in range(9):
        ledger.start(doing(work))
    drain(doing(work), concurrency=3)
    assert (len(most), max(most)) == (9, 3)


@pytest.mark.parametrize("kind", ["value", "manager", "async manager"])
def test_deps_for_is_asked_each_time_that_a_run_is_taken_up(ledger, drain, kind):
    seen = []

    @contextmanager
    def manager(run):
        yield run.tags["customer"]
        seen.append("closed")

    @asynccontextmanager
    async def async_manager(run):
        with manager(run) as deps:
            yield deps

    deps_for = {"value": lambda run: run.tags["customer"], "manager": manager}.get(kind, async_manager)
    loop = doing(lambda ctx: seen.append(ctx.deps) or ctx.receive("chat"))
    ledger.start(loop, id="a", tags={"customer": "acme"})
    ledger.start(loop, id="no tags")
    drain(loop, deps_for=deps_for)
    ledger.send("a", "chat", "hello")
    drain(loop, deps_for=deps_for)
    assert seen == ["acme", "closed"][: 1 + (kind != "value")] * 2
    assert (sound(ledger, loop), ledger.get("no tags").error.type) == ("hello", "KeyError")


def test_the_schedule_is_made_anew_from_the_events(ledger):
    loop = doing(lambda ctx: ctx.receive("chat") if ctx.run_id != "started" else 1)
    ledger.start(loop, id="started")
    for name in ("sent to", "waiting"):
        ledger.run(loop, id=name)
    ledger.send("sent to", "chat", 1)
    reader_of(ledger).log._database.change(lambda execute: execute("DROP TABLE schedule"))
    ledger.work([loop], until_idle=True)
    assert statuses(ledger) == {"started": "finished", "sent to": "finished", "waiting": "waiting"}


def test_a_worker_in_another_process_wakes_for_an_answer_a_message_a_time_and_a_child(where):
    helper = doing(lambda ctx: ctx.ask("And you?"), name="helper")
    loop = doing(lambda ctx: [ctx.ask("Go on?"), ctx.receive("chat"), ctx.sleep(0.1), ctx.child(helper).state.out])
    with Ledger(where) as ledger, working(where, loop):
        ledger.start(loop, id="a")
        until(lambda: ledger.get("a").question)
        ledger.answer("a", "yes")
        until(lambda: ledger.get("a").status == "waiting")
        ledger.send("a", "chat", "hello")
        until(lambda: ledger.get("a").question)
        ledger.answer("a", "also")
        until(lambda: ledger.get("a").status == "finished")
        assert sound(ledger, loop) == ["yes", "hello", None, "also"]


def test_sigterm_lets_calls_in_flight_finish_and_leaves_the_runs_ready(where):
    def slowly(n):
        if n == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
        return n

    loop = doing(lambda ctx: [ctx.call(effect(slowly, reserve=1), n) for n in range(2)])
    with Ledger(where) as ledger:
        ledger.start(loop, id="a")
        assert working(where, loop).wait() == 0
        assert (ledger.get("a").status, ledger.get("a").spent.usd) == ("ready", 1)
        assert ledger.resume(loop, "a").spent.usd == 2


def test_cancelling_awork_lets_calls_in_flight_finish_and_leaves_the_runs_ready(ledger):
    service = Service()

    async def work(ctx):
        return [await ctx.acall(effect(service.slowly, reserve=1), n, 0.2) for n in range(2)]

    async def main():
        worker = asyncio.create_task(ledger.awork([doing(work)]))
        while not service.made:
            await asyncio.sleep(0.01)
        worker.cancel()
        with pytest.raises(asyncio.CancelledError):
            await worker

    ledger.start(doing(work), id="a")
    asyncio.run(main())
    assert (ledger.get("a").status, ledger.resume(doing(work), "a").state.out) == ("ready", [1, 2])


def test_a_run_that_kills_its_worker_five_times_fails_and_takes_no_other_with_it(where, tmp_path):
    def work(ctx):
        time.sleep(0.1 if ctx.run_id == "poison" else 0.25)
        if ctx.run_id == "poison":
            with open(tmp_path / "kills", "a") as kills:
                kills.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

    loop = doing(work)
    with Ledger(where) as ledger:
        for name in ("before", "poison", "after"):
            ledger.start(loop, id=name)
        while working(where, loop, until_idle=True).wait():
            assert len(Path(tmp_path / "kills").read_text()) <= 5
        assert statuses(ledger) == {"before": "finished", "poison": "failed", "after": "finished"}
        assert "died 5 times" in ledger.get("poison").error.message


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"loops": []}, "a list of loops"),
        ({"concurrency": 0}, "1 or more"),
        ({"deps": 1, "deps_for": bool}, "not both"),
    ],
)
def test_a_mistaken_worker_is_refused(options, why):
    with Ledger(":memory:") as ledger, pytest.raises(BadInput, match=why):
        ledger.work(**{"loops": [doing(bool)]} | options)
