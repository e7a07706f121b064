"""`format-1.db` was written by the first release, and is never made again."""

import hashlib
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from loopledger.engine import Ledger

HERE = Path(__file__).parent
DIGEST = "2ed14a389260521b8b45a3a027e9c8aab223b9262a0358bf453e9dfdd917ea8e"
HEADS = {
    "finished": "54d75c1fab9d52452c3517dafec10babaf1d2f44be7bb543818aa9d6260c7321",
    "forked": "dfdeae70801ba702c3fce8b64b941e922c4be378c06f2d84a5aeabaf0cfd2a80",
    "paused": "0cbcc1f5bc03d54c36d7bb16aa717838a3ea39537205fd11d8f919bfd680952f",
    "waiting": "57e94bae2f658011eaeeae8bf521f22b4b327eb17424961224509f3f1d15b6ab",
}
KINDS = "started forked revised step call_started call_finished asked answered paused resumed failed finished"

loop = runpy.run_path(str(HERE / "recorded_loop.py"))["loop"]


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(HERE / "format-1.db", tmp_path))


@pytest.fixture(params=["with its caches", "from its events alone"])
def old(request, path):
    with Ledger(path) as ledger:
        if "alone" in request.param:
            ledger.rebuild()
        yield ledger


def test_the_file_is_the_one_that_was_released(path):
    assert hashlib.sha256(path.read_bytes()).hexdigest() == DIGEST


def test_it_opens_whole(old):
    runs = {run.id: run for run in old.list()}
    assert {run.id: run.head for run in runs.values()} == HEADS
    assert [runs[name].status for name in HEADS] == ["finished", "paused", "paused", "waiting"]
    assert {event.kind for name in runs for event in old.events(name)} == set(KINDS.split())
    run = runs["finished"]
    assert (run.reason, run.iterations, run.spent.usd, run.spent.tokens) == ("max_iterations", 4, 0.04, 28)
    assert (run.best.iteration, len(run.pareto.front), run.stall, run.tags) == (2, 4, 2, {"kind": "sample"})
    assert run.state["bids"][0] == {"round": 1, "price": Decimal("0.25"), "pair": (6, b"\xff")}
    assert (run.state["seen"], run.state["loose"]) == ({1, 2, 3, 4}, {"$tuple": "not a tag", "huge": 10**30})
    assert old.bank().success_rates() == {"quote": (6, 6)}


@pytest.mark.parametrize("name", HEADS)
def test_each_run_verifies_and_replays(old, name):
    assert old.verify(name, head=HEADS[name]).ok
    assert old.replay(loop, name).ok


def test_each_unfinished_run_resumes(old):
    old.answer("waiting", True)
    for name, iterations in {"paused": 3, "waiting": 3, "forked": 5}.items():
        run = old.resume(loop, name)
        assert (run.reason, len(run.state.bids), run.spent.tokens) == ("max_iterations", iterations, 7 * iterations)
        assert old.verify(name).ok and old.replay(loop, name).ok


def test_the_manuals_script_checks_the_chain_with_the_standard_library_alone(path):
    script = re.search(r"(?s)```python\n(# check_chain\.py.*?)```", (HERE.parents[1] / "docs/format.md").read_text())[1]
    assert len(script.splitlines()) <= 30

    def check():
        return subprocess.run([sys.executable, "-ISc", script, path], capture_output=True, text=True)

    assert {line.split()[0]: line.split()[2] for line in check().stdout.splitlines()} == HEADS
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DROP TRIGGER events_no_update")
        db.execute("UPDATE events SET at = 0 WHERE run_id = 'paused' AND seq = 3")
    assert check().stderr == "paused: broken at event 3\n"
