"""A ledger may come from someone else: what it records is shown as text, and is never run unasked."""

import io
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.loops.refine.build import rebuild
from loopledger.tools.cli.hints import shell_line
from loopledger.tools.cli.terminal import say, table

from ...chat_server import chat_server
from .cli_harness import COUNTER, cli, edit, get, project, write  # noqa: F401

NASTY = "[red]x[/blue]:smile:\x1b]0;title\x07\x1b[2J\x9b\r\u202e"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def failed_run_recorded_as(source):
    write("boom")
    edit("counter.py", "state=Count,", f"state=Count, source={source!r},")
    assert cli("run", "counter.py", "--id", "a").status == 1
    os.remove("boom")


@pytest.mark.parametrize(
    "source", ["../outside.py:loop", "sub/../../outside.py:loop", "link.py:loop", "{}/outside.py:loop", "outside:loop"]
)
def test_a_recorded_loop_outside_the_current_directory_needs_naming(source, tmp_path, monkeypatch):
    write("../outside.py", "open('imported', 'w').close()\n" + COUNTER)
    os.mkdir("sub")
    os.symlink("../outside.py", "link.py")
    monkeypatch.syspath_prepend(tmp_path)
    failed_run_recorded_as(source := source.format(tmp_path))
    for command in ("resume", "replay"):
        assert (said := cli(command, "a")).status == 2
        assert "--loop" in said.err
    assert not Path("imported").exists()
    assert cli("resume", "a", "--loop", source).status == 0


def test_the_resume_command_names_a_loop_that_would_not_load_by_itself():
    write("../outside.py", COUNTER)
    write("boom")
    assert cli("run", "../outside.py", "--id", "a").err.endswith("loopledger resume a --loop ../outside.py\n")


def test_reading_a_run_imports_none_of_its_code():
    cli("run", "counter.py", "--id", "a")
    write("counter.py", "raise SystemExit(9)")
    assert [cli(command, "a").status for command in ("show", "log", "verify", "resume")] == [0] * 4


def test_a_record_that_only_claims_a_shipped_loop_is_still_shown():
    failed_run_recorded_as("grasp")
    assert (said := cli("show", "a")).status == 0
    assert "seen" in said.out
    assert "grasp cannot be built from the settings" in cli("resume", "a").err


def start_refining(**settings):
    """Begin a run in `theirs.db`, and copy that file as if it had been sent."""
    commands = {"generate": "touch ran; echo draft", "refine": "cat", "validate all": "echo 1"}
    config = {"task": "t", "folder": os.getcwd(), "commands": commands, "command_timeout": 60}
    with Ledger("theirs.db") as ledger:
        loop = rebuild(config | {"threshold": 0.9, "epsilon": 0, "stall_after": 1} | settings)
        ledger.start(loop, {"task": "t"}, id="a")
    shutil.copy("theirs.db", "loopledger.db")


def test_commands_from_another_ledger_are_shown_and_need_yes():
    start_refining()
    cli("fork", "a", "--id", "b")
    for name in "ab":
        assert (said := cli("resume", name)).status == 2
        assert all(part in said.err for part in ("touch ran; echo draft", os.getcwd(), "--yes"))
    assert (cli("replay", "a").status, Path("ran").exists(), get("a").status) == (0, False, "ready")
    assert (cli("resume", "a", "--yes").status, Path("ran").exists()) == (0, True)
    assert cli("resume", "a", "--db", "theirs.db").status == 0


@pytest.mark.parametrize(("typed", "status"), [("y\n", 0), ("\n", 2), ("", 2)])
def test_a_terminal_is_asked(monkeypatch, typed, status):
    start_refining()
    monkeypatch.setattr("sys.stdin", Terminal(typed))
    assert (cli("resume", "a").status, Path("ran").exists()) == (status, status == 0)


