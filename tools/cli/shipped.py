"""The names of the loops that ship, and the hooks by which each shows its own runs."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...engine import Run

SHIPPED = ("grasp", "refine", "improve", "spearpoint")


def hook(run: Run, name: str) -> Callable[..., Any] | None:
    """A shipped loop's own way to show something. Any record can claim to be of that loop, so it may well raise."""

    def leniently(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception:
            if os.environ.get("LOOPLEDGER_DEBUG"):
                raise
            return None

    if run.source not in SHIPPED:
        return None
    found = getattr(leniently(import_module, f".commands.shipped.{run.source}", __package__), name, None)
    return found and (lambda *arguments: leniently(found, *arguments))
