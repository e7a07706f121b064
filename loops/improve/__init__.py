"""Keep-or-revert on a git repository: change the code, measure it, and keep the change only if it is better."""

from .loop import improve_loop

__all__ = ["improve_loop"]
