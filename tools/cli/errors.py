"""Errors as the user meets them: one message, the place in their own code, and an exit status."""

import re
import sysconfig
from pathlib import Path
from traceback import TracebackException

from ...engine import Damaged, LedgerError, StorageFailed, mask_secrets
from ...engine.records import models
from ..wording import clip
from .terminal import note

FAILED, BAD_INPUT, HALTED = 1, 2, 3

_FRAME = re.compile(r'^[ |]*File "(/.*)", line (\d+)', re.MULTILINE)
_ROOT = Path(__file__).parents[2]
_OURS = [_ROOT / folder for folder in ("events", "projections", "engine", "loops", "adapters", "tools")]


def print_error(error: LedgerError) -> int:
    """Print the error, and return its exit status."""
    note(f"Error: {mask_secrets(str(error))}")
    return FAILED if isinstance(error, Damaged | StorageFailed) else BAD_INPUT


def described(error: models.Failure | BaseException) -> str:
    """`KeyError: 'x' (polish.py, line 12)`."""
    failure = _failure(error) if isinstance(error, BaseException) else error
    what = ": ".join(filter(None, [failure.type, failure.message.strip()]))
    libraries = [*_OURS, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))]
    for file, line in reversed(_FRAME.findall(failure.traceback)):
        path, here = Path(file), Path.cwd()
        if not any(map(path.is_relative_to, libraries)) and failure.type != "SyntaxError":  # which names its place
            return f"{what} ({path.relative_to(here) if path.is_relative_to(here) else path}, line {line})"
    return what


def _failure(error: BaseException) -> models.Failure:
    trace = TracebackException.from_exception(error)
    message = clip(mask_secrets(str(trace)), 20_000)
    return models.Failure(type=type(error).__name__, message=message, traceback=mask_secrets("".join(trace.format())))
