"""What only a real process shows: signals, a kill, pipes, file descriptors and a terminal."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from loopledger.engine import Ledger
from loopledger.engine.ledger import reader_of

from .cli_harness import COUNTER, calls, cli, edit, ended, get, launched, project, until, write  # noqa: F401


def line_with(part, stream):
    return next(line for line in stream if part in line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_call_finish_and_pauses(number):
    write("block-1")
    with launched("run", "counter.py", "--id", "my run", "--db", "a b.db", "--json") as process:
        until(lambda: len(calls()) == 2)
        process.send_signal(number)
        line_with("to go on", process.stderr)
        os.remove("block-1")
        paused = ended(process)
    assert (paused.status, paused.object["status"], paused.object["state"]["n"]) == (3, "paused", 2)
    assert paused.err.endswith("To resume: loopledger resume 'my run' --db 'a b.db'\n")
    assert cli("resume", "my run", "--db", "a b.db").status == 0
    assert calls() == ["0", "1", "2"]


def test_a_second_signal_stops_at_once_and_loses_nothing_committed():
    write("block-1")
    with launched("run", "counter.py", "--id", "a") as process:
        until(lambda: len(calls()) == 2)
        process.send_signal(signal.SIGINT)
        assert line_with("to go on", process.stderr).endswith("loopledger resume a\n")
        process.send_signal(signal.SIGINT)
        stopped = ended(process)
    assert (stopped.status, stopped.err, get("a").status, get("a").iterations) == (-2, "", "interrupted", 1)
    os.remove("block-1")
    assert cli("resume", "a", "--json").object["state"]["n"] == 3
    assert calls() == ["0", "1", "1", "2"]


def test_a_signal_ends_a_shell_command_and_starts_no_further_job():
    write("jobs.json", [{"n": 10}, {"n": 20}, {"n": 30}])
    edit("counter.py", "    return n + step", "    run_command(f'[ {n} != 21 ] || sleep 600')\n    return n + step")
    edit("counter.py", "import os,", "from loopledger.loops.shell import run_command\nimport os,")
    with launched("run", "counter.py", "jobs.json", "--id", "job", "--json") as process:
        until(lambda: "21" in calls())
        process.terminate()
        paused = ended(process)
    assert (paused.status, [run["status"] for run in paused.objects]) == (3, ["finished", "paused"])
    assert paused.err.endswith("To go on: loopledger run counter.py jobs.json --id job --json\n")


def test_resume_all_takes_up_the_killed_runs_that_nobody_holds():
    write("block-1")
    with launched("run", "counter.py", "--id", "killed") as process:
        until(lambda: len(calls()) == 2)
        assert (cli("resume", "--all").err, cli("resume", "killed").status) == ("No run is interrupted.\n", 2)
        process.kill()
    os.remove("block-1")
    write("quits.py", COUNTER.replace("    ctx.observe(", "    raise SystemExit\n    ctx.observe("))
    for name in ("lost", "held"):
        cli("run", "quits.py", "--id", name)
    os.remove("quits.py")
    cli("run", "asker.py", "--id", "waiting")
    with Ledger("loopledger.db") as ledger:
        assert reader_of(ledger).log.holds.take("held")
        said = cli("resume", "--all", "--json")
    assert (said.object["id"], said.object["state"]["n"]) == ("killed", 3)
    assert (said.status, "'lost'" in said.err, "'held'" in said.err) == (2, True, False)
    chosen = cli("resume", "--all", "--loop", "counter.py", "--json")
    assert (chosen.status, [run["id"] for run in chosen.objects]) == (0, ["lost", "held"])
    assert cli("verify").status == 0


def test_a_password_in_the_url_is_in_no_message(postgres_url, postgres_server):
    write("boom")
    failed = cli("run", "counter.py", "--id", "a", "--db", postgres_url)
    os.remove("boom")
    commands = ["list", "show a", "log a", "resume a", "verify --rebuild", "replay", "fork a --id b", "backup copy.db"]
    others = [cli(*words.split(), "--db", postgres_url) for words in [*commands, "cancel b", "show c"]]
    assert [said.status for said in (failed, *others)] == [1, *[0] * 9, 2]
    assert "loopledger resume a --db postgresql://tests@127.0.0.1" in failed.err
    assert not any(postgres_server.password in said.out + said.err for said in (failed, *others))


def test_another_process_pauses_follows_and_cancels():
    write("block-1")
    with launched("run", "counter.py", "--id", "a") as runner:
        until(lambda: len(calls()) == 2)
        with launched("log", "a", "--follow") as follower:
            line_with('call_started   add {"args": [1, 1]}', follower.stdout)
            assert "will pause" in cli("pause", "a").out
            os.remove("block-1")
            assert ended(runner).status == 3
            line_with("paused", follower.stdout)
            cli("cancel", "a")
            line_with("cancelled", follower.stdout)
            assert ended(follower).status == 0


def test_with_json_nothing_else_reaches_standard_output():
    noise = "print('a'); os.system('echo b'); os.write(1, b'c\\n'); print('d', file=sys.__stdout__)"
    edit("counter.py", "paid = ", f"import atexit, sys\natexit.register(print, 'e')\n{noise}\npaid = ")
    edit("counter.py", "    ctx.observe(", f"    {noise}\n    ctx.observe(")
    with launched("run", "counter.py", "--json", "--max-iterations", "1") as process:
        said = ended(process)
    assert (said.status, said.object["iterations"]) == (0, 1)
    assert sorted(word for word in said.err.splitlines() if len(word) == 1) == list("aabbccdde")


def test_a_phase_can_still_end_its_own_forked_worker():
    worker = (
        "    worker = multiprocessing.get_context('fork').Process(target=time.sleep, args=[600])\n"
        "    worker.start(); time.sleep(0.1); worker.terminate(); worker.join()\n"
    )
    edit("counter.py", "    return n + step", f"    import multiprocessing\n{worker}    return worker.exitcode")
    with launched("run", "counter.py", "--json", "--max-iterations", "1") as process:
        assert ended(process).object["state"]["n"] == -signal.SIGTERM


@pytest.mark.parametrize("words", [["list"], ["log", "a", "--json"]])
def test_a_broken_pipe_is_quiet(words):
    cli("run", "counter.py", "--id", "a")
    reader, writer = os.pipe()
    os.close(reader)
    with launched(*words, stdout=writer) as process:
        os.close(writer)
        said = ended(process)
    assert (said.status, said.err) == (141, "")


def test_a_terminal_gets_live_progress_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    write("block-2")
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, launched("run", "counter.py", "--json", stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        while "iteration 3 · count · best 2 · $0.30".encode() not in screen:
            screen += terminal.read(4096)
        os.remove("block-2")
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := terminal.read(4096):
                screen += more
        assert ended(process).object["iterations"] == 3
    assert screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l")


def test_start_up_imports_no_command():
    script = "import sys; from loopledger.tools.cli import main; main(['--version']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"loopledger.engine", "pydantic", "numpy", "rich"} & set(loaded)
