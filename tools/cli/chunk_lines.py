"""Chunks in `log`: as they come, or what an attempt had emitted when it ended without a result."""

import sys

from rich.text import Text

from ...engine import Chunk
from ...engine.records import Unfinished
from ..wording import brief, one_line, safe
from .terminal import say, say_part

_INDENT = " " * 5


class ChunkLines:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._source: object = None

    def show(self, chunk: Chunk) -> None:
        """Texts of one attempt run on in one line."""
        source = chunk.run_id, chunk.call, chunk.attempt, isinstance(chunk.value, str) or object()
        if source != self._source:
            self.end()
            whose = "" if chunk.run_id == self._run_id else f" in {chunk.run_id}"
            attempt = f", attempt {chunk.attempt}" * (chunk.attempt > 1)
            say_part(f"{_INDENT}{one_line(chunk.name + whose)}{attempt} … ")
        self._source = source
        say_part(_indented(chunk.value) if isinstance(chunk.value, str) else brief(chunk.value, None))

    def end(self) -> None:
        if self._source:
            self._source = None
            print(file=sys.stdout)

    @staticmethod
    def show_unfinished(output: Unfinished) -> None:
        label = f"{_INDENT}{one_line(output.name)}, attempt {output.attempt}, got as far as: "
        say(Text.assemble((label, "dim"), _indented(output.text)))


def _indented(text: str) -> str:
    return safe(text).replace("\n", f"\n{_INDENT}  ")
