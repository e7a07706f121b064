"""One table says what each kind of event does, so a new kind of halt needs little else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from ..test_layers import ROOT, modules

PROGRAM = """
import loopledger.events.models as models
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.calls.scope import Halt
from loopledger.tools import report
from loopledger.tools.cli import main

class Count(BaseModel):
    n: int = 0

loop = Loop("count", state=Count, stop=[stop.max_iterations(1)])

@loop.phase
def count(state, ctx):
    if ctx.deps:
        raise Halt(models.Parked(bay="north"))
    return {"n": 1}

with Ledger("runs.db") as ledger:
    assert ledger.run(loop, id="a", deps=True).status == "parked"
    assert [run.id for run in ledger.list(status="parked")] == ["a"] and not ledger.list(status="paused")
    assert "Parked in" in report(ledger, "a")
    for command in ("show a", "log a", "list --status parked --json"):
        assert main([*command.split(), "--db", "runs.db"]) == 0
    assert ledger.resume(loop, "a").status == "finished"
    assert ledger.verify("a").ok and ledger.replay(loop, "a").ok
"""


def test_a_new_kind_of_halt_needs_only_its_model_and_its_row(tmp_path):
    package = tmp_path / "loopledger"
    for folder in {name.split(".")[0] for name in modules()}:
        shutil.copytree(ROOT / folder, package / folder)
    (package / "__init__.py").touch()

    def edit(path, old, new):
        text = Path(package, path).read_text()
        Path(package, path).write_text(text.replace(old, new + old, 1))

    edit("events/models.py", "class Paused(", "class Parked(Event):\n    bay: str\n\n\n")
    edit("events/lifecycle.py", '"running", "paused"', '"parked", ')
    edit(
        "events/lifecycle.py",
        '    "paused": Kind(',
        '    "parked": Kind(models.Parked, "park", "parked", halts=True),\n',
    )
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "north" in done.stdout
    assert json.loads(done.stdout.splitlines()[-1])["status"] == "parked"
