"""`loopledger run`: a user's loop, or by its name one that ships."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .declaring import command_in
from .running import RunOptions
from .shipped import SHIPPED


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


def command(options: RunOptions, loop: Annotated[str, typer.Argument(metavar="LOOP")]) -> None:
    """Start a run, or go on with the one that has this --id."""
