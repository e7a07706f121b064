"""The audit tools. Each works from the log alone, on a read-only ledger, and while the run is going."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .audit.diagram import mermaid
    from .audit.diff import diff, diff_field
    from .audit.what_if import what_if
    from .export.iterations import export_csv
    from .export.spans import export_spans
    from .export.transfer import export_run, import_run
    from .pages.render import report

__all__ = [
    "diff",
    "diff_field",
    "export_csv",
    "export_run",
    "export_spans",
    "import_run",
    "mermaid",
    "report",
    "what_if",
]

_HOMES = {
    "diff": "audit.diff",
    "diff_field": "audit.diff",
    "export_csv": "export.iterations",
    "export_run": "export.transfer",
    "export_spans": "export.spans",
    "import_run": "export.transfer",
    "mermaid": "audit.diagram",
    "report": "pages.render",
    "what_if": "audit.what_if",
}

if not TYPE_CHECKING:  # a type checker that saw this would accept any name

    def __getattr__(name: str) -> object:
        """The command line starts by importing this package, so a tool is loaded only when it is asked for."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
