"""Run a user's shell command so that nothing it starts outlives it.

A command gets a session of its own, and a guard: a small shell that waits on a pipe from the runner. When the command
is over, or the pipe closes because the runner was killed, the guard kills the command's process group. Programs such as
`timeout` and `setsid` leave that group, so where there is a /proc the guard also kills whatever carries the command's
mark in its environment.
"""

import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..engine import LedgerError, mask_secrets

KEEP = 16_384
"""How much of each output stream is kept unless the caller says otherwise: half from its start, half from its end."""

GAP = "\n[... output left out ...]\n"

_LONGEST_SECRET = 131_072  # Linux allows no longer environment variable
_GRACE = 2.0  # seconds from SIGTERM to SIGKILL
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\ufeff")

# The command writes its own id to the guard's pipe, so there is no moment at which it runs unguarded.
_START = 'echo $$ >&0; exec /bin/sh -c "$1" <"$2"'
_GUARD = """
trap '' HUP INT TERM
read group && read over
[ -z "$group" ] || kill -s KILL -- "-$group"
for round in 1 2 3 4 5 6 7 8 9; do
    marked=$(printf '%s\\n' /proc/[0-9]*/environ | xargs grep -lsF "$1" | cut -d/ -f3)
    [ -n "$marked" ] || break
    kill -s KILL $marked
done
rm -rf "$2"
"""
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_PYTHONS_SIGPIPE = "BrokenPipeError: [Errno 32] Broken pipe"
# Notes the failed stages after each pipeline, in subshells too. `pipefail` would change what `!`, `&&` and `||` do.
_STAGES = """
_failures=$2 _command=$1; set --; set -T
_note() {
    while [ $# -gt 1 ]; do [ "$1" = 0 ] || [ "$1" = 141 ] || echo "$1" >>"$_failures"; shift; done
    [ "$_level" = "$BASH_SUBSHELL" ] || { _level=$BASH_SUBSHELL; trap '_note "${PIPESTATUS[@]}"' EXIT; }
}
trap '_note "${PIPESTATUS[@]}"' DEBUG
eval "$_command
_status=\\$?"
exit $_status
"""


@dataclass(frozen=True)
class Finished:
    """How a command ended. `cut` says that the middle of its standard output was left out."""

    status: int
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False
    cut: bool = False

    @property
    def problem(self) -> str | None:
        """What went wrong, worded to follow "the command", or None if it succeeded."""
        if self.timed_out:
            return f"timed out after {self.seconds:g} s"
        if self.status < 0:
            return f"was killed by signal {-self.status}"
        return f"exited with status {self.status}" if self.status else None


@dataclass(eq=False)
class _Work:
    ended: bool = False


_running: set[_Work] = set()
_current: ContextVar[_Work | None] = ContextVar("work", default=None)


def end_commands() -> None:
    """End the running commands, whose calls then raise KeyboardInterrupt. Safe in a signal handler."""
    for work in _running.copy():
        work.ended = True


@contextmanager
def interruptible() -> Generator[_Work]:
    """Make `end_commands` also stop the commands that this block has yet to start."""
    if outer := _current.get():
        yield outer
        return
    work = _Work()
    token = _current.set(work)
    _running.add(work)
    try:
        yield work
    finally:
        _running.discard(work)
        _current.reset(token)


def run_command(
    command: str,
    *,
    cwd: Path | str | None = None,
    stdin: str = "",
    files: Mapping[str, str] | None = None,
    env: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
    keep: int = KEEP,
    hold: Sequence[int] = (),
) -> Finished:
    """Run `command` with /bin/sh. A failure or a timeout is returned, not raised.

    Each of `files` is written to a temporary folder and named by a variable: "draft.html" is `$LOOPLEDGER_DRAFT`.
    `env` adds variables, or with None removes them. The descriptors in `hold` (locks) stay open until the last of the
    command's processes has been killed, even if the runner dies first.
    """
    mark = f"LOOPLEDGER_COMMAND_{uuid.uuid4().hex}"
    with interruptible() as work, tempfile.TemporaryDirectory(prefix="loopledger-") as folder:
        if work.ended:
            raise KeyboardInterrupt
        variables = {**os.environ, **(env or {}), mark: "1"}
        for name, text in (files or {}).items():
            Path(folder, name).write_bytes(text.encode())
            variables[f"LOOPLEDGER_{Path(name).stem.upper()}"] = str(Path(folder, name))
        Path(folder, ".stdin").write_bytes(stdin.encode())
        out, err = _Stream(keep), _Stream(keep)
        began = time.monotonic()
        with subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "loopledger-guard", mark, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=hold,
            start_new_session=True,
        ) as guard:
            process = subprocess.Popen(
                ["/bin/sh", "-c", _START, "sh", command, Path(folder, ".stdin")],
                stdin=guard.stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env={name: value for name, value in variables.items() if value is not None},
                start_new_session=True,
            )
            timed_out = _attend(process, guard, out, err, work, timeout)
        if work.ended:
            raise KeyboardInterrupt
    seconds = timeout if timed_out and timeout else round(time.monotonic() - began, 3)
    (stdout, cut), (stderr, _) = out.text(), err.text()
    return Finished(process.returncode, stdout, stderr, seconds, timed_out, cut)


