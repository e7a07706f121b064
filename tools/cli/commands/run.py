"""`loopledger run`: a user's loop, or by its name one that ships."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from ....engine import BadInput
from ....loops.inputs import read_at_most
from ...wording import brief
from ..command_loader import command_in
from ..jobs import Job, RunOptions, run_jobs
from ..loop_loader import LoopLoader, is_local
from ..shipped import SHIPPED
from ..typed_values import keys_once


class _Run(TyperCommand):
    """Hands over to a shipped loop's own command, wherever among the options its name stands."""

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        for place, word in enumerate(args):
            if word in SHIPPED and _only_options(args[:place], shipped := command_in(f"shipped.{word}", word)):
                return shipped.make_context(f"{info_name} {word}", args[:place] + args[place + 1 :], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


def _only_options(words: Sequence[str], command: Any) -> bool:
    """Whether the word after these would be the command's first argument."""
    values = {
        flag: option.nargs
        for option in command.params
        if option.param_type_name == "option" and not (option.is_flag or option.count)
        for flag in option.opts
    }
    place = 0
    while place < len(words) and words[place].startswith("-"):
        place += 1 + values.get(words[place], 0)
    return place == len(words)


command_class = _Run


def _shipped(incomplete: str) -> list[str]:
    return [name for name in SHIPPED if name.startswith(incomplete)]


def command(
    options: RunOptions,
    loop: Annotated[
        str,
        typer.Argument(
            metavar="LOOP", help=f"file.py:name, module:name, or one of {', '.join(SHIPPED)}.", autocompletion=_shipped
        ),
    ],
    input: Annotated[
        str | None,
        typer.Argument(metavar="INPUT", help="A JSON file with the initial state, or a list of them. - is stdin."),
    ] = None,
) -> None:
    """Start a run, or go on with the one that has this --id.

    A ready-made loop has its own input and further options: see `loopledger run grasp --help`, and so on.
    """
    states = [None] if input is None else _initial_states(input)
    found = LoopLoader().named(loop)
    run_jobs([Job(found, state) for state in states], options, reference=None if is_local(found.source) else loop)


def _initial_states(path: str) -> list[Any]:
    name = "standard input" if path == "-" else path
    try:
        content = read_at_most(sys.stdin.buffer if path == "-" else Path(path), 16, "initial states")
        read = json.loads(content, object_pairs_hook=keys_once)
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}. INPUT is a JSON file with the initial state.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{name} is nested more than 100 levels deep.") from None
    except ValueError as error:
        advice = " Put many states in one list: [{...}, {...}]." if str(error).startswith("Extra data") else ""
        raise BadInput(f"{name} is not valid JSON: {error}.{advice}") from None
    states = cast(list[Any], read) if isinstance(read, list) else [read]
    for state in states:
        if not isinstance(state, dict):
            raise BadInput(f"{name} must hold an object of the state's fields, or a list of them, not {brief(state)}.")
    return states
