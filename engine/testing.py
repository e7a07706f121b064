"""For users' own tests: run one phase on a given state, or assert that recorded runs still replay."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ..events.errors import BadInput, near
from ..events.models import Step
from ..events.storage.connect import open_log
from ..events.values.masking import Secrets
from ..projections import LoopState, Measurement, Spend
from .calls.call import Call
from .calls.live_recorder import LiveRecorder
from .execution import control
from .execution.journal import Journal
from .execution.runner import Runner
from .execution.start import Start, first_event
from .history.listing import Unreadable, candidates, read_each
from .history.reader import Reader
from .ledger import Ledger, reader_of
from .loop import Loop

S = TypeVar("S", bound=BaseModel)


@dataclass(frozen=True)
class Tried(Generic[S]):
    """What one phase did. `next` is the phase that follows, and `finish` the end that it asked for, if any."""

    changes: dict[str, Any]
    state: S
    next: str
    finish: str | None
    measurements: list[Measurement]
    calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]]  # name, args and kwargs
    spent: Spend


def try_phase(
    loop: Loop[S],
    phase: str,
    state: S | Mapping[str, Any] | None = None,
    *,
    results: Iterable[Any] = (),
    answers: Iterable[Any] = (),
    deps: Any = None,
    seed: int = 0,
) -> Tried[S]:
    """Run one phase through the real codec and machine, in memory.

    Its calls get `results` in the order it makes them, and one that is an exception is raised. No function is called.
    """
    if phase not in loop.phases:
        raise BadInput(f"loop {loop.name!r} has no phase {phase!r}.{near(phase, list(loop.phases))}")
    results, answers = list(results), list(answers)
    calls: dict[str, tuple[str, tuple[Any, ...], dict[str, Any]]] = {}

    class Scripted(LiveRecorder):
        def admit(self, call: Call) -> Any:
            while self.answered(call) is False and LiveRecorder.admit(self, call) is True:
                calls[call.key] = call.effect.name, call.args, call.kwargs
                if not results:
                    self.cut(call)
                    raise self.halt(BadInput(f"it called {call.effect.name}, but results= has no more"))
                given = results.pop(0)
                self.finish_attempt(call, *((None, given) if isinstance(given, Exception) else (given, None)))
                call.not_before = 0
            return False

    with closing(Reader(open_log(":memory:"), ":memory:")) as reader:
        started, _ = first_event(reader.log, "test", loop, Start(state, seed), Secrets())
        Journal(reader.log, "test", LoopState()).write(started.model_copy(update={"phase": phase}))
        while True:
            runner = Runner(reader, loop, "test", deps)
            runner.recorder_class = Scripted
            run = runner.run(Start(), steps=1)
            if run.question is None:
                break
            if not answers:
                raise BadInput(f"phase {phase!r} asked {run.question.text!r}, but answers= has no more")
            control.answer(reader, "test", answers.pop(0), None, "test", "")
        steps = [event for event in reader.events("test") if isinstance(event, Step)]
        if not steps:
            raise BadInput(f"phase {phase!r} did not complete. {run.explanation}")
        changes = {name: getattr(run.state, name) for name in steps[0].changes or ()}
        return Tried(
            changes, run.state, steps[0].next, steps[0].finish, list(run.history), [*calls.values()], run.spent
        )


def assert_replays(loop: Loop[Any], where: str | os.PathLike[str], *, deps: Any = None) -> None:
    """Raise `AssertionError` unless the ledger has runs of this loop and today's code replays them all."""
    with Ledger(where, readonly=True) as ledger:
        runs: list[str] = []
        for run in read_each(ledger.get, candidates(reader_of(ledger).log)):
            if isinstance(run, Unreadable):  # it may be of this loop
                raise AssertionError(str(run.error))
            runs += [run.id] * (run.loop == loop.name)
        if not runs:
            raise AssertionError(f"the ledger has no run of the loop {loop.name!r}")
        reports = [ledger.replay(loop, run_id, deps=deps) for run_id in runs]
    if problems := [f"Run {report.id!r}: {report.problem}" for report in reports if not report.ok]:
        raise AssertionError("\n".join(problems))