def test_an_endpoint_from_another_ledger_is_not_sent_a_key_unasked(monkeypatch):
    with chat_server() as server:
        chat = {"model": "m", "price": [1, 1], "base_url": server.url, "max_tokens": 9, "judge": True}
        start_refining(commands={}, chat=chat)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key-at-all")
        assert (said := cli("resume", "a")).status == 2
    assert (f"send its prompts to {server.url}" in said.err, server.requests) == (True, [])


@pytest.mark.parametrize("coloured", [False, True])
def test_markup_and_escapes_stay_text_in_every_command(monkeypatch, coloured):
    if coloured:
        monkeypatch.setenv("FORCE_COLOR", "1")
    write("in.json", {"note": NASTY})
    write("boom")
    edit("counter.py", 'Loop("counter"', f"Loop({NASTY!r}")
    edit("asker.py", '"Name?"', repr(NASTY))
    every = [
        cli("run", "counter.py", "in.json", "--id", NASTY, "--tag", f"k={NASTY}"),
        cli("run", "asker.py", "--id", "q"),
        cli("answer", "q", NASTY, "--by", NASTY, "--why", NASTY),
        *(cli(command, NASTY) for command in ("show", "log", "verify", "replay", "pause", "cancel")),
        *(cli("log", "q"), cli("log", NASTY, "--field", "note"), cli("list"), cli("list", "--json")),
        *(cli("fork", NASTY, "--id", f"{NASTY}2"), cli("show", f"{NASTY}2"), cli("show", f"{NASTY}3")),
    ]
    for said in every:
        printed = re.sub(r"\x1b\[[\d;]*m", "", said.out + said.err)
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", printed)
        assert "[red]x[/blue]:smile:" in printed or said is every[2]
    assert cli("show", NASTY, "--json").object["state"]["note"] == NASTY


def test_a_renderable_from_a_hook_cannot_carry_an_escape(capsys):
    made = table(["a"], [])
    made.add_row("[bold]\x1b[2J")
    say(made)
    assert capsys.readouterr().out == "a\n[bold]\\x1b[2J\n"


def test_a_printed_command_gives_a_shell_the_same_words():
    words = ["show", "it's $(a) `b` \\ é", NASTY + "'\\\n"]
    script = "loopledger() { printf '%s\\0' \"$@\"; }; " + shell_line(*words)
    assert subprocess.run(["bash", "-c", script], capture_output=True).stdout.decode().split("\0")[:-1] == words


def test_a_printed_command_holds_no_password():
    url = "postgresql://ann:hunter2@localhost/runs"
    for line in (shell_line("resume", "a", db=url), shell_line("run", f"--db={url}")):
        assert ("hunter2" in line, "postgresql://ann@localhost/runs" in line) == (False, True)
    assert shell_line("run", "--base-url", "http://localhost/v1").endswith(" http://localhost/v1")


def test_the_code_that_an_imported_run_names_is_not_run_until_the_user_names_it():
    cli("run", "counter.py", "--id", "a")
    cli("fork", "a", "--id", "b", "--at", "1")
    cli("export", "b", "-o", "b.jsonl")
    cli("import", "b.jsonl", "--db", "other.db")
    cli("fork", "b", "--id", "c", "--db", "other.db")
    for words in (["replay", "b"], ["resume", "b"], ["resume", "c"]):
        said = cli(*words, "--db", "other.db")
        assert said.status == 2 and "Name the code that you trust with --loop" in said.err
        assert cli(*words, "--db", "other.db", "--loop", "counter.py").status == 0


def test_a_batch_names_the_runs_that_finished_under_other_limits_and_goes_on():
    Path("one.json").write_text("[{}, {}]")
    Path("three.json").write_text("[{}, {}, {}]")
    cli("run", "counter.py", "one.json", "--id", "a")
    said = cli("run", "counter.py", "three.json", "--id", "a", "--max-iterations", "1", "--json")
    assert (said.status, said.object["id"], said.err.count("it had max iterations 3, not")) == (2, "a-3", 2)
