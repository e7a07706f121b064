"""For users' own tests: run one phase on a given state, or assert that recorded runs still replay."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ..events.errors import BadInput, near
from ..events.lifecycle import WAITS
from ..events.models import Closing, Expired, Queued, Step
from ..events.storage.connect import open_log
from ..events.values.masking import Secrets
from ..projections import LoopState, Measurement, Spend
from .calls.call import Call
from .calls.live_recorder import LiveRecorder
from .calls.recorder import Attempt
from .calls.scope import Branch, Scope
from .drivers import run_blocking
from .execution import sending
from .execution.runner import Runner
from .execution.start import Start, first_event
from .history.listing import Unreadable, candidates, read_each
from .history.reader import Reader
from .journal import Journal
from .ledger import Ledger, reader_of
from .loop import Loop, internals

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
    messages: Mapping[str, Iterable[Any]] | None = None,
    deps: Any = None,
    seed: int = 0,
    reason: str = "max_iterations",
) -> Tried[S]:
    """Test one phase, in memory, with results that you supply. None of its functions is called.

    The phase's changes are checked as in a real run. Sleeps and timeouts pass at once.

    Args:
        loop: The loop.
        phase: The phase's name.
        state: The state to give it.
        results: The results of its calls, in the order that it makes them. An exception makes that call fail.
        answers: The answers to its questions, in order.
        messages: The messages that are waiting for it, by topic.
        deps: Its `ctx.deps`.
        seed: The seed of its `ctx.random`.
        reason: For a closing phase, how the run is ending.

    Returns:
        What the phase did: its `changes`, the new `state`, the `next` phase, the end that it asked to `finish` in, its
            `measurements`, its `calls` (each a name, args and kwargs), and what it `spent`.
    """
    closing = internals(loop).closing
    is_closing = closing is not None and closing.name == phase
    if phase not in loop.phases and not is_closing:
        raise BadInput(f"loop {loop.name!r} has no phase {phase!r}.{near(phase, list(loop.phases))}")
    results, answers = list(results), list(answers)
    calls: dict[str, tuple[str, tuple[Any, ...], dict[str, Any]]] = {}

    class Scripted(LiveRecorder):
        embeds = False

        async def invoke(self, attempt: Attempt, call: Call, inner: Scope) -> Any:
            calls[f"{self.view.id} {self.view.steps} {call.key}"] = call.effect.name, call.args, call.kwargs
            if not results:
                raise inner.halt(BadInput(f"it called {call.effect.name}, but results= has no more"))
            if isinstance(given := results.pop(0), Exception):
                raise given
            return given

        async def back_off(self, branch: Branch, call: Call) -> None:
            call.not_before = 0

    with contextlib.closing(Reader(open_log(":memory:"), ":memory:")) as reader:
        started, _ = first_event(reader.log, "test", loop, Start(state, seed), Secrets())
        journal = Journal(reader.log, "test", LoopState())
        journal.write(started if is_closing else started.model_copy(update={"phase": phase}))
        if is_closing:
            journal.write(Closing(reason=reason, cause="phase", explanation="It was tried."))
        for topic, values in (messages or {}).items():
            for value in values:
                sending.send(reader, "test", topic, value, None)
        while True:
            runner = Runner(reader, loop, "test", deps, awaiting=False)
            runner.recorder_class = Scripted
            run = run_blocking(runner.run(Start(), steps=1))
            if run.status not in WAITS:
                break
            if run.question and answers:
                sending.answer(reader, "test", answers.pop(0), run.question.id, "test", "")
            elif not _pass_time(reader, "test"):
                if run.question:
                    raise BadInput(f"phase {phase!r} asked {run.question.text!r}, but answers= has no more")
                raise BadInput(f"phase {phase!r} waits for a message, but messages= has no more")
        steps = [event for event in reader.events("test") if isinstance(event, Step)]
        if not steps:
            raise BadInput(f"phase {phase!r} did not complete. {run.explanation}")
        changes = {name: getattr(run.state, name) for name in steps[0].changes or ()}
        return Tried(
            changes, run.state, steps[0].next, steps[0].finish, list(run.history), [*calls.values()], run.spent
        )


def _pass_time(reader: Reader, run_id: str) -> bool:
    """Up to the earliest deadline of the run or a child, if there is one."""
    journal = reader.journal(run_id)
    view = journal.view
    for wait in view.open_step.waits.values():
        if wait.expires is not None and wait.expires == view.wake_at:
            journal.add(Expired(wait=wait.id))
            journal.write(Queued())
            return True
    return any(_pass_time(reader, child) for child in view.waiting_for if reader.load(child).wake_at == view.wake_at)


def assert_replays(loop: Loop[Any], where: str | os.PathLike[str], *, deps: Any = None) -> None:
    """Assert that today's code still replays every recorded run of a loop.

    It also fails if the ledger has no run of that loop, or a run that cannot be read.

    Args:
        loop: The loop.
        where: The ledger's path or URL.
        deps: The phases' `ctx.deps`.
    """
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
