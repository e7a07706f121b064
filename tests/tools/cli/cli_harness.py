"""For the command line's tests: a folder with a small loop in it, and the command, in this process or in its own."""

import io
import json
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.tools.cli import main

# A file named after a hazard, such as `boom`, turns that hazard on.
COUNTER = """
import os, time
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, Spend, effect, stop

class Count(BaseModel):
    n: int = 0
    step: int = 1
    note: str = ""
    seen: dict[str, list[int]] = {}

def add(n: int, step: int) -> int:
    with open("calls", "a") as calls:
        print(n, file=calls)
    while os.path.exists(f"block-{n}"):
        time.sleep(0.01)
    return n + step

paid = effect(add, reserve=Spend(0.1, 10), cost=lambda _: Spend(0.1, 10))
loop = Loop("counter", state=Count, objectives={"high": "max"}, stop=[stop.max_iterations(3)])

@loop.phase
def count(state, ctx):
    return {"n": ctx.call(paid, state.n, state.step)}

@loop.phase
def judge(state, ctx):
    if os.path.exists("boom") and state.n == 2:
        raise ValueError("no good" + state.note)
    ctx.observe(score=min(state.n, 4), objectives={"high": min(state.n, 4)})
    return {"seen": {"even": [n for n in range(1, state.n + 1) if n % 2 == 0]}}
"""

ASKER = """
from pydantic import BaseModel
from loopledger.engine import Loop

class Form(BaseModel):
    name: str = ""
    age: int = 0

loop = Loop("asker", state=Form, ends=["done"])

@loop.phase
def ask(state, ctx):
    answers = {"name": ctx.ask("Name?", str), "age": ctx.ask("Age?", int)}
    ctx.finish("done")
    return answers
"""


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def object(self):
        (only,) = self.objects
        return only


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "counter.py").write_text(COUNTER)
    (folder / "asker.py").write_text(ASKER)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("LOOPLEDGER_DB", "COLUMNS", "FORCE_COLOR", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


def cli(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(words)
    return Said(status, out.getvalue(), err.getvalue())


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text))


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    write(name, text.replace(old, new))


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def get(run_id, db="loopledger.db"):
    with Ledger(db, readonly=True) as ledger:
        return ledger.get(run_id)


@contextmanager
def launched(*words, **options):
    """The command in a process of its own, which does not outlive the block."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with subprocess.Popen([sys.executable, "-m", "loopledger.tools.cli", *words], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    out, err = process.communicate(timeout=60)
    return Said(process.returncode, out, err)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
