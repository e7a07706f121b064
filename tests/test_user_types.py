import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

PROGRAM = """
from typing import assert_type

from pydantic import BaseModel

from loopledger.engine import CallFailed, Context, Ledger, Loop, effect


class Draft(BaseModel):
    text: str = ""


class Reply(BaseModel):
    usd: float = 0


def ask(text: str) -> Reply:
    return Reply()


async def ask_soon(text: str) -> Reply:
    return Reply()


paid = effect(ask, reserve=0.02, cost=lambda reply: reply.usd)
paid_soon = effect(ask_soon, retries=1)
loop = Loop("polish", state=Draft)


@loop.phase
def write(state: Draft, ctx: Context) -> None:
    assert_type(ctx.call(ask, state.text), Reply)
    assert_type(ctx.call(paid, state.text), Reply)
    assert_type(ctx.call(paid_soon, state.text), Reply)
    assert_type(ctx.map(paid, ["a"]), list[Reply])
    assert_type(ctx.map(paid_soon, ["a"]), list[Reply])
    assert_type(ctx.map(paid, ["a"], None, True), list[Reply | CallFailed])
    assert_type(ctx.ask("Ship?", bool), bool)
    ctx.call(paid, 1)  # type: ignore


@loop.phase(next=["write"])
async def judge(state: Draft, ctx: Context[Draft]) -> None:
    assert_type(await ctx.acall(ask, state.text), Reply)
    assert_type(await ctx.acall(ask_soon, state.text), Reply)
    assert_type(await ctx.acall(paid, state.text), Reply)
    assert_type(await ctx.acall(paid_soon, state.text), Reply)
    assert ctx.best
    assert_type(ctx.best.state, Draft)


run = Ledger("runs.db").run(loop, Draft())
assert_type(run.state, Draft)
assert run.best
assert_type(run.best.state, Draft)
"""

# Each fails on an ignore that is not needed, so the wrong argument above must be seen.
CHECKERS = {
    "mypy": ["--strict", "--follow-imports=silent", "--cache-dir=/dev/null"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_users_type_checker_sees_the_types_of_states_and_results(tmp_path, checker):
    for folder in ("events", "projections", "engine"):  # laid out as the wheel is
        shutil.copytree(ROOT / folder, tmp_path / "loopledger" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "program.py").write_text("# pyright: strict, reportUnnecessaryTypeIgnoreComment=true" + PROGRAM)
    command = [sys.executable, "-m", checker, *CHECKERS[checker], "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
