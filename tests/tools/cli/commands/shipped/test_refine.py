import json
from pathlib import Path

import pytest
from PIL import Image

from loopledger.tools.cli import main

from .....chat_server import chat_server, completion

WRITERS = ["--generate", "echo ran >> calls; cat", "--refine", "echo ran >> calls; cat; echo more"]
LENGTH = ["--validate", 'length: echo "Add a line."; awk "END { print NR / 3 }"']


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOPLEDGER_DB", raising=False)
    Path("task.txt").write_bytes("\ufeffcafé\r\n".encode())


def refine(*words):
    return main(["run", "refine", *words])


def test_commands_refine_a_draft_showing_each_iteration_and_replay_runs_none(capsys):
    assert refine("task.txt", *WRITERS, *LENGTH, "--id", "r", "--out", "best.txt") == 0
    shown = capsys.readouterr()
    assert "  2  LAYOUT  0.667  +0.333\n       Add a line.\n" in shown.err
    assert "threshold_met" in shown.out and "café\nmore\nmore" in shown.out
    assert Path("best.txt").read_bytes() == "café\nmore\nmore\n".encode()
    Path("calls").unlink()
    assert main(["replay", "r"]) == 0
    assert not Path("calls").exists()


def test_a_failed_run_resumes_from_its_record_in_another_folder(capsys, tmp_path, monkeypatch):
    assert refine("--draft", "task.txt", *LENGTH, "--refine", "cat - extra", "--id", "r") == 1
    assert "the refine command exited with status 1" in capsys.readouterr().err
    Path("extra").write_text("more\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert main(["resume", "r", "--db", str(tmp_path / "loopledger.db"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"]["state"]["draft"] == "café\nmore\nmore\n"


def test_a_failing_check_blocks_even_a_lowered_target(capsys):
    terms = ["--check", "false", "--weight", "length=9", "--target", "0.5", "--max-iterations", "3"]
    refine("task.txt", *WRITERS, *LENGTH, *terms, "--stage", "rough=0.5", "--stage", "fine=1", "--json")
    run = json.loads(capsys.readouterr().out)
    assert run["reason"] == "max_iterations"
    assert [(round(each["confidence"], 3), each["stage"]) for each in run["state"]["history"]] == [
        (0.3, "rough"),
        (0.6, "fine"),
        (0.9, "fine"),
    ]


def test_a_best_draft_that_fails_a_check_is_shown_as_blocked(capsys):
    refine("task.txt", *WRITERS, *LENGTH, "--check", "tidy: false", "--max-iterations", "3")
    assert "Best draft: confidence 0.500, but it scores below 0 for failing tidy" in capsys.readouterr().out


def test_a_chat_model_takes_the_jobs_that_have_no_command(capsys):
    with chat_server(completion("one"), completion("one\ntwo\nthree")) as server:
        refine("--task", "Count.", *LENGTH, "--model", "m", "--price", "2,10", "--base-url", server.url, "--json")
    run = json.loads(capsys.readouterr().out)
    assert (run["reason"], run["spent"]) == ("threshold_met", {"usd": 0.0008, "tokens": 240})
    assert "Add a line." in server.requests[1]["messages"][0]["content"]


def test_a_budget_that_a_command_has_no_reserve_for_is_refused_before_a_model_is_paid(capsys):
    with chat_server() as server:
        model = ["--model", "m", "--price", "2,10", "--base-url", server.url]
        assert main(["run", "refine", "--task", "Count.", *LENGTH, *model, "--budget", "1"]) == 2
    assert "needs --reserve USD" in capsys.readouterr().err and not server.requests


def test_a_screenshot_judges_the_draft_as_a_page(capsys):
    Image.new("RGB", (80, 60), "#336699").save("target.png")
    refine("task.txt", *WRITERS, "--screenshot", "target.png", "--max-iterations", "1", "--json")
    (attempt,) = json.loads(capsys.readouterr().out)["state"]["history"]
    assert list(attempt["scores"]) == ["visual", "accessibility", "performance"]
    assert "should have #336699" in attempt["text"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Write a poem", *WRITERS, *LENGTH], "use --task"),
        ([*WRITERS, *LENGTH], "needs a task"),
        (["task.txt", *WRITERS], "needs --validate"),
        (["task.txt", *LENGTH, "--generate", "cat"], "needs --refine"),
        (["task.txt", "--model", "m"], "needs --price"),
        (["task.txt", *WRITERS, *LENGTH, *LENGTH], "more than one validator is named 'length'"),
        (["task.txt", *WRITERS, "--check", ""], "empty command"),
        (["task.txt", *WRITERS, *LENGTH, "--weight", "length"], "--weight takes"),
        (["task.txt", *WRITERS, *LENGTH, "--threshold", "95"], "from 0 to 1"),
        (["task.txt", *WRITERS, *LENGTH, "--out", "no/where"], "--out must name"),
        (["task.txt", *WRITERS, "--screenshot", "task.txt"], "cannot be read as an image"),
    ],
)
def test_bad_input_is_named_before_anything_runs_or_is_written(capsys, monkeypatch, words, cause):
    with chat_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert refine(*words) == 2
    assert server.requests == []
    assert cause in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["task.txt"]
