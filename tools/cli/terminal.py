"""What every command shares: `--db` and `--json`, opening a ledger, and printing so that users' text stays text.

    def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
        with reading(db) as ledger:
            run = ledger.get(run_id)
        emit({"id": run.id}) if as_json else say(table(["Run"], [[run.id]]))

A command raises `LedgerError` for one clear message and its exit status, or `typer.Exit(1)` for a check that failed.
Nothing printed here is read as rich markup, and control characters are spelt out. For style, use `rich.text.Text`.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Annotated, Any, TextIO

import typer
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from ...engine import Ledger, LedgerError
from ...engine.records import Records, jsonable, shown_url
from ..offers import command_line
from ..wording import one_line, safe

DEFAULT_DB = "loopledger.db"

Db = Annotated[
    str, typer.Option("--db", envvar="LOOPLEDGER_DB", metavar="FILE", help="The ledger: a file or a postgresql:// URL.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]
Output = Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="Where to write; - is standard output.")]
At = Annotated[int | None, typer.Option("--at", metavar="SEQ", help="The run as it was just after this event.")]


def known_ids(ctx: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion, which is given only ids that need no quoting."""
    with suppress(LedgerError), reading(ctx.params.get("db") or DEFAULT_DB) as ledger:
        return [each for each in Records(ledger).ids() if each.startswith(incomplete) and shlex.quote(each) == each]
    return []


RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.", autocompletion=known_ids)]
AnyRunId = Annotated[str | None, typer.Argument(metavar="ID", help="The run's id.", autocompletion=known_ids)]

_PIPE_WIDTH = 240  # so that `grep` finds a row of a table on one line

_json_output: TextIO | None = None


def reading(db: str) -> Ledger:
    """For a command that only reads. It never creates or changes a file."""
    return Ledger(expanded(db), readonly=True)


def writing(db: str, *, create: bool = False) -> Ledger:
    return Ledger(expanded(db), create=create)


def is_new(db: str) -> bool:
    """Whether opening it to write would create a file."""
    return shown_url(db) is None and not os.path.exists(expanded(db))


def expanded(db: str) -> str:
    """What `--db` stands for."""
    if not db:
        raise LedgerError("--db is empty. Give a file, such as runs.db.")
    return os.path.expanduser(db)  # a shell leaves the tilde in `--db=~/runs.db`


def shell_line(*words: str, db: str | None = None) -> str:
    """A loopledger command to paste into this shell, where a ledger that is the default need not be named."""
    return command_line(*words, db=None if db == (os.environ.get("LOOPLEDGER_DB") or DEFAULT_DB) else db)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(stream: TextIO) -> Console:
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return _Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def say(*parts: RenderableType) -> None:
    """Print to standard output, a part a line. Text is left to the terminal to wrap, so it can be copied."""
    _print(sys.stdout, parts)


def say_part(text: str) -> None:
    """A part of a line, at once."""
    encoding = sys.stdout.encoding or "utf-8"
    print(safe(text).encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def note(*parts: RenderableType) -> None:
    """`say`, to standard error: for progress, hints and errors."""
    _print(sys.stderr, parts)


def _print(stream: TextIO, parts: Iterable[RenderableType]) -> None:
    for part in parts:
        if isinstance(part, str) or (isinstance(part, Text) and not stream.isatty()):
            text = safe(part) + "\n"
        else:
            screen = console(stream)
            with screen.capture() as captured:
                screen.print(escaped(screen, part), crop=False)
            text = re.sub(r" +$", "", captured.get(), flags=re.MULTILINE)
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def escaped(screen: Console, part: RenderableType) -> Segments:
    """Whatever was put in it, by whoever, no control character comes out."""
    options = screen.options.update(no_wrap=True, overflow="ignore") if isinstance(part, str | Text) else None
    return Segments([Segment(safe(piece.text), piece.style) for piece in screen.render(part, options)])


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    """A plain table. The columns named in `right` are for figures. A cell is a `Text`, or is shown as one line."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(Text(one_line(heading)), justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row))
    return made


def emit(value: Any) -> None:
    """Print one line of JSON. Models, dataclasses, sets, infinity and the like become plain JSON."""
    print(json.dumps(jsonable(value)), file=_json_output or sys.stdout, flush=True)


@contextmanager
def json_only() -> Generator[None]:
    """Send all that is printed, by child processes too, to standard error. Only `emit` keeps standard output."""
    global _json_output
    with ExitStack() as stack:
        _json_output = sys.stdout
        if sys.stdout is sys.__stdout__:
            sys.stdout.flush()
            _json_output = stack.enter_context(open(os.dup(1), "w"))
            stack.callback(os.dup2, _json_output.fileno(), 1)
            stack.callback(sys.stdout.flush)
            os.dup2(2, 1)
        stack.enter_context(redirect_stdout(sys.stderr))
        try:
            yield
        finally:
            _json_output = None
