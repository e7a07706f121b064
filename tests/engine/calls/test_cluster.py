"""`ctx.map` on a real Dask cluster, whose workers are processes of their own."""

import os
import signal
import sys
import threading
import time
import types
from pathlib import Path

import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, LedgerError, Loop, effect, idempotency_key, stop
from loopledger.events.errors import BadInput
from loopledger.tools.cli.dask_client import connect

distributed = pytest.importorskip("distributed")
cloudpickle = pytest.importorskip("cloudpickle")
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the workers cannot import a test file

QUIET = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1", "protocol": "tcp://", "silence_logs": 100}


class Results(BaseModel):
    values: list = []


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=20, **QUIET) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def mapping(fn, items, executor, *rules):
    loop = Loop("mapping", state=Results, stop=[*rules, stop.max_iterations(1)])

    @loop.phase
    def work(state, ctx):
        values = ctx.map(fn, items, executor, return_exceptions=True)
        return {"values": [value.type if isinstance(value, CallFailed) else value for value in values]}

    return loop


def tally(folder, name):
    """Leave a mark that this was really run, and say how often it has been."""
    with open(Path(folder, name), "a") as marks:
        marks.write("x")
        return marks.tell()


def outcomes(ledger, run):
    return [event.outcome for event in ledger.events(run.id) if event.kind == "call_finished"]


def test_equal_calls_are_each_made_and_as_many_fly_as_the_cluster_has_threads(ledger, client, tmp_path):
    client.wait_for_workers(2)

    def meet(folder):
        tally(folder, "arrived")
        for _ in range(1200):
            if Path(folder, "arrived").stat().st_size >= 40:
                return [os.getpid(), idempotency_key()]
            time.sleep(0.05)
        raise TimeoutError

    run = ledger.run(mapping(effect(meet, reserve=1), [str(tmp_path)] * 50, client.get_executor()))
    processes, keys = map(set, zip(*run.state.values, strict=True))
    assert (len(processes - {os.getpid()}), len(keys), run.spent.usd) == (2, 50, 50)
    assert (tmp_path / "arrived").stat().st_size == 50
    flying = [1 if event.kind == "call_started" else -1 for event in ledger.events(run.id) if "call" in event.kind]
    assert max(sum(flying[:n]) for n in range(len(flying))) == 40


def test_the_budget_holds_across_the_cluster(ledger, client, tmp_path):
    paid = effect(lambda _: tally(tmp_path, "made"), reserve=1)
    run = ledger.run(mapping(paid, range(30), client, stop.budget(usd=7)))
    assert (run.reason, run.spent.usd, (tmp_path / "made").stat().st_size) == ("budget_exhausted", 7, 7)


def test_a_failure_keeps_its_type_and_only_the_effect_retries_it(ledger, client, tmp_path):
    async def broken(_):
        raise KeyError(tally(tmp_path, "made"))

    terms = effect(broken, reserve=1, retries=1, retry_on=KeyError, backoff=0)
    run = ledger.run(mapping(terms, [0], client.get_executor(retries=5)))
    assert (run.state.values, run.spent.usd, (tmp_path / "made").stat().st_size) == (["KeyError"], 2, 2)


def test_an_at_most_once_effect_is_refused_with_the_reason(ledger, client, tmp_path):
    send = effect(lambda _: tally(tmp_path, "sent"), at_most_once=True, name="send")
    with pytest.raises(BadInput, match=r"send is at_most_once.*runs a task again when its worker dies"):
        ledger.run(mapping(send, [0], client.get_executor()))
    assert not (tmp_path / "sent").exists()


def test_a_function_that_cannot_reach_a_worker_fails_the_run_and_costs_nothing(ledger, client, monkeypatch):
    here = types.ModuleType("only_on_the_runner")
    exec("def double(n): return 2 * n", vars(here))
    monkeypatch.setitem(sys.modules, here.__name__, here)
    lock = threading.Lock()
    for fn, problem in ((lambda _: lock.locked(), "cannot be sent"), (here.double, "No module named 'only_on_the")):
        with pytest.raises(BadInput, match=problem):
            ledger.run(mapping(effect(fn, reserve=1), [1, 2], client.get_executor()), id="r")
        assert (ledger.get("r").status, ledger.get("r").spent.usd) == ("failed", 0)
    assert ledger.run(mapping(effect(here.double, reserve=1), [1, 2], None), id="r").state.values == [2, 4]


def test_an_attempt_lost_with_its_worker_is_paid_for_and_the_next_needs_a_reserve(ledger, client, tmp_path):
    def fatal_once(name):
        if tally(tmp_path, name) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    terms = effect(fatal_once, reserve=1, cost=0.25)
    loop = mapping(terms, ["roomy"], client.get_executor())
    run = ledger.run(loop)
    assert (run.state.values, run.spent.usd, outcomes(ledger, run)) == (["done"], 1.25, ["cut", "ok"])
    assert ledger.verify(run.id).ok and ledger.replay(loop, run.id).ok
    run = ledger.run(mapping(terms, ["tight"], client.get_executor(), stop.budget(usd=1.5)))
    assert (run.reason, run.spent.usd) == ("budget_exhausted", 1)
    assert [(tmp_path / name).stat().st_size for name in ("roomy", "tight")] == [2, 1]


@pytest.fixture
def small():
    """A cluster in this process, whose workers come and go quickly."""
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **QUIET) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_call_that_loses_every_worker_fails_after_four_paid_attempts(ledger, small, tmp_path):
    small.cluster.scale(5)
    small.wait_for_workers(5)

    def poison(_):
        tally(tmp_path, "made")
        worker = distributed.get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)
        while worker.status.name != "closed":
            time.sleep(0.01)

    run = ledger.run(mapping(effect(poison, reserve=1), [0], small.get_executor()))
    assert (run.state.values, outcomes(ledger, run)) == (["WorkerLost"], ["cut", "cut", "cut", "failed"])
    assert run.spent.usd == (tmp_path / "made").stat().st_size == 4


def test_a_map_waits_for_workers_and_widens_as_they_come(ledger, small, caplog):
    def meet(name):
        distributed.Event(name).set()
        return all(distributed.Event(other).wait(60) for other in "ab")

    def grow():
        while not ledger.list() or ledger.list()[0].spent.usd == 0:
            time.sleep(0.01)
        small.cluster.scale(2)

    threading.Thread(target=grow, daemon=True).start()
    assert ledger.run(mapping(effect(meet, reserve=1), "ab", small.get_executor())).state.values == [True, True]
    assert "has no workers" in caplog.text


def test_a_cluster_that_goes_away_fails_the_run_and_not_the_calls(ledger, small):
    def close():
        while not small.cluster.scheduler.tasks:
            time.sleep(0.01)
        small.cluster.close()

    threading.Thread(target=close, daemon=True).start()
    with pytest.raises(LedgerError, match="Dask cluster did not see abs through"):
        ledger.run(mapping(abs, [-1, -2], small.get_executor()), id="r")
    assert ledger.run(mapping(abs, [-1, -2], None), id="r").state.values == [1, 2]
    assert ledger.replay(mapping(abs, [-1, -2], small.get_executor()), "r").ok


def test_an_address_that_is_no_schedulers_is_refused():
    with pytest.raises(BadInput, match="cannot reach a Dask scheduler at nonsense://"), connect("nonsense://127.0.0.1"):
        pass
