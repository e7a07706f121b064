"""The command line on a PostgreSQL ledger and a Dask cluster, with real processes that are really killed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.tools.cli import main

LOOP = """
import os, time
from pydantic import BaseModel
from loopledger.engine import Loop, effect, stop

class Count(BaseModel):
    n: int = 0

def work(name):
    with open("calls", "a") as calls:
        print(name, file=calls)
    while name.endswith(" 2") and os.path.exists("stuck"):
        time.sleep(0.01)

loop = Loop("count", state=Count, stop=[stop.max_iterations(4)])

@loop.phase
def add(state, ctx):
    ctx.call(effect(work, reserve=1), f"{ctx.run_id} {state.n}")
    if ctx.run_id == "asking" and state.n == 1:
        ctx.ask("Go on?", bool)
    ctx.remember(f"counted {state.n}", kind="lesson", strategy="adding", success=True)
    ctx.observe(score=state.n)
    return {"n": state.n + 1}
"""

SYSTEM = """
read -r asked
echo "$PPID" >> attempts
made=$(wc -l < attempts)
if [ -s stuck ] && [ "$made" -ge "$(cat stuck)" ]; then
    limit=$(cat stuck); touch "waiting-$limit-$$"
    while [ "$(cat stuck)" = "$limit" ]; do sleep 0.02; done
fi
skill=$((1 + 4 * LOOPLEDGER_OPTION_A + 3 * LOOPLEDGER_OPTION_B))
luck=$(($(echo "$asked" | cksum | cut -d' ' -f1) % 8))
echo "passed=$((luck < skill))"; echo "usd=0.01"; echo "seconds=0.5"
"""

SEARCH = """
command = "exec sh system.sh"
tasks = [1, 2, 3, 4, 5, 6, 7, 8]
trials = 2
reserve_usd = 0.02
max_iterations = 3
components = {a = [0, 1], b = [0, 1]}
start = {a = 0, b = 0}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("counting.py").write_text(LOOP)


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "loopledger.tools.cli", *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def calls():
    return Path("calls").read_text().splitlines() if Path("calls").exists() else []


def test_killed_runs_are_finished_by_other_processes_after_a_server_restart(postgres_server, postgres_url):
    db, ids = ["--db", postgres_url], ["a", "b"]
    Path("stuck").touch()
    with started("run", "counting.py", "--id", "a", *db), started("run", "counting.py", "--id", "b", *db):
        until(lambda: {"a 2", "b 2"} <= set(calls()))
        assert main(["resume", "--all", *db]) == 0  # both are held, so there is nothing to take up
        assert main(["resume", "a", *db]) != 0
    postgres_server.restart()
    Path("stuck").unlink()
    with Ledger(postgres_url, readonly=True) as ledger:
        assert [ledger.get(run_id).status for run_id in ids] == ["interrupted"] * 2
        with started("resume", "--all", *db) as one, started("resume", "--all", *db) as other:
            finished = [json.loads(line)["id"] for host in (one, other) for line in host.stdout]
            assert (one.wait(), other.wait(), set(finished)) == (0, 0, set(ids))
        assert [(run.state, run.spent.usd) for run in ledger.list()] == [({"n": 4}, 5)] * 2
    assert sorted(calls()) == [f"{run_id} {n}" for run_id in ids for n in (0, 1, 2, 2, 3)]
    assert main(["verify", *db]) == main(["replay", *db]) == 0


def test_every_command_works_on_postgres_and_none_shows_the_password(postgres_server, postgres_url, capsys):
    said = []

    def loopledger(line, status=0, db=postgres_url):
        assert main([*line.split(), "--db", db]) == status, capsys.readouterr()
        said.append(capsys.readouterr())
        return said[-1].out

    def head(run_id, db):
        return json.loads(loopledger(f"show {run_id} --json", db=db))["head"]

    loopledger("run counting.py --id asking", 3)
    assert f"tests@127.0.0.1:{postgres_server.port}" in said[-1].err  # in the command that it suggests
    loopledger("answer asking true")
    loopledger("pause asking")
    loopledger("resume asking")
    loopledger("fork asking --id more --max-iterations 6")
    loopledger("resume more")
    loopledger("fork asking --id dropped")
    loopledger("cancel dropped")
    assert "counted 5" in loopledger("bank counted")
    assert len(loopledger("list --json").splitlines()) == 3
    for line in ("list", "show more --at 3", "log more --follow", "diff asking more", "verify --rebuild", "replay"):
        assert loopledger(line), line
    assert json.loads(loopledger("what-if more --max-iterations 2 --json"))["iterations"] == 2
    loopledger("show nobody", 2)
    loopledger("report more -o report.html")
    loopledger("backup copy.db")
    loopledger("verify", db="copy.db")

    loopledger("export more -o more.jsonl")
    loopledger("import more.jsonl", db="laptop.db")
    loopledger("run counting.py --id local", db="laptop.db")
    loopledger("export local -o local.jsonl", db="laptop.db")
    loopledger("import local.jsonl")
    loopledger("verify")
    for run_id in ("more", "local"):
        assert head(run_id, postgres_url) == head(run_id, "laptop.db")
    assert postgres_server.password not in str(said)
    assert not [path for path in Path().iterdir() if postgres_server.password.encode() in path.read_bytes()]


def test_spearpoint_on_dask_survives_a_killed_worker_and_a_killed_runner(tmp_path):
    distributed = pytest.importorskip("distributed")
    Path("system.sh").write_text(SYSTEM)
    Path("search.toml").write_text(SEARCH)
    search = ["run", "spearpoint", "search.toml", "--id", "s", "--seed", "7"]
    assert main([*search, "--db", "serial.db"]) == 0
    needed = len(Path("attempts").read_text().split())
    Path("attempts").unlink()

    def stuck_at(count):
        """Attempts from this one on hang, until there is another count."""
        Path("next").write_text(str(count))
        os.replace("next", "stuck")
        return lambda: len(list(Path().glob(f"waiting-{count}-*"))) == 2

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        search += ["--scheduler", cluster.scheduler_address, "--db", "cluster.db"]
        both_busy = stuck_at(10)
        with started(*search):
            until(both_busy)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            stuck_at(30)
            until(lambda: list(Path().glob("waiting-30-*")))
        stuck_at(10_000)
        assert main(search) == 0

    with Ledger("serial.db") as one, Ledger("cluster.db") as many:
        serial, spread = one.get("s"), many.get("s")
        for field in ("reason", "iterations", "state", "stall"):
            assert getattr(spread, field) == getattr(serial, field), field
        assert (spread.best.score, spread.pareto.front) == (serial.best.score, serial.pareto.front)
        assert serial.best.state["candidate"] != {"a": 0, "b": 0}
        events = list(many.events("s"))
    reserved = sum(event.kind == "call_started" for event in events)
    assert [event.outcome for event in events if event.kind == "call_finished"].count("cut") == 1
    assert needed + 2 <= len(Path("attempts").read_text().split()) <= reserved <= needed + 3
    assert spread.spent.usd == pytest.approx(serial.spent.usd + 0.02 * (reserved - needed))
    assert main(["verify", "--db", "cluster.db"]) == main(["replay", "--db", "cluster.db"]) == 0
