"""The table of commands. A command's module is imported when it is needed, so it cannot slow or break another."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

COMMANDS = {
    "run": "run",
    "resume": "resume",
    "pause": "pause",
    "cancel": "cancel",
    "answer": "answer",
    "send": "send",
    "queue": "queue",
    "worker": "worker",
    "list": "list_",
    "show": "show",
    "log": "log",
    "calls": "calls",
    "verify": "verify",
    "replay": "replay",
    "what-if": "what_if",
    "fork": "fork",
    "diff": "diff",
    "bank": "bank",
    "report": "report",
    "ui": "ui",
    "export": "export",
    "import": "import_",
    "backup": "backup",
    "seal": "seal",
    "erase": "erase",
}

_BROKEN_PIPE = 141  # as a shell reports SIGPIPE


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            from .command_loader import command_in

            return command_in(COMMANDS[cmd_name], cmd_name)
        if not ctx.resilient_parsing and (close := get_close_matches(cmd_name, COMMANDS, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise typer.Exit(_BROKEN_PIPE) from None
        except Exception as error:
            from ...engine import LedgerError
            from .errors import print_error

            if not isinstance(error, LedgerError):
                raise
            raise typer.Exit(print_error(error)) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 finished, or the check holds; 1 a run or a check failed; 2 bad input; 3 paused or waiting.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"loopledger {version('loopledger')}")
        raise typer.Exit


@app.callback()
def loopledger(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run try-measure-retry loops on an append-only log: pause, resume, replay, fork and audit them."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. `arguments` are its words, by default this process's own."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    status, broken = 0, False
    if sys.platform == "win32":
        print("Error: loopledger needs a POSIX system. On Windows, run it in WSL.", file=sys.stderr)
        return 2
    try:
        try:
            typer.main.get_command(app).main(words, "loopledger", obj=words)
        except SystemExit as leaving:
            status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        sys.stdout.flush()
    except BrokenPipeError:
        status, broken = _BROKEN_PIPE, True
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        status, broken = 1, True
        with suppress(OSError):
            print(f"Error: the output could not be written: {error.strerror}.", file=sys.stderr, flush=True)
    if arguments is None and (broken or status == _BROKEN_PIPE):  # or Python would complain when it flushes at exit
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    elif arguments is None and "--json" in words:  # a loop's threads and exit handlers may still print
        os.dup2(2, 1)
    return status