def run_check(command: str, **options: Any) -> Finished:
    """`run_command` for a command whose status is a verdict. Any stage of a pipeline fails it, but for a SIGPIPE."""
    if not _PIPE.search(command):
        return run_command(command, **options)
    if not (bash := shutil.which("bash")):
        raise LedgerError("a check that has a pipeline needs bash, to see each stage's status. Install it.")
    with tempfile.NamedTemporaryFile() as failures:
        done = run_command(shlex.join(["exec", bash, "-c", _STAGES, "sh", command, failures.name]), **options)
        if len(_PIPE.findall(command)) == 1 and done.stderr.rstrip().endswith(_PYTHONS_SIGPIPE):
            return done
        return replace(done, status=done.status or int(failures.readline() or 0))


def clip(text: str, keep: int = KEEP) -> str:
    """At most `keep` characters from the start and end of `text`. Secrets are masked first: half of one cannot be."""
    text = mask_secrets(text)
    return text if len(text) <= keep else _joined(text, text, keep)


def uncoloured(output: str) -> str:
    """Without a terminal's escape sequences, or a byte order mark."""
    return _ESCAPES.sub("", output)


def _joined(start: str, end: str, keep: int) -> str:
    return start[: keep // 2] + GAP + end[max(0, len(end) - keep // 2) :]


class _Stream:
    """The start and the end of an output, in bounded memory."""

    def __init__(self, keep: int) -> None:
        self.keep = keep
        self.room = 4 * (keep // 2 + _LONGEST_SECRET)  # a character is up to four bytes
        self.data = bytearray()
        self.holed = False

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        if len(self.data) > 3 * self.room:
            del self.data[self.room : -self.room]
            self.holed = True

    def text(self) -> tuple[str, bool]:
        if not self.holed:
            whole = mask_secrets(self.data.decode(errors="replace"))
            return (whole, False) if len(whole) <= self.keep else (_joined(whole, whole, self.keep), True)
        start, end = (
            mask_secrets(part.decode(errors="replace")) for part in (self.data[: self.room], self.data[-self.room :])
        )
        # The hole may have split a secret, so the text next to it goes too.
        return _joined(start[:-_LONGEST_SECRET], end[_LONGEST_SECRET:], self.keep), True


def _attend(
    process: subprocess.Popen[bytes],
    guard: subprocess.Popen[bytes],
    out: _Stream,
    err: _Stream,
    work: _Work,
    timeout: float | None,
) -> bool:
    """Collect the output until the command ends or has to, leave none of its processes, and say if it timed out."""
    assert process.stdout and process.stderr
    with process, selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, out)
        pipes.register(process.stderr, selectors.EVENT_READ, err)

        def read(wait: float) -> bool:
            ready = pipes.select(wait)
            for key, _ in ready:
                if chunk := os.read(key.fd, 65_536):
                    key.data.add(chunk)
                else:
                    pipes.unregister(key.fileobj)
            return bool(ready)

        def follow(seconds: float | None, work: _Work) -> None:
            # The command's exit ends the wait, not its pipes: a child in the background may keep them open.
            began = time.monotonic()
            while process.poll() is None and not work.ended and (seconds is None or time.monotonic() - began < seconds):
                if pipes.get_map():
                    read(0.05)
                else:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)

        try:
            follow(timeout, work)
            timed_out = process.poll() is None
        finally:
            try:
                if process.poll() is None:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGTERM)
                    follow(_GRACE, _Work())
            finally:
                guard.communicate(b"\n")
                process.kill()
        began = time.monotonic()
        while read(0) and time.monotonic() - began < _GRACE:
            pass
    return timed_out
