"""Writes the reference of the command line from the commands' own `--help`."""

from typing import Any

import typer

from loopledger.tools.cli.app import COMMANDS
from loopledger.tools.cli.command_loader import command_in
from loopledger.tools.cli.shipped import SHIPPED

PLACE = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if PLACE not in markdown:
        return markdown
    modules = COMMANDS | {f"run {name}": f"shipped.{name}" for name in SHIPPED}
    return markdown.replace(PLACE, "\n".join(_section(name, module) for name, module in modules.items()))


def _section(name: str, module: str) -> str:
    command = command_in(module, name)
    context = typer.Context(command, info_name=f"loopledger {name}", terminal_width=88)
    return f"## `{name}`\n\n```text\n{command.get_help(context)}\n```\n"
