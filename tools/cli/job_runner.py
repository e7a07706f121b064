"""Takes runs in turn to their ends, for `run` and `resume`, and tells the user how each went and how to go on."""

import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer

from ...engine import BadInput, Damaged, Ledger, LedgerError, Loop, Run, RunHeld, StorageFailed
from ...engine.records import AlreadyFinished, Records, lifecycle
from .answers import answer_as_typed
from .errors import BAD_INPUT, FAILED, HALTED, described, print_error
from .hints import command_for, next_step
from .json_objects import run_object
from .limits import Limits
from .many_runs import ExitStatus
from .progress import Progress
from .signals import Interruption
from .terminal import emit, note, say
from .views import failure, run_line, run_view, sentence, tally

T = TypeVar("T")

_LONGEST_ANSWER = 2**20
_POLL = 0.1
Wait = Annotated[bool, typer.Option("--wait", help="Stay through sleeps, questions and messages.")]


@dataclass(frozen=True)
class RunRequest:
    id: str
    loop: Loop[Any]
    start: dict[str, Any]  # the keywords for `ledger.start`, with `stop` among them
    deps: Any = None
    reference: str | None = None  # the `--loop` that a resume needs


class JobRunner:
    def __init__(self, ledger: Ledger, db: str, as_json: bool, limits: Limits, wait: bool = False) -> None:
        self._wait = wait
        self.outcome = ExitStatus()
        self._ledger, self._db, self._as_json, self._limits = ledger, db, as_json, limits
        self._records = Records(ledger)
        self._interruption = Interruption(ledger)
        self._runs: list[Run] = []
        self._place = ""  # which of many runs it is at; empty for a lone one
        self._again: str | None = None

    def take_all(self, items: Sequence[T], take: Callable[[T], None], again: str | None = None) -> None:
        """`again` is the command that goes on with all of them, if there is one."""
        self._again = again
        with self._interruption:
            for number, item in enumerate(items, 1):
                if self._interruption.signalled:
                    self.outcome.worsen(HALTED)
                    break
                self._place = f"{number}/{len(items)} "
                take(item)
        if self._runs and not self._as_json:
            say("", *tally(self._runs))
        if again and self.outcome.status:
            note(f"To go on: {again}")

    def take(self, request: RunRequest) -> None:
        with self.offering_a_fork(request.id):
            with nullcontext() if self._place else self._interruption:
                run = self._advance(request)
                while (run.question and self._answered_here(request, run)) or self._waited_for(run):
                    run = self._advance(request) if self._is_free(run.id) else self._ledger.get(run.id)
            try:
                self.report(run)
            finally:  # Ctrl-C also ends whatever was reading standard output
                if not self._again or run.question:
                    note(*next_step(self._ledger, run, self._db, request.reference))

    @contextmanager
    def offering_a_fork(self, run_id: str) -> Generator[None]:
        """For a run that has finished under other terms. Among many, the others go on."""
        try:
            yield
        except AlreadyFinished as error:
            self.outcome.worsen(print_error(error))
            fork = command_for("fork", run_id, "--id", f"{run_id:.195}-more", *self._limits.flags(), db=self._db)
            note(f"To go on from its end: {fork}")

    def report(self, run: Run) -> None:
        self.outcome.worsen(0 if run.status == "finished" else FAILED if run.error else HALTED)
        self._runs.append(run)
        if self._as_json:
            emit(run_object(run))
        elif self._place:
            say(run_line(run))
        elif not run.error:
            say(*run_view(run, children=self._records.descendants(run)))
        if run.error:
            note(f"Error: run {run.id!r} {failure(run)}")

    def _advance(self, request: RunRequest) -> Run:
        before = self._records.last(request.id)
        resume = self._again or command_for("resume", request.id, db=self._db, loop=request.reference)
        try:
            with (
                Progress(self._ledger, request.id, self._place, lines=not self._place) as progress,
                self._interruption.pausing_on_signal(request.id, resume, progress),
            ):
                self._ledger.run(request.loop, id=request.id, deps=request.deps, on_step=progress.step, **request.start)
        except KeyboardInterrupt:  # a call was cut off, and the engine has paused the run
            self._interruption.signalled = True
        except (Exception, SystemExit) as error:
            last = self._records.last(request.id)
            if last and last != before and last.status == "failed":
                self.outcome.worsen(BAD_INPUT if isinstance(error, BadInput) else FAILED)
            elif isinstance(error, RunHeld | StorageFailed | Damaged) or (
                isinstance(error, LedgerError) and last == before
            ):
                raise
            elif last == before:  # from the loop's own code, such as its `migrate`
                raise BadInput(f"run {request.id!r} cannot begin: {described(error)}") from None
            else:
                note(f"Error: run {request.id!r} was stopped by {described(error)}")
                self.outcome.worsen(FAILED)
        return self._ledger.get(request.id)

    def _waited_for(self, run: Run) -> bool:
        """With `--wait`, until something has happened to a run that waits. Ctrl-C leaves it as it is."""
        if not self._wait or run.status not in ("running", "ready", *lifecycle.WAITS) or self._interruption.signalled:
            return False
        if run.status in lifecycle.WAITS:
            note(sentence(run))
        while not self._interruption.signalled:
            time.sleep(_POLL)
            if self._is_free(run.id) or self._ledger.get(run.id).seq != run.seq:
                return True
        return False

    def _is_free(self, run_id: str) -> bool:
        if not self._wait:
            return True
        run = self._ledger.get(run_id)
        return run.status in ("ready", "interrupted") and not self._records.held(run_id)

    def _answered_here(self, request: RunRequest, run: Run) -> bool:
        """Put an interactive loop's question. At the end of the input, or on Ctrl-C, the run is left waiting."""
        assert run.question
        if not (request.loop.config or {}).get("interactive") or self._interruption.signalled:
            return False
        note("", run.question.text)
        while True:
            try:
                with self._interruption.at_once():
                    print("> ", end="", file=sys.stderr, flush=True)
                    line = sys.stdin.readline(_LONGEST_ANSWER + 1)
            except KeyboardInterrupt:
                line = ""
            if len(line) > _LONGEST_ANSWER:
                raise BadInput(f"an answer's line may take 1 MB at most. Run {run.id!r} is still waiting.")
            if not line:
                note("")
                return False
            try:
                answer_as_typed(self._ledger, run.id, line.rstrip("\r\n"), run.question.id)
            except BadInput as error:
                print_error(error)
                if self._ledger.get(run.id).question != run.question:  # someone else was quicker
                    return True
            else:
                return True
