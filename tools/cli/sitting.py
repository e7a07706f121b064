"""Takes runs in turn to their ends, for `run` and `resume`, and tells the user how each went and how to go on."""

import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...engine import Ledger, Loop, Run
from ...engine.ledger import reader_of
from ...engine.opening import Start, new_overrides
from ...engine.run import view_of
from ...events import BadInput, Damaged, LedgerError, RunHeld, StorageFailed
from ...projections.limits import in_force
from .answer import give
from .failures import BAD_INPUT, FAILED, HALTED, complain, described
from .limits import Limits
from .progress import Progress
from .signals import Interruption
from .terminal import emit, note, say
from .views import about, next_step, run_line, run_object, run_view, tally

_GRAVITY = [0, HALTED, FAILED, BAD_INPUT]


@dataclass(frozen=True)
class Turn:
    id: str
    loop: Loop[Any]
    start: Start
    deps: Any = None
    reference: str | None = None  # the `--loop` that a resume needs


class Sitting:
    """`again` is the command that goes on with all the runs, and None for a lone one."""

    def __init__(self, ledger: Ledger, db: str, as_json: bool, limits: Limits, again: str | None) -> None:
        self._ledger, self._db, self._as_json, self._limits, self._again = ledger, db, as_json, limits, again
        self._log = reader_of(ledger).log
        self._interruption = Interruption(ledger)
        self._runs: list[Run] = []
        self._status = 0
        self._hinted = False

    def take(self, turns: Iterable[Turn], total: int) -> int:
        """Returns the exit status, which for many runs is the gravest of theirs."""
        logging.getLogger("loopledger").addFilter(_not_about_forks)
        with self._interruption:
            for number, turn in enumerate(turns, 1):
                if self._interruption.signalled:
                    self._worsen(HALTED)
                    break
                self._take(turn, f"{number}/{total} " if self._again else "")
        if self._again and self._runs and not self._as_json:
            say("", *tally(self._runs))
        if self._again and self._status in (HALTED, FAILED):
            note(f"To go on: {self._again}")
        return self._status

    def _worsen(self, status: int) -> None:
        self._status = max(self._status, status, key=_GRAVITY.index)

    def _take(self, turn: Turn, label: str) -> None:
        before = self._log.last(turn.id)
        try:
            run = self._advance(turn, label)
            while run.question and self._answered_here(turn, run):
                run = self._advance(turn, label)
        except RunHeld:
            if not self._again:
                raise
            note(f"Run {turn.id!r} is left to the runner that holds it.")
            return self._worsen(0 if turn.start.initial is None else BAD_INPUT)
        self._worsen(0 if run.status == "finished" else FAILED if run.error else HALTED)
        self._runs.append(run)
        if self._as_json:
            emit(run_object(run))
        elif self._again:
            say(run_line(run))
        elif not run.error:
            say(*run_view(run))
        if run.error:
            place = f"phase {run.phase!r}, iteration {run.iterations + 1}"
            note(f"Error: run {run.id!r} failed in {place}: {described(run.error)}")
        if before and before.kind == "finished":
            self._say_if_limits_differ(turn, run)
        elif not self._again or run.question:
            note(*next_step(run, self._db, turn.reference))

    def _advance(self, turn: Turn, label: str) -> Run:
        before, start = self._log.last(turn.id), turn.start
        resume = self._again or about("resume", turn.id, db=self._db, loop=turn.reference)
        try:
            with (
                Progress(self._ledger, turn.id, label, lines=not self._again) as progress,
                self._interruption.watching(turn.id, resume, progress),
            ):
                self._ledger.run(
                    turn.loop,
                    start.initial,
                    id=turn.id,
                    seed=start.seed,
                    stop=start.stop,
                    deps=turn.deps,
                    tags=start.tags,
                    bank=start.bank,
                    on_step=progress.step,
                )
        except KeyboardInterrupt:  # a call was cut off, and the engine has paused the run
            self._interruption.signalled = True
        except (Exception, SystemExit) as error:
            last = self._log.last(turn.id)
            if last and last != before and last.kind == "failed":
                self._worsen(BAD_INPUT if isinstance(error, BadInput) else FAILED)
            elif isinstance(error, RunHeld | StorageFailed | BrokenPipeError):
                raise
            elif isinstance(error, Damaged) or (isinstance(error, LedgerError) and last == before):
                raise
            elif last == before:  # from the loop's own code, such as its `migrate`
                raise BadInput(f"run {turn.id!r} cannot begin: {described(error)}") from None
            else:
                note(f"Error: run {turn.id!r} was stopped by {described(error)}")
                self._worsen(FAILED)
        return self._ledger.get(turn.id)

    def _answered_here(self, turn: Turn, run: Run) -> bool:
        """Put an interactive loop's question. At the end of the input, or on Ctrl-C, the run is left waiting."""
        assert run.question
        if not (turn.loop.config or {}).get("interactive") or self._interruption.signalled:
            return False
        note("", run.question.text)
        while True:
            try:
                with self._interruption.at_once():
                    print("> ", end="", file=sys.stderr, flush=True)
                    line = sys.stdin.readline()
            except KeyboardInterrupt:
                line = ""
            if not line:
                note("")
                return False
            try:
                give(self._ledger, run.id, line.rstrip("\r\n"), run.question.id)
            except BadInput as error:
                complain(error)
                if self._ledger.get(run.id).question != run.question:  # someone else was quicker
                    return True
            else:
                return True

    def _say_if_limits_differ(self, turn: Turn, run: Run) -> None:
        wanted = in_force(turn.loop.stop, new_overrides(view_of(run), turn.start.stop, turn.loop.stop))
        if wanted != run.stop and not self._hinted:
            self._hinted = True
            fork = about("fork", run.id, "--id", f"{run.id:.195}-more", *self._limits.flags(), db=self._db)
            note(f"Run {run.id!r} has finished, so new limits do not apply to it. To go on from its end: {fork}")


def _not_about_forks(record: logging.LogRecord) -> bool:
    """The engine's warning is in Python's terms; `_say_if_limits_differ` gives the command."""
    return record.funcName != "_say_if_limits_changed"
