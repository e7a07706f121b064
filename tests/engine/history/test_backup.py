import os
import subprocess
import sys

import pytest

from loopledger.engine import Ledger
from loopledger.events.errors import BadInput

RUNNER = """
import sys
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop

class Count(BaseModel):
    n: int = 0

loop = Loop("count", state=Count)

@loop.phase
def add(state, ctx):
    ctx.remember(f"saw {state.n}")
    if state.n == 1:
        print(flush=True)
    return {"n": state.n + 1}

with Ledger(sys.argv[1]) as ledger:
    ledger.run(loop, id="a")
"""


def test_backups_of_a_ledger_that_another_process_is_writing_are_whole_and_do_not_disturb_it(ledger, tmp_path):
    with subprocess.Popen([sys.executable, "-c", RUNNER, tmp_path / "runs.db"], stdout=subprocess.PIPE) as runner:
        try:
            runner.stdout.readline()
            before = []
            for number in range(3):
                with Ledger(tmp_path / "runs.db", readonly=True) as reading:
                    before.append(reading.get("a").seq)
                    reading.backup(tmp_path / f"copy-{number}.db")
            ledger.pause("a")
            assert runner.wait(30) == 0
        finally:
            runner.kill()
    assert sorted(path.name for path in tmp_path.glob("copy*")) == ["copy-0.db", "copy-1.db", "copy-2.db"]
    for number, seq in enumerate(before):
        with Ledger(tmp_path / f"copy-{number}.db") as copy:
            run = copy.get("a")
            assert (run.status, run.seq >= seq, len(copy.bank().list())) == ("interrupted", True, run.state["n"])
            assert copy.verify("a").ok
            assert ledger.verify("a", head=run.head).ok


@pytest.mark.parametrize(("name", "cause"), [("runs.db", "already exists"), ("missing/copy.db", "folder is missing")])
def test_a_backup_overwrites_nothing_and_leaves_no_part(ledger, tmp_path, name, cause):
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(BadInput, match=cause):
        ledger.backup(tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == before
