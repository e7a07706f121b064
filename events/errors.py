"""The errors that loopledger raises. Each says what happened, where, and what to do next."""

from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class LedgerError(Exception):
    """The base of every error that loopledger raises."""


class BadInput(LedgerError):
    """Something that the caller gave cannot be used. Nothing was lost."""


class ValueRefused(BadInput):
    """A value would not come back from the log equal and of its declared type."""

    def __init__(self, why: str, path: str = "") -> None:
        super().__init__(why, path)
        self.why = why
        self.path = path

    def under(self, parent: str) -> "ValueRefused":
        """The same refusal, seen from one level further out."""
        return ValueRefused(self.why, parent + self.path)

    def __str__(self) -> str:
        path = self.path.lstrip(".")
        if len(path) > 200:
            path = f"{path[:150]}…{path[-40:]}"
        return f"{path or 'the value'} cannot be stored: {self.why}"


class RunErased(BadInput):
    """Only the run's tombstone is left."""


class RunHeld(LedgerError):
    """Another runner has the run."""


class StorageFailed(LedgerError):
    """The database could not be read or written. All that was committed before is still there."""


class Damaged(LedgerError):
    """A run's record is not what was written.

    Attributes:
        run_id: The run.
        seq: The first event that is wrong.
        why: What is wrong with it.
    """

    def __init__(self, run_id: str, seq: int, why: str) -> None:
        super().__init__(run_id, seq, why)
        self.run_id = run_id
        self.seq = seq
        self.why = why

    def seen_from(self, run_id: str) -> "Damaged":
        """The same damage, as that of a run which may have inherited the event."""
        inherited = f" (in its ancestor {self.run_id!r})" if self.run_id != run_id else ""
        return Damaged(run_id, self.seq, self.why + inherited)

    def __str__(self) -> str:
        return f"run {self.run_id!r} is damaged at event {self.seq}: {self.why}. Restore it from a backup or an export."


def require(module: str, *, extra: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BadInput(
            f'this needs the {extra!r} extra ({error}). In your clone of loopledger, run: pip install ".[{extra}]"'
        ) from None


def near(name: object, known: Sequence[str]) -> str:
    """A hint that names the known names most like a wrong one."""
    close = get_close_matches(str(name), known, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
