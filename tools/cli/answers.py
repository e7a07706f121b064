"""An answer or a message as a person types it."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from typer.core import TyperCommand

from ...engine import BadInput, Ledger, Run
from ..offers import shape
from .terminal import note

T = TypeVar("T")


class NegativeNumbers(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options = any(re.match(r"-\d", word) for word in args)  # a negative number is no option
        return super().parse_args(ctx, args)


def asked_for(what: str, schema: dict[str, Any], question: str = "") -> str:
    """A line from the keyboard, for a command that was given no value."""
    if not sys.stdin.isatty():
        raise BadInput(f"the {what} is missing. Put it at the end of the command, as {shape(schema)}.")
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # whatever was pasted along with the command
    note(*filter(None, [question]), f"Type the {what}, as {shape(schema)}.")
    print("> ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline().rstrip("\r\n")).strip():
        raise BadInput(f"no {what} was typed, so none is recorded.")
    return line


def as_typed(typed: str, give: Callable[[Any], T]) -> T:
    """Give the JSON that was typed, or the text itself where only that fits."""
    try:
        value = json.loads(typed)
    except (ValueError, RecursionError):
        value = typed
    try:
        return give(value)
    except BadInput:
        if not isinstance(value, str):
            with suppress(BadInput):
                return give(typed)
        raise


def answer_as_typed(
    ledger: Ledger, run_id: str, typed: str, question: str | None, by: str | None = None, why: str = ""
) -> Run:
    return as_typed(typed, lambda value: ledger.answer(run_id, value, question, by=by, why=why))
