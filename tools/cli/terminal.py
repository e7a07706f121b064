"""Printing, as text or as JSON, so that users' text stays text.

Nothing printed here is read as rich markup, and control characters are spelt out. For style, use `rich.text.Text`.
"""

import json
import os
import re
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from ...engine.records import jsonable
from ..wording import one_line, safe

_PIPE_WIDTH = 240  # so that `grep` finds a row of a table on one line

_json_output: TextIO | None = None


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
