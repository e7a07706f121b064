"""A record from elsewhere is someone else's text, so what it would have us run or send is shown and confirmed first."""

import sys
from collections.abc import Iterator
from typing import Any, cast

from ...engine import BadInput, Ledger, Run
from ...engine.records import Records
from ..wording import one_line
from .terminal import note


def confirm(ledger: Ledger, run: Run, *, yes: bool) -> None:
    """Before a shipped loop that was built from this run's recorded settings goes on."""
    actions = list(_actions(run.config))
    if not actions or Records(ledger).began_here(run):
        return
    note(
        f"Run {run.id!r} did not begin in this ledger. Going on with it will:",
        *(f"  {one_line(act)}" for act in actions),
    )
    if yes:
        return
    if not sys.stdin.isatty():
        raise BadInput(f"run {run.id!r} was not resumed. If you trust the above, add --yes.")
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput(f"run {run.id!r} was not resumed.")


def _actions(settings: Any) -> Iterator[str]:
    if not isinstance(settings, dict):
        return
    settings = cast(dict[str, Any], settings)
    for key, value in settings.items():
        if key == "commands" and isinstance(value, dict):
            yield from (f"run as {name}: {line}" for name, line in cast(dict[str, Any], value).items())
        elif key in ("folder", "repo") and settings.get("commands"):
            yield f"work in {value}"
        elif key == "base_url" and value:
            yield f"send its prompts to {value}"
        else:
            yield from _actions(value)
