"""What a failed call raises, and how an error is recorded."""

import os
import traceback
from itertools import dropwhile

from ...events.errors import LedgerError
from ...events.models import Failure
from ...events.values.masking import Secrets

_ENGINE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_LONGEST_TEXT = 20_000  # characters of an error's message or traceback


class CallFailed(LedgerError):
    """What a failed call raises in its phase. It is the same live, on a resume and in a replay.

    Args:
        name: The call's name.
        type: The name of the original exception's class.
        message: That exception's message.
    """

    def __init__(self, name: str, type: str, message: str) -> None:
        super().__init__(name, type, message)
        self.name, self.type, self.message = name, type, message

    def __str__(self) -> str:
        return f"the call to {self.name} failed with {self.type}" + (f": {self.message}" if self.message else "")


class TimedOut(TimeoutError):
    """The effect's own timeout passed. Unlike after any other error, the work may still be going on."""


TimedOut.__name__ = "TimeoutError"


class ExecutorFault(Exception):
    """The fault is the executor's and not the call's, so no phase may take it for the call's failure."""

    def __init__(self, error: LedgerError, began: bool) -> None:
        super().__init__(error, began)
        self.error, self.began = error, began


def failure_of(error: BaseException, secrets: Secrets) -> Failure:
    """An error as it is recorded. Secrets are masked before the text is cut, so that no part of one is left."""

    def clean(text: str) -> str:
        text = secrets.mask_error(text).encode(errors="backslashreplace").decode()
        half = _LONGEST_TEXT // 2
        return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}"

    secrets.scan()
    trace = traceback.TracebackException.from_exception(error)
    if theirs := list(dropwhile(lambda frame: frame.filename.startswith(_ENGINE), trace.stack)):
        trace.stack[:] = theirs  # how the engine got to the user's code tells them nothing
    return Failure(type=type(error).__name__, message=clean(str(trace)), traceback=clean("".join(trace.format())))
