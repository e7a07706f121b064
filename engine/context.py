"""What a phase can do besides returning changes."""

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import cached_property
from random import Random
from typing import Any, Generic, Literal, ParamSpec, overload

from pydantic import BaseModel, ValidationError
from typing_extensions import TypeVar

from ..events.errors import BadInput, ValueRefused, near
from ..events.models import Observation, Paused
from ..events.values.codec import json_only
from ..events.values.masking import Secrets
from ..events.values.tree import decode, encode
from ..projections import Measurement, Memory, Pareto, Spend
from ..projections.limits import dollar_limit
from ..projections.ranking import Kind, Tally
from .calls import calling
from .calls.call import Call
from .calls.effect import effect
from .calls.failure import CallFailed
from .calls.identity import digest_of
from .calls.recorder import CallRecorder, Halt
from .run import Best, Run
from .store import Memories

S = TypeVar("S", bound=BaseModel, default=Any)
P = ParamSpec("P")
R = TypeVar("R")

_EPOCH = datetime.fromtimestamp(0, UTC)


class Decisions:
    """What a phase has decided so far, which becomes its step's event."""

    __slots__ = ("finish", "memories", "next", "observations")

    def __init__(self) -> None:
        self.next: str | None = None
        self.finish: str | None = None
        self.observations: list[Observation] = []
        self.memories: list[Memory] = []


