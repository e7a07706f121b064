import json
import os
import signal
import subprocess
import sys

import pytest

from loopledger.tools.cli import main


@pytest.fixture
def command(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPLEDGER_DB", "runs.db")
    monkeypatch.setenv("LOOPLEDGER_DEBUG", "1")

    def line(*steps, measure="cat value", folder="my project"):
        limit = ["--max-iterations", str(len(steps) + 1)]
        return [
            "run",
            "improve",
            folder,
            "--id",
            "night",
            "--propose",
            repo.proposer(*steps),
            "--measure",
            measure,
            "--edit",
            "*",
            *limit,
        ]

    return line


def test_each_iteration_is_shown_and_the_end_says_how_to_take_the_result(command, repo, capsys):
    steps = ["echo 4000 >value; printf '[bold]Less\\033[2J\\n'", "echo broken >&2; exit 1", "rm -r tests"]
    repo.commit({"value": "2500000\n"})
    measure = "echo METRIC bytes=$(cat value); echo files: $(ls | wc -l)"
    assert (
        main([*command(*steps, measure=measure), "--minimize", "--protect", "tests", "--objective", "files:min"]) == 0
    )
    out, err = capsys.readouterr()
    assert [" ".join(line.split()) for line in err.splitlines()] == [
        "1 baseline 2500000",
        "2 kept 4000 [bold]Less: better than 2500000 by 2496000",
        "3 error the proposer exited with status 1",
        "broken",
        "4 rejected it changes what is protected: tests/check.sh",
    ]
    assert "Pareto front" in out and "Kept 1 of 3 changes: bytes 2500000 to 4000." in out
    subprocess.run(out.partition("To take it: ")[2], shell=True, check=True)
    assert repo.value("main") == "4000"


def test_an_end_on_failures_says_what_the_last_one_printed(command, capsys):
    assert main([*command("echo rate limited >&2; echo spent_usd: 1; exit 1"), "--max-failures", "1"]) == 0
    out = capsys.readouterr().out
    assert "The loop ended the run in iteration 2: too many failures." in out
    assert "The last failure: the proposer exited with status 1.\n  rate limited\n" in out


def test_ctrl_c_ends_the_command_and_pauses_and_the_run_resumes_from_its_record(command, repo, tmp_path, capsys):
    os.mkfifo("alive")
    slow = 'echo 12 >value; if [ -n "$SLOW" ]; then (echo begun; sleep 600 & wait) >"$SCRATCH/alive"; fi'
    line = [sys.executable, "-m", "loopledger.tools.cli", *command(slow), "--json"]
    with (
        subprocess.Popen(line, env=os.environ | {"SLOW": "1"}, stdout=subprocess.PIPE) as runner,
        open("alive") as alive,
    ):
        assert alive.readline() == "begun\n"
        runner.send_signal(signal.SIGINT)
        assert alive.read() == ""
        paused = json.load(runner.stdout)
    assert (runner.returncode, paused["status"], len(paused["state"]["history"])) == (3, "paused", 1)
    assert (repo.value(), repo.worktrees()) == ("10", 1)
    assert main(["resume", "night", "--json"]) == 0
    assert (json.loads(capsys.readouterr().out)["best"]["score"], repo.value()) == (12, "12")


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("nowhere", [], "is not a folder"),
        (".", [], "not a git repository"),
        ("empty", [], "has no commit yet"),
        ("my project/new", [], "Nothing in"),
        ("my project", ["--objective", "size"], "NAME:min or NAME:max"),
        ("my project", [], "was not made by this run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_recorded(command, repo, new_repo, capsys, folder, flags, message):
    new_repo("empty")
    repo.write({"new/file": ""})
    repo.git("branch", "loopledger/night")
    assert main([*command(12, folder=folder), *flags]) == 2
    assert message in capsys.readouterr().err and not os.path.exists("runs.db")


def test_a_known_id_is_refused_with_another_measure_or_repository(command, new_repo, capsys):
    new_repo("other").commit({"value": "1"})
    assert main(command()) == 0
    assert (main(command(measure="echo 1")), main(command(folder="other"))) == (2, 2)
    err = capsys.readouterr().err
    assert "another measure command" in err and "lacks its commits" in err
