"""The life of a run in one process. `Runner.step` is the only stepping there is: `arun` drives it from a thread."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from inspect import iscoroutine
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ...events.errors import BadInput, LedgerError, ValueRefused
from ...events.models import Event, Failed, Finished, InStep, Paused, Resumed
from ...events.values.masking import Secrets
from ...projections import LoopState
from ...projections.endings import CANCEL, due
from ..calls.failure import failure_of
from ..calls.live_recorder import LiveRecorder
from ..calls.recorder import Halt
from ..calls.supplied import learn_live_secrets
from ..calls.threads import Awaiter
from ..context import stored_memory
from ..loop import Loop, check_is_loop
from ..run import Run
from ..store import RunStore
from .control import cancel
from .definition import codec_of, definition_of, typed_reader
from .finished import check_same_terms
from .journal import Journal, check_not_cut, holding
from .live_state import LiveState
from .revision import revision
from .source import check_not_loading
from .start import Start, check_count, check_same_start, first_event
from .step import perform

S = TypeVar("S", bound=BaseModel)


class Runner(Generic[S]):
    recorder_class = LiveRecorder

    def __init__(
        self, store: RunStore, loop: Loop[S], run_id: str, deps: Any, events: asyncio.AbstractEventLoop | None = None
    ) -> None:
        check_not_loading()
        check_is_loop(loop)
        self._store, self._log, self._loop, self._id, self._deps = store, store.log, loop, run_id, deps
        self._secrets = Secrets()
        self._awaiter = Awaiter(events)
        self._interrupted = False

    def interrupt(self) -> None:
        """Pause as soon as can be, cancelling whatever is awaited. Safe from any thread."""
        self._interrupted = True
        self._awaiter.cancel()

    def run(self, start: Start, steps: int | None = None, on_step: Callable[[Run[S]], object] | None = None) -> Run[S]:
        check_count("steps", steps)
        try:
            with holding(self._log, self._id), closing(self._awaiter):
                if self._take_up(start, going=steps != 0):
                    self._drive(steps, on_step)
        finally:
            self._honour_late_cancel()
        return Run(self._journal.view, self._store, typed_reader(self._loop, self._journal.view))

    def _take_up(self, start: Start, going: bool) -> bool:
        """Begin the run or resume it, and say whether there is anything to do."""
        if not self._store.exists(self._id):
            check_not_cut(self._log, self._id, 0)
            started, state = first_event(self._log, self._id, self._loop, start, self._secrets)
            self._journal = journal = Journal(self._log, self._id, LoopState())
            journal.add(started)
            journal.commit() if going else journal.write(Paused())
        else:
            self._journal = journal = Journal.open(self._store, self._id)
            view = journal.view
            check_same_start(self._store, view, self._loop, start)
            if view.status == "finished":
                check_same_terms(self._store, view, definition_of(self._loop), start.stop)
            if view.status == "finished" or not going:
                return False
            revised, state = revision(self._log, view, self._loop, start.stop, self._secrets)
            if view.status == "waiting" and not revised:
                return False
            if self._log.holds.requested(self._id) == "pause":  # left for a runner that is gone
                self._log.holds.request(self._id, None)
            if view.had_secrets:
                learn_live_secrets(self._secrets)
            if revised:
                journal.add(revised)
            journal.write(Resumed())
        self._state = LiveState(codec_of(self._loop), state, self._secrets)
        self._recorder = self.recorder_class(
            journal.view, self._store, self._secrets, self._awaiter, journal.write, journal.lock, self._requested
        )
        self._run = Run(journal.view, self._store, typed_reader(self._loop, journal.view))
        return going

    def _drive(self, steps: int | None, on_step: Callable[[Run[S]], object] | None) -> None:
        view = self._journal.view
        last = None if steps is None else view.steps + steps
        try:
            for key, call in view.open_step.calls.items():
                if call.in_doubt:
                    raise self._recorder.doubt(key)
            while not (ending := due(view)):
                if halt := self._requested() or (view.steps == last and Halt(Paused())):
                    raise halt
                self.step()
                if on_step and (told := on_step(self._run)) is not None and iscoroutine(told):
                    self._awaiter.wait(told)
            self._halt(ending.event())
        except Halt as halt:
            self._halt(halt.event)
        except (KeyboardInterrupt, asyncio.CancelledError):
            self._recorder.abandon()
            self._awaiter.cancel()
            self._pause_after_interruption()
            if not self._interrupted:
                raise
        except Exception:
            if self._journal.in_sync and view.status == "running":  # `on_step` or `dream` raised, not a phase
                self._journal.write(Paused())
            raise
        finally:
            self._recorder.abandon()

    def step(self) -> None:
        """Run the phase, ask the machine, append, fold."""
        try:
            self._journal.write(perform(self._loop, self._state, self._run, self._recorder, self._deps))
        except Exception as error:
            if self._journal.in_sync:
                self._fail(error)
            raise

    def _fail(self, error: Exception) -> None:
        view = self._journal.view
        place = f"phase {view.phase!r} of run {self._id!r}, iteration {view.iterations + 1}"
        if isinstance(error, ValueRefused):
            error.why += f" (in {place})"
        elif type(error) is BadInput:
            error.args = (f"{place}: {error}",)
        self._journal.write(Failed(error=failure_of(error, self._secrets), escaped=self._recorder.escaped(error)))
        if not isinstance(error, BadInput):
            error.add_note(f"In {place}. The run is kept: mend the cause and resume it.")

    def _requested(self) -> Halt | None:
        """The halt that someone has asked for, if any."""
        request = "pause" if self._interrupted else self._log.holds.requested(self._id)
        return Halt(CANCEL.event() if request == "cancel" else Paused()) if request else None

    def _halt(self, event: Event) -> None:
        if isinstance(event, Finished):
            event = self._with_lessons(event)
        elif isinstance(event, InStep):
            event = event.model_copy(update={"readings": self._recorder.readings or None})
        self._journal.write(event)

    def _with_lessons(self, finished: Finished) -> Finished:
        view = self._journal.view
        if not self._loop.dream:
            return finished
        memories = self._store.bank_of(view).trajectory(self._id)
        dreamt = self._loop.dream(memory for memory in memories if memory.kind == "experience")
        lessons = [stored_memory(lesson, n, self._secrets) for n, lesson in enumerate(dreamt, view.memories + 1)]
        return finished.model_copy(update={"memories": lessons, "bank": view.bank}) if lessons else finished

    def _pause_after_interruption(self) -> None:
        if not self._journal.in_sync:  # it struck in the middle of a write, so only the log knows what happened
            self._journal = Journal.open(self._store, self._id)
        if self._journal.view.status == "running":
            self._journal.write(Paused())

    def _honour_late_cancel(self) -> None:
        """A request made while this runner was on its way out found the run held, and nobody else will see it."""
        journal = getattr(self, "_journal", None)
        if journal and journal.view.status != "finished":
            with suppress(LedgerError):
                if self._log.holds.requested(self._id) == "cancel":
                    with holding(self._log, self._id):
                        self._journal = Journal.open(self._store, self._id)
                        cancel(self._journal)
