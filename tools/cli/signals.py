"""The first Ctrl-C or SIGTERM pauses the run at its next safe point. A second ends the process at once."""

import os
import signal
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any

from ...engine import Ledger, LedgerError
from ...engine.records import Records
from ...loops.shell import end_commands
from .progress import Progress
from .terminal import note

_ECHO = 0.05  # seconds: `timeout` and some launchers deliver one signal twice, to the process and to its group
_POLL = 0.02


class Interruption:
    def __init__(self, ledger: Ledger) -> None:
        self.signalled = False
        self._ledger = ledger
        self._first: float | None = None
        self._raising = False
        self._process = os.getpid()
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        """It may strike while the runner holds a lock, so it takes none: another thread does the work."""
        if os.getpid() != self._process:  # a phase's forked worker, which ends when its pool or its runner says so
            if number == signal.SIGTERM:
                _die(number)
        elif self._first is None:
            self._first, self.signalled = time.monotonic(), True
            if self._raising:
                raise KeyboardInterrupt
        elif time.monotonic() - self._first > _ECHO:
            _die(number)

    @contextmanager
    def at_once(self) -> Generator[None]:
        """For a wait in which nothing is running."""
        self._raising = True
        try:
            yield
        finally:
            self._raising = False

    @contextmanager
    def pausing_on_signal(self, run_id: str, resume: str, progress: Progress) -> Generator[None]:
        over = threading.Event()
        thread = threading.Thread(target=self._pause_when_signalled, args=(run_id, resume, progress, over), daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _pause_when_signalled(self, run_id: str, resume: str, progress: Progress, over: threading.Event) -> None:
        while not self.signalled:
            if over.wait(_POLL):
                return
        self._ask_to_pause(run_id)
        if over.wait(2 * _ECHO):
            return
        with suppress(OSError):  # Ctrl-C ends whatever reads a pipe, too
            progress.hide()  # now, since a second signal leaves no time to give the cursor back
            note("", "Pausing at the next safe point. Ctrl-C again stops at once.", f"Either way, to go on: {resume}")
        while not over.wait(_POLL):
            self._ask_to_pause(run_id)

    def _ask_to_pause(self, run_id: str) -> None:
        """Asked again and again, since the run or a command may have been only about to start."""
        records = Records(self._ledger)
        with suppress(LedgerError):
            if records.held(run_id) and not records.asked_to_stop(run_id):
                self._ledger.pause(run_id)
        end_commands()


def _die(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
