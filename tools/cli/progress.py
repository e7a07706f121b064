"""What a run shows on standard error while it goes: a line now and then, and on a terminal a live status."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ...engine import Ledger, Run
from ...engine.records import Records, live_view_of, view_of
from ..wording import one_line
from .terminal import console, escaped, note
from .views import figures, hook

_QUIET = 1.0  # seconds between the standard lines


class Progress:
    def __init__(self, ledger: Ledger, run_id: str, label: str, *, lines: bool) -> None:
        self._ledger, self._name, self._lines = ledger, label + one_line(run_id, 40), lines
        self._began = self._last_line = time.monotonic()
        self._run: Run | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            # A phase's own prints go above the status, unless they are bound for somewhere else.
            self._live = Live(
                console=console(sys.stderr),
                get_renderable=self._status,
                transient=True,
                refresh_per_second=8,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def hide(self) -> None:
        if self._live:
            self._live.stop()

    def step(self, typed: Run) -> None:
        if self._run is None:
            self._run = Records(self._ledger).run_at(live_view_of(typed))
            self._step_line = hook(self._run, "step_line")
        if self._lines and (line := self._line(self._run)):
            with suppress(BrokenPipeError):  # nobody is watching, which is no reason to stop
                self._print(line)

    def _line(self, run: Run) -> str | Text | None:
        if self._step_line:
            return self._step_line(run, next(self._ledger.events(run.id, run.seq - 1)))
        if view_of(run).closed_at is None or time.monotonic() - self._last_line < _QUIET:
            return None
        self._last_line = time.monotonic()
        return " · ".join([f"iteration {run.iterations:,}", *figures(run)])

    def _print(self, line: str | Text) -> None:
        if self._live and self._live.is_started:
            self._live.console.print(escaped(self._live.console, line), crop=False)
        else:
            note(line)

    def _status(self) -> Spinner:
        parts = [self._name]
        if run := self._run:
            parts += [f"iteration {run.iterations + 1:,}", one_line(run.phase), *figures(run)]
        parts.append(str(timedelta(seconds=int(time.monotonic() - self._began))))
        self._spinner.text = Text(" · ".join(parts))
        return self._spinner
