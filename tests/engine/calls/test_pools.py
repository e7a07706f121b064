import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, effect, stop
from loopledger.events.errors import BadInput


class Out(BaseModel):
    out: Any = None


def mapping(fn, items, pool):
    loop = Loop("pools", state=Out, stop=[stop.max_iterations(1)])

    @loop.phase
    def work(state, ctx):
        return {"out": [getattr(got, "message", got) for got in ctx.map(fn, items, pool, return_exceptions=True)]}

    return loop


@pytest.fixture
def pool():
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        yield pool


def test_a_closure_runs_in_another_process(ledger, pool):
    offset = 10
    assert ledger.run(mapping(lambda n: n + offset, [1, 2], pool)).state.out == [11, 12]


@pytest.mark.parametrize("fail", [lambda _: b"\xff".decode(), lambda _: os.stat("no such file"), lambda _: {}["a"]])
def test_a_built_in_error_keeps_its_message(ledger, pool, fail):
    assert ledger.run(mapping(fail, [1], pool)).state.out == ledger.run(mapping(fail, [1], None)).state.out


def test_an_api_clients_error_arrives_whole(ledger, pool):
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    seen = []

    def ask(n):
        response = httpx.Response(429, request=httpx.Request("POST", "http://localhost/v1"), headers={"a": "b"})
        error = openai.RateLimitError("slow down", response=response, body=None)
        error.retry_after = 0
        raise error from KeyError("the cause")

    def price(error):
        seen.append((type(error), error.response.headers["a"], error.status_code, error.retry_after))
        return 0.25

    paid = effect(ask, reserve=1, retries=1, retry_on=openai.RateLimitError, failed_cost=price)
    run = ledger.run(mapping(paid, [1], pool))
    assert (run.state.out, run.spent.usd) == (["slow down"], 0.5)
    assert seen == [(openai.RateLimitError, "b", 429, 0)] * 2
    trace = [event.error.traceback for event in ledger.events(run.id) if event.kind == "call_finished"][-1]
    assert ", in ask\n" in trace
    assert "KeyError: 'the cause'" in trace
    assert pool.submit(int).result() == 0


def test_a_function_that_the_workers_cannot_load_costs_nothing(ledger, pool, monkeypatch):
    def late(n):
        return n

    pool.submit(int).result()
    late.__qualname__ = "late"
    monkeypatch.setitem(globals(), "late", late)
    with pytest.raises(BadInput, match="cannot load late"):
        ledger.run(mapping(effect(late, reserve=1), [1], pool), id="a")
    assert ledger.get("a").spent.usd == 0


SCRIPT = """
import copyreg, sys, threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, effect, stop

lock, offset = threading.Lock(), None

class Out(BaseModel):
    out: list = []

class Refused(Exception):
    def __init__(self, *, status):
        super().__init__(f"status {status}")
        self.lock = lock

def set_up():
    global offset
    offset = 10

def add(n) -> Out:
    with lock:
        if n < 0:
            raise Refused(status=429)
        return Out(out=[n + offset])

def wrapped(n) -> Out:
    with lock:
        return Out(out=[n - offset])

wrapped = effect(wrapped)
loop = Loop("script", state=Out, stop=[stop.max_iterations(1)])

@loop.phase
def work(state, ctx):
    with ProcessPoolExecutor(1, get_context(sys.argv[1]), set_up) as pool:
        added, failed = ctx.map(effect(add, retries=1, retry_on=Refused, backoff=0), [1, -1], pool, True)
        return {"out": [*added.out, failed.message, *ctx.map(wrapped, [1], pool)[0].out]}

if __name__ == "__main__":
    assert not {"cloudpickle", "tblib"} & sys.modules.keys()
    if sys.argv[2] == "beside Dask":
        import tblib.pickling_support
        tblib.pickling_support.install()  # as importing distributed does
    before = set(copyreg.dispatch_table)
    with Ledger("runs.db") as ledger:
        print(ledger.run(loop).state.out)
    assert not [kind for kind in copyreg.dispatch_table.keys() - before if issubclass(kind, BaseException)]
"""


@pytest.mark.parametrize("how", [("spawn", "alone"), ("fork", "beside Dask")])
def test_a_scripts_functions_use_the_workers_own_globals(tmp_path, how):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py", *how], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[11, 'status 429', -9]\n", done.stderr
    assert done.returncode == 0, done.stderr
