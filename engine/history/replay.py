"""Runs each completed step's code again, with every call answered from the log, and stops at the first difference."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ...events.errors import Damaged, ValueRefused
from ...events.lifecycle import KINDS
from ...events.models import CallEvent, Closing, Definition, Event, Revised, Step
from ...events.values.delta import difference, patch
from ...events.values.masking import Secrets
from ...events.values.state import Trees
from ...events.values.tree import decode, identical
from ...projections.loop_state import fold
from ..calls.embedding import Embedder
from ..calls.failure import failure_of
from ..calls.recorder import Recorder
from ..calls.scope import Halt
from ..drivers import BLOCKING, run_blocking
from ..execution.definition import check_loop, codec_of, definition_of, typed_reader
from ..execution.live_state import LiveState
from ..execution.step import perform
from ..loop import Loop, check_is_loop, function_of
from ..run import Run
from .reader import Reader
from .replay_recorder import Differs, ReplayRecorder, ReplayRuntime

S = TypeVar("S", bound=BaseModel)


@dataclass(frozen=True)
class Replay:
    """What `Ledger.replay` found. It is true if the code did what the record says.

    Attributes:
        id: The run.
        ok: Whether every step matched.
        steps: How many did.
        seq: The event at which they first differ.
        iteration: That event's iteration.
        phase: That event's phase.
        path: What differs there.
        recorded: Its value on record.
        replayed: Its value from today's code.
        problem: The difference, in a sentence.
        start: If the code was changed later in the run, the event to replay from instead.
    """

    id: str
    ok: bool
    steps: int
    seq: int | None = None
    iteration: int | None = None
    phase: str | None = None
    path: str | None = None
    recorded: Any = None
    replayed: Any = None
    problem: str | None = None
    start: int | None = None

    def __bool__(self) -> bool:
        """So that a bare `assert` of a failed check fails."""
        return self.ok


class Replayer(Generic[S]):
    def __init__(self, reader: Reader, loop: Loop[S], run_id: str, deps: Any) -> None:
        check_is_loop(loop)
        self._reader, self._loop, self._id, self._deps = reader, loop, run_id, deps
        self._definition = definition_of(loop)
        self._state: LiveState[S] | None = None
        self._steps = 0

    def replay(self, start: int | None) -> Replay:
        try:
            if start is not None:
                self._reader.load(self._id, start)  # refuses a seq that the run does not have
            view = self._reader.load(self._id, max((start or 1) - 1, 1))
            check_loop(view, self._loop)
            self._run = Run(view, self._reader, typed_reader(self._loop, view))
            self._runtime = ReplayRuntime(view, self._reader, self._deps)
            for event in self._reader.events(self._id, view.seq):
                if isinstance(event, Step) and (report := self._step(event)) is not None:
                    return self._with_later_change(report, view.definition, event.seq)
                self._follow(event)
        except Damaged as damage:
            return Replay(self._id, False, self._steps, damage.seq, problem=f"The record is damaged: {damage.why}.")
        return Replay(self._id, True, self._steps)

    def _follow(self, event: Event) -> None:
        runtime = self._runtime
        fold(runtime.view, event)
        if isinstance(event, Step | Closing):
            runtime.recorded = {}
        elif isinstance(event, CallEvent) and event.arguments is not None and not event.within:
            runtime.recorded[event.key] = event.seq, event.name, runtime.view.arguments.latest(event.name)
        elif KINDS[event.kind].redefines:
            self._state = None

    def _step(self, event: Step) -> Replay | None:
        view, runtime = self._runtime.view, self._runtime
        if (made_by := view.definition.version) != self._loop.version:
            problem = (
                f"Version {made_by} of the loop {self._loop.name!r} made this run's step at event {event.seq}, "
                f"and this is version {self._loop.version}. Only the version that made a step can replay it."
            )
            return Replay(self._id, False, self._steps, event.seq, event.iteration, event.phase, problem=problem)
        recorded, view.definition = view.definition, self._definition  # the moves are those of today's code
        runtime.forget_notes()
        runtime.readings, runtime.last_marks = dict(event.readings or {}), (event.order or {}).get("", [])
        runtime.matcher.note_earlier_calls()
        recorder, closing = ReplayRecorder(runtime), self._definition.closing
        try:
            if event.phase not in ([closing and closing.name] if view.ending else self._loop.phases):
                raise Differs("phase", event.phase, None)
            if self._state is None:
                self._state = LiveState(
                    codec_of(self._loop), codec_of(self._loop).read(view.state), Secrets(empty=True)
                )
            phase = function_of(self._loop, event.phase)
            embedder = Embedder(self._loop.embed) if self._loop.embed and recorded.embeds else None
            replayed = run_blocking(perform(BLOCKING, phase, self._state, self._run, recorder, embedder))
            self._compare(event, replayed, recorder)
        except Differs as differs:
            found = differs
        except Halt as halt:
            found = recorder.unanswered or Differs("halt", None, str(halt))
        except Exception as error:
            failure = failure_of(error, runtime.secrets)
            found = Differs("error", None, f"{failure.type}: {failure.message}")
        else:
            self._steps += 1
            return None
        finally:
            view.definition = recorded
        problem = (
            f"In iteration {event.iteration}, phase {event.phase!r} differs at {found.path}: "
            f"recorded {found.recorded!r:.200}, replayed {found.replayed!r:.200}."
        )
        place = found.seq or event.seq, event.iteration, event.phase
        return Replay(self._id, False, self._steps, *place, found.path, found.recorded, found.replayed, problem)

    def _compare(self, recorded: Step, replayed: Step, recorder: Recorder) -> None:
        if recorded.calls > replayed.calls:
            for key, (seq, name, _) in self._runtime.recorded.items():
                if not (recorder.used and key in recorder.asked):
                    raise Differs("call", name, None, seq)
            raise Differs("calls", recorded.calls, replayed.calls)
        self._compare_changes(recorded.changes or {}, replayed.changes or {})
        for path in ("observations", "memories"):
            old, new = ([dict(each) for each in getattr(step, path) or ()] for step in (recorded, replayed))
            if found := difference(old, new, path):
                raise Differs(*found)
        for path in ("finish", "next"):
            if getattr(recorded, path) != getattr(replayed, path):
                raise Differs(path, getattr(recorded, path), getattr(replayed, path))

    def _compare_changes(self, recorded: Trees, replayed: Trees) -> None:
        if identical(recorded, replayed):
            return
        stored = self._runtime.view.state
        old, new = (
            stored | {name: patch(stored.get(name), delta) for name, delta in changes.items()}
            for changes in (recorded, replayed)
        )
        if _first_difference(old, new):
            with suppress(ValueRefused):  # a model may have gained a field since, which the record lacks
                old, new = (codec_of(self._loop).write(decode(each), "log")[0] for each in (old, new))
            if found := _first_difference(old, new):
                raise found

    def _with_later_change(self, report: Replay, definition: Definition, after: int) -> Replay:
        start = None
        for event in self._reader.events(self._id, after):
            if isinstance(event, Revised) and event.definition:
                unchanged = {name: getattr(definition, name) for name in ("stop", "source", "dreams", "embeds")}
                if event.definition.model_copy(update=unchanged) != definition:
                    start = event.seq
                definition = event.definition
        if start is None:
            return report
        hint = f" The run's code was changed at event {start}: replay what came after with --from {start}."
        return replace(report, problem=f"{report.problem}{hint}", start=start)


def _first_difference(recorded: Trees, replayed: Trees) -> Differs | None:
    for name in {**recorded, **replayed}:
        if not identical(old := recorded.get(name), new := replayed.get(name)):
            return Differs(*difference(decode(old), decode(new), f"state.{name}") or (f"state.{name}", old, new))
    return None
