import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopledger.loops.shell import GAP, clip, end_commands, interruptible, run_check, run_command

SECRET = "sk-" + "0123456789abcdef" * 2


class Family:
    """A command with children in and outside its process group. They all hold one pipe, whose end shows theirs."""

    def __init__(self, folder):
        os.mkfifo(folder / "alive")
        self.ready = folder / "ready"
        self.pipe = os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK)
        leaver = f'{sys.executable} -IS -c \'import os, time; os.setsid(); open("ready", "w"); time.sleep(600)\''
        self.start = f"cd {folder}; exec 3>alive; (trap '' TERM; exec env -i sleep 600) & {leaver} & "
        self.start += "until [ -e ready ]; do sleep 0.01; done; "

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while not self.ready.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def has_ended(self):
        return bool(select.select([self.pipe], [], [], 30)[0]) and os.read(self.pipe, 1) == b""


@pytest.fixture
def family(tmp_path):
    made = Family(tmp_path)
    yield made
    os.close(made.pipe)


def test_input_arrives_as_text_on_stdin_and_in_files(tmp_path):
    text = "$(touch hit) `touch hit` '\"é\r\n"
    done = run_command('cat - "$LOOPLEDGER_DRAFT"; echo oops >&2', cwd=tmp_path, stdin=text, files={"draft.md": text})
    assert (done.stdout, done.stderr, done.problem) == (text * 2, "oops\n", None)
    assert list(tmp_path.iterdir()) == []


def test_a_command_need_not_read_its_input_or_print_valid_text():
    assert run_command(r"printf 'a\377b'", stdin="x" * 1_000_000).stdout == "a\ufffdb"


@pytest.mark.parametrize(
    ("command", "problem"), [("exit 3", "exited with status 3"), ("kill -9 $$", "was killed by signal 9")]
)
def test_a_failure_is_returned_in_words(command, problem):
    assert run_command(command).problem == problem


def test_children_left_in_the_background_end_with_the_command(family):
    assert run_command(family.start + "echo done").stdout == "done\n"
    assert family.has_ended()


def test_a_timeout_ends_every_process_and_keeps_the_output(family):
    done = run_command("echo begun; " + family.start + "sleep 600", timeout=0.5)
    assert (done.problem, done.stdout) == ("timed out after 0.5 s", "begun\n")
    assert family.has_ended()


def test_end_commands_lets_a_command_clean_up_and_interrupts_its_call(family, tmp_path):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run_command, "trap 'touch tidied; exit' TERM; " + family.start + "wait")
        family.wait_until_ready()
        end_commands()
        assert isinstance(call.exception(), KeyboardInterrupt)
    assert family.has_ended() and (tmp_path / "tidied").exists()
    assert run_command("echo again").stdout == "again\n"


def test_end_commands_between_two_commands_of_a_call_stops_the_second(tmp_path):
    with interruptible(), pytest.raises(KeyboardInterrupt):
        end_commands()
        run_command("touch ran", cwd=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_runner_and_its_locks_last_as_long(family, tmp_path, signum):
    program = (
        "import fcntl, os, signal, sys; from loopledger.loops.shell import run_check, run_command\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "lock = os.open('.', os.O_RDONLY); fcntl.flock(lock, fcntl.LOCK_EX)\n"
        "run_command(sys.argv[1], files={'note': ''}, hold=[lock])"
    )
    command = family.start + 'echo "$LOOPLEDGER_NOTE" >note; mv note named; wait'
    family.ready = tmp_path / "named"
    with subprocess.Popen([sys.executable, "-c", program, command], cwd=tmp_path, stderr=subprocess.DEVNULL) as runner:
        family.wait_until_ready()
        runner.send_signal(signum)
    lock = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(lock)
    assert not os.path.exists(family.ready.read_text().strip())
    assert family.has_ended()


@pytest.mark.parametrize("size", [1_000, 5_000_000])
def test_long_output_keeps_its_start_and_its_end(size):
    done = run_command(f"printf first; head -c {size} /dev/zero | tr '\\0' .; printf last", keep=12)
    assert (done.stdout, done.cut) == (f"first.{GAP}..last", True)


def test_no_cut_leaves_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    for keep in range(2, 80, 2):
        assert "0123" not in clip(SECRET * 9, keep) and "cdef" not in clip(SECRET * 9, keep)


def test_no_part_of_a_secret_is_left_beside_output_that_was_never_held(monkeypatch):
    # A long secret shrinks so much when masked that the text beside the hole would move into what is kept.
    monkeypatch.setenv("SERVICE_API_KEY", SECRET * 300)
    done = run_command('yes "$SERVICE_API_KEY" | head -n 500')
    assert done.cut and "0123" not in done.stdout


def test_a_python_stage_that_only_met_a_closed_pipe_fails_no_check():
    assert run_check(f"{sys.executable} -c 'while True: print(1)' | grep -q 1").problem is None
    assert run_check(f"{sys.executable} -c 'print(1); 1 / 0' | grep -q 1").problem
