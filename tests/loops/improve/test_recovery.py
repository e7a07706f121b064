import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from loopledger.engine import LedgerError, stop
from loopledger.loops.improve import improve_loop
from loopledger.loops.improve.branch import run_key
from loopledger.loops.improve.build import rebuild

RUNNER = """
import json, os, sys
from loopledger.engine import Ledger, stop
from loopledger.loops.improve.build import rebuild
os.environ["RUNNER"] = str(os.getpid())
Ledger(sys.argv[1]).run(rebuild(json.loads(sys.argv[2])), {}, id="night", stop=[stop.max_iterations(3)])
"""

# Where $KILL_AT says so, a command starts a child that spoils the score for ever, and kills the runner.
COMMAND = """
echo {name} $LOOPLEDGER_ITERATION $LOOPLEDGER_REPEAT >>"$SCRATCH/ran"
if [ "$KILL_AT" = "$(tail -n 1 "$SCRATCH/ran")" ]; then
    exec 3>"$SCRATCH/alive"; here=$PWD
    while :; do echo 999 >"$here/value"; done 2>/dev/null &
    kill -9 $RUNNER; wait
fi
{work}
"""

# The decision runs no command of the user's, so there it is git that kills the runner, as it moves the branch.
GIT = """#!/bin/sh
case "$*" in *update-ref*--stdin*) [ "$(tail -n 1 "$SCRATCH/ran")" != "measure 2 2" ] || kill -9 $RUNNER;; esac
exec {git} "$@"
"""

COMMANDS = ["gate 1", "measure 1 1", "measure 1 2", "propose 2", "gate 2", "measure 2 1", "measure 2 2"]
COMMANDS += ["propose 3", "gate 3"]


@pytest.fixture
def loop(repo):
    work = {
        "propose": repo.proposer("echo $(($(cat value) + 2)) >value", 500),
        "gate": "sh tests/check.sh",
        "measure": "cat value",
    }
    commands = {name: COMMAND.format(name=name, work=work[name]) for name in work}
    return improve_loop(repo.path, repeats=2, edit="*", **commands)


@pytest.mark.parametrize(
    ("phase", "point", "again"),
    [
        ("baseline", "measure 1 1", ["gate 1", "measure 1 1"]),
        ("propose", "propose 2", ["propose 2"]),
        ("gate", "gate 2", ["gate 2"]),
        ("measure", "measure 2 2", ["measure 2 2"]),
        ("decide", "", []),
    ],
)
def test_a_run_killed_in_any_phase_resumes_to_the_same_end(ledger, repo, loop, tmp_path, phase, point, again):
    env = os.environ | {"KILL_AT": point}
    if phase == "decide":
        (tmp_path / "git").write_text(GIT.format(git=shutil.which("git")))
        (tmp_path / "git").chmod(0o755)
        env["PATH"] = f"{tmp_path}:{env['PATH']}"
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    killed = subprocess.run([sys.executable, "-c", RUNNER, tmp_path / "runs.db", json.dumps(loop.config)], env=env)
    assert killed.returncode == -signal.SIGKILL
    assert (ledger.get("night").status, ledger.get("night").phase) == ("interrupted", phase)

    run = ledger.resume(loop, "night")
    assert [(attempt.outcome, attempt.samples) for attempt in run.state.history] == [
        ("baseline", [10, 10]),
        ("kept", [12, 12]),
        ("rejected", []),
    ]
    assert (repo.value(), repo.git("rev-parse", "loopledger/night")) == ("12", run.best.candidate)
    assert sorted((tmp_path / "ran").read_text().splitlines()) == sorted(COMMANDS + again)
    assert os.read(alive, 1) == b""  # an error, if the old child still had it open
    os.close(alive)
    assert (repo.worktrees(), list((tmp_path / "cache/loopledger").iterdir())) == (1, [])
    assert ledger.verify("night").ok and ledger.replay(loop, "night").ok


def test_a_resume_waits_for_what_still_holds_the_worktree(ledger, repo, tmp_path, monkeypatch):
    loop = repo.loop(12)
    ledger.run(loop, {}, id="night", stop=[stop.max_iterations(2)], steps=2)
    home = tmp_path / "cache/loopledger" / run_key(next(iter(ledger.events("night"))).uid)
    home.mkdir()
    lock = os.open(home, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    monkeypatch.setattr("loopledger.loops.improve.worktree._WAIT", 0.1)
    with pytest.raises(LedgerError, match="still working in"):
        ledger.resume(loop, "night")
    os.close(lock)
    assert ledger.resume(loop, "night").best.score == 12


def test_replay_runs_no_command_and_needs_neither_git_nor_the_repository(ledger, repo, loop, tmp_path, monkeypatch):
    run = ledger.run(loop, {}, id="night", stop=[stop.max_iterations(3)])
    shutil.rmtree(repo.path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delattr(subprocess, "Popen")
    report = ledger.replay(rebuild(run.config), "night")
    assert (report.ok, report.steps) == (True, 9)
    assert (tmp_path / "ran").read_text().splitlines() == COMMANDS


def test_a_proposer_that_failed_is_on_record_so_and_a_fork_runs_it_again_on_its_own_branch(ledger, repo, improve):
    steps = 'test -e "$SCRATCH/mended" && echo 15 >value', 20
    improve(*steps)
    assert [call["outcome"] for call in ledger.calls(name="propose")] == ["failed", "ok"]
    ledger.fork("night", "same", before="propose", iteration=2)
    ledger.resume(repo.loop(*steps), "same")
    assert (list(ledger.calls("same", name="propose")), repo.value("loopledger/same")) == ([], "20")
    (repo.path.parent / "mended").touch()
    ledger.fork("night", "again", redo="failed")
    ledger.resume(repo.loop(*steps), "again")
    assert [call["outcome"] for call in ledger.calls("again", name="propose")] == ["ok", "ok"]
