"""The audit tools. Each works from the log alone, on a read-only ledger, and while the run is going."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .comparison import diff
    from .counterfactual import what_if
    from .diagram import mermaid
    from .iterations import export_csv
    from .pages.render import report
    from .spans import export_spans
    from .transfer import export_run, import_run

__all__ = ["diff", "export_csv", "export_run", "export_spans", "import_run", "mermaid", "report", "what_if"]

_HOMES = {
    "diff": "comparison",
    "export_csv": "iterations",
    "export_run": "transfer",
    "export_spans": "spans",
    "import_run": "transfer",
    "mermaid": "diagram",
    "report": "pages.render",
    "what_if": "counterfactual",
}

if not TYPE_CHECKING:  # a type checker that saw this would accept any name

    def __getattr__(name: str) -> object:
        """The command line starts by importing this package, so a tool is loaded only when it is asked for."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