class Context(Generic[S]):
    """One phase's view of its run. The projections are as they stood when the step began."""

    def __init__(self, run: Run[S], recorder: CallRecorder, decided: Decisions, deps: Any) -> None:
        self._run, self._recorder, self._view = run, recorder, recorder.view
        self._step = recorder.view.steps
        self._decided = decided
        self.deps = deps
        self.iteration = recorder.view.iterations + 1

    @property
    def run_id(self) -> str:
        return self._view.id

    @property
    def uid(self) -> str:
        """Unlike the id, this is never the same for two runs, in any ledger."""
        return self._view.uid

    @property
    def best(self) -> Best[S] | None:
        return self._run.best

    @property
    def pareto(self) -> Pareto:
        return self._run.pareto

    @property
    def history(self) -> Sequence[Measurement]:
        return self._run.history

    @property
    def stall(self) -> int:
        return self._noted("stall", self._run.stall)

    @property
    def spent(self) -> Spend:
        return self._view.spending.settled

    @property
    def budget(self) -> float | None:
        """The dollar limit in force for this run, if there is one."""
        return self._noted("budget", dollar_limit(self._view.rules))

    def _noted(self, name: str, value: R) -> R:
        """What hangs on the stop rules goes on record, so that `what_if` knows that the phase looked at it."""
        with self._recorder.lock:
            self._recorder.readings[name] = value
        return value

    @cached_property
    def random(self) -> Random:
        """Seeded from the run's seed and the step, so that an extra draw in one step shifts nothing in the next."""
        return Random(int(digest_of(self._view.seed, self._step), 16))

    def now(self) -> datetime:
        """The time in UTC, as recorded."""
        return _EPOCH + timedelta(microseconds=self._open().read("now", lambda: time.time_ns() // 1000))

    def goto(self, phase: str) -> None:
        """Choose among the phases that this one lists in `next=`."""
        allowed = self._view.definition.phases[self._view.phase]
        if phase not in allowed:
            raise BadInput(f"it cannot go to {phase!r}, only to {', '.join(allowed)}.{near(phase, allowed)} See next=.")
        self._decided.next = phase

    def finish(self, reason: str) -> None:
        """End the run in one of the loop's own end states, once this phase has returned."""
        ends = self._view.definition.ends
        if reason not in ends:
            raise BadInput(
                f"it cannot finish as {reason!r}, which is not in the loop's ends={ends}.{near(reason, ends)}"
            )
        self._decided.finish = reason

    def observe(
        self,
        score: float | None = None,
        objectives: Mapping[str, float | None] | None = None,
        candidate: Any = None,
        eligible: bool = True,
        baseline: bool = False,
    ) -> None:
        """Record a measurement. A `baseline` can be the best, but is what progress is measured from, not progress."""
        if score is not None:
            score = _measured(score, "score")
        if objectives is not None:
            declared = self._view.definition.objectives
            if not hasattr(objectives, "keys"):
                raise BadInput(f"objectives= must map each of {list(declared)} to a number, not {objectives!r:.50}.")
            if objectives.keys() != declared.keys():
                raise BadInput(
                    f"it measured the objectives {list(objectives)}, but the loop declares {list(declared)}."
                )
            objectives = {
                name: None if objectives[name] is None else _measured(objectives[name], f"objectives.{name}")
                for name in declared
            }
        if candidate is not None:
            try:
                candidate = self._recorder.secrets.mask(encode(candidate))
            except ValueRefused as refusal:
                raise refusal.under("candidate") from None
        self._decided.observations.append(
            Observation(
                score=score,
                objectives=None if objectives is None else dict(objectives),
                candidate=candidate,
                eligible=bool(eligible),
                baseline=bool(baseline),
            )
        )

    @overload
    def call(self, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def call(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function or an effect and record its result. A resume or a replay gets the result from the log."""
        return calling.blocking(self._recorder, self._begin(fn, args, kwargs))

    @overload
    def acall(self, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    @overload
    def acall(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def acall(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """`call` for async phases. A function that is not async runs in a thread."""
        return calling.awaited(self._recorder, self._begin(fn, args, kwargs))

    @overload
    def map(  # pyright: ignore[reportOverlappingOverload]
        self,
        fn: Callable[..., Awaitable[R]],
        items: Iterable[Any],
        executor: Executor | None = None,
        return_exceptions: Literal[False] = False,
        *,
        star: bool = False,
    ) -> list[R]: ...
    @overload
    def map(  # pyright: ignore[reportOverlappingOverload]
        self,
        fn: Callable[..., R],
        items: Iterable[Any],
        executor: Executor | None = None,
        return_exceptions: Literal[False] = False,
        *,
        star: bool = False,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        fn: Callable[..., Awaitable[R]],
        items: Iterable[Any],
        executor: Executor | None = None,
        return_exceptions: bool = False,
        *,
        star: bool = False,
    ) -> list[R | CallFailed]: ...
    @overload
    def map(
        self,
        fn: Callable[..., R],
        items: Iterable[Any],
        executor: Executor | None = None,
        return_exceptions: bool = False,
        *,
        star: bool = False,
    ) -> list[R | CallFailed]: ...
    def map(
        self,
        fn: Callable[..., Any],
        items: Iterable[Any],
        executor: Executor | None = None,
        return_exceptions: bool = False,
        *,
        star: bool = False,
    ) -> list[Any]:
        """`fn(item)` for each item, or `fn(*item)` with `star`. Results keep the order, each recorded as it arrives."""
        terms = effect(fn)
        calls = [self._begin(terms, tuple(item) if star else (item,), {}) for item in items]
        return calling.mapped(self._recorder, calls, executor, return_exceptions)

    @overload
    def ask(self, question: str) -> str: ...
    @overload
    def ask(self, question: str, type: type[R]) -> R: ...
    @overload
    def ask(self, question: str, type: Any) -> Any: ...
    def ask(self, question: str, type: Any = str) -> Any:
        """Wait, with no process alive, until someone answers. The phase then runs again from its start."""
        return self._open().ask(str(question), type)

    def remember(
        self,
        text: str,
        *,
        kind: Kind = "experience",
        title: str = "",
        strategy: str = "",
        success: bool | None = None,
        importance: float = 0.5,
        features: Mapping[str, float] | None = None,
        evidence: Iterable[int] = (),
        data: Any = None,
    ) -> int:
        """Add a memory to the bank when this step commits. Gives its number, which a lesson can cite as evidence."""
        memories = self._decided.memories
        number = self._view.memories + len(memories) + 1
        try:
            memory = Memory(
                text=text,
                kind=kind,
                title=title,
                strategy=strategy,
                success=success,
                importance=importance,
                features=dict(features or {}),
                evidence=list(evidence),
                data=data,
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueRefused(problem["msg"], f"memory.{problem['loc'][0]}") from None
        memories.append(stored_memory(memory, number, self._recorder.secrets))
        return number

    def recall(
        self, query: str = "", k: int = 5, *, like: Mapping[str, float] | None = None, kind: Kind | None = None
    ) -> list[Memory]:
        """The memories that best match the words of `query` and the features `like`, as recorded."""
        query = self._recorder.secrets.mask_text(query)
        name = "recall:" + digest_of(encode([query, k, like, kind]))[:12]
        found = self._open().read(
            name, lambda: [m.stored() for m in self._bank().recall(query, k, like=like, kind=kind)]
        )
        return [Memory.model_validate(deepcopy(memory)) for memory in found]

    def success_rates(self) -> dict[str, Tally]:
        """How often each strategy in the bank was tried and succeeded, as recorded."""
        rates = self._open().read("rates", lambda: {name: list(t) for name, t in self._bank().success_rates().items()})
        return {strategy: Tally(*tally) for strategy, tally in rates.items()}

    def _bank(self) -> Memories:
        return self._recorder.store.bank_of(self._view)

    def _open(self) -> CallRecorder:
        if self._step != self._view.steps:
            raise Halt(Paused())
        return self._recorder

    def _begin(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return self._open().begin(effect(fn), args, kwargs)


def stored_memory(memory: Memory, number: int, secrets: Secrets) -> Memory:
    """A memory as an event holds it: plain JSON with no tags, so that SQL can read it."""
    fields = memory.stored() | {"number": number}
    try:
        tree = json_only({name: value for name, value in fields.items() if name not in ("run_id", "seq")})
    except ValueRefused as refusal:
        raise refusal.under("memory") from None
    return Memory.model_validate(decode(secrets.mask(tree)))


def _measured(value: Any, path: str) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise ValueRefused(
            f"{value!r:.50} is {'NaN' if isinstance(value, float) else 'not a number'}, so it cannot be compared", path
        )
    return number
