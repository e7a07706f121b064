"""What a phase can do besides returning changes."""

import math
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from datetime import datetime, timedelta
from random import Random
from typing import Any, Generic, Literal, ParamSpec, cast, overload

from pydantic import BaseModel, ValidationError
from typing_extensions import TypeVar

from ..events.errors import BadInput, ValueRefused, near
from ..events.models import Embedded, Observation, Rule
from ..events.times import time_of
from ..events.values.codec import json_only
from ..events.values.masking import Secrets
from ..events.values.tree import Tree, decode, encode, encode_at
from ..projections import Measurement, Memory, Pareto, Spend
from ..projections.endings import kept, left
from ..projections.limits import dollar_limit
from ..projections.ranking import Kind, Tally, check_recall
from ..projections.spend import units_of
from .calls import calling, waits
from .calls.call import Call
from .calls.earlier_versions import calls_of_earlier_versions
from .calls.effect import Amount, Effect, as_spend, effect
from .calls.embedding import Embedder
from .calls.failure import CallFailed
from .calls.identity import digest_of
from .calls.recorder import Recorder
from .calls.scope import Branch, Outcome, Scope, current_scope
from .calls.terms import ChildTerms
from .loop import Loop, check_is_loop
from .run import Best, Run
from .store import Memories

S = TypeVar("S", bound=BaseModel, default=Any)
P = ParamSpec("P")
R = TypeVar("R")

C = TypeVar("C", bound=BaseModel)
Duration = float | timedelta


class Decisions:
    """What a phase has decided so far, which becomes its step's event."""

    __slots__ = ("embedded", "finish", "memories", "next", "observations")

    def __init__(self) -> None:
        self.next: str | None = None
        self.finish: str | None = None
        self.observations: list[Observation] = []
        self.memories: list[Memory] = []
        self.embedded: Embedded | None = None


class Context(Generic[S]):
    """The `ctx` that a phase is given: its way to call, measure, wait and remember.

    `best`, `pareto`, `history`, `stall` and `spent` are as they stood when the step began. Using a `ctx` after its
    phase has returned is an error.

    Attributes:
        deps: Whatever was passed as `deps=`, such as clients. It is never recorded.
        iteration: The current iteration, counted from 1.
    """

    def __init__(self, run: Run[S], recorder: Recorder, decided: Decisions, embedder: Embedder | None) -> None:
        self._run, self._recorder, self._view = run, recorder, recorder.view
        self._decided, self._embedder = decided, embedder
        self.deps = recorder.runtime.deps
        self.iteration = recorder.view.iterations + 1

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._view.id

    @property
    def uid(self) -> str:
        """An id that no other run has, in any ledger."""
        return self._view.uid

    @property
    def bank(self) -> str | None:
        """The bank that the run named, if it named one."""
        return self._view.bank if self._view.shared_bank else None

    @property
    def best(self) -> Best[S] | None:
        """The best measurement so far, with its state. `None` before the first score."""
        return self._run.best

    @property
    def pareto(self) -> Pareto:
        """The Pareto front of the objectives measured so far."""
        return self._run.pareto

    @property
    def history(self) -> Sequence[Measurement]:
        """Every measurement so far."""
        return self._run.history

    @property
    def stall(self) -> int:
        """How many scored iterations in a row have made no progress."""
        return self._noted("stall", self._run.stall)

    @property
    def spent(self) -> Spend:
        """What the run has spent."""
        return self._view.spending.settled

    @property
    def budget(self) -> float | None:
        """The dollar limit in force for this run, if there is one."""
        return self._noted("budget", dollar_limit(self._view.rules))

    @property
    def stop(self) -> list[Rule]:
        """The stop rules in force for this run."""
        self._noted("stop", [rule.stored() for rule in self._view.rules])
        return list(self._view.rules)

    @property
    def remaining(self) -> Spend | None:
        """What the budget and the accounts still allow, in the units that they limit. `None` if there is no limit."""
        amount = self._read("remaining", self._look_at_limits)
        return None if amount is None else Spend(**amount)

    def _look_at_limits(self) -> Tree:
        view, accounts = self._view, self._recorder.runtime.store.log.accounts
        limits = [(rule, view.spending.total + kept(view)) for rule in view.rules if rule.kind == "budget"]
        for rule in view.rules:
            if rule.kind == "account":
                balance = accounts.balance(view.id, str(rule.name), rule.per or "", waits.now())
                limits.append((rule, Spend.exactly(*balance.spent) + Spend.exactly(*balance.kept) + kept(view)))
        amount = left(limits)
        return None if amount is None else {unit: getattr(amount, unit) for unit in units_of(amount)}

    @property
    def reason(self) -> str | None:
        """In the closing phase, how the run is about to end."""
        return self._view.ending[0] if self._view.ending else None

    def earlier_calls(self, name: str) -> list[tuple[list[Any], Any]]:
        """The finished calls named `name` that lower versions of the loop made in this run, oldest first.

        This lets a new method learn from what the old one paid for. Each item is a call's positional arguments and its
        result, as plain data. A failed call has a `CallFailed` as its result.
        """
        view = self._view
        events = self._scope().runtime.store.events(view.id, 0, view.seq)
        return calls_of_earlier_versions(events, name, view.definition.version)

    def _noted(self, name: str, value: R) -> R:
        """What hangs on the stop rules goes on record, so that `what_if` knows that the phase looked at it."""
        runtime = self._scope().runtime
        with runtime.lock:
            runtime.readings[name] = value
        return value

    @property
    def random(self) -> Random:
        """Use this in place of the `random` module. It is seeded from the run's seed and the step."""
        return self._scope().random

    def now(self) -> datetime:
        """The time in UTC. It is recorded, so a resume or a replay gets the same time."""
        return time_of(self._read("now", waits.now))

    def goto(self, phase: str) -> None:
        """Go to `phase` once this one has returned. It must be listed in this phase's `next=`."""
        self._deciding("goto")
        allowed = self._view.definition.phases[self._view.phase]
        if phase not in allowed:
            raise BadInput(f"it cannot go to {phase!r}, only to {', '.join(allowed)}.{near(phase, allowed)} See next=.")
        self._decided.next = phase

    def finish(self, reason: str) -> None:
        """End the run once this phase has returned, before any stop rule. `reason` is one of the loop's `ends`."""
        self._deciding("finish")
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
        """Record a measurement. The best result, the patience and the Pareto front all come from these.

        Args:
            score: Higher is better, unless the loop has `minimize=True`. A tie keeps the earlier. NaN is refused.
            objectives: A value for each of the loop's objectives. `None` is unknown, and ranks below any number.
            candidate: What was measured. Measuring it again replaces its score and its point, so a lucky first score
                can lose the lead.
            eligible: `False` marks a rejected change. It uses up patience, but cannot be best or meet a target.
            baseline: Marks a starting point. It can be best, and progress is measured from it, but it is not progress.
        """
        self._deciding("observe")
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
            candidate = self._recorder.runtime.secrets.mask(encode_at(candidate, "candidate"))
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
        """Call a function and record its result, so that a resume or a replay gets it from the log.

        Args:
            fn: A plain or async function, or an `effect`. It gets a copy of the arguments.
            *args: Its arguments. They must be data, or a class, which is recorded by name.
            **kwargs: Its keyword arguments.

        Raises:
            CallFailed: The function raised or timed out, and has no retries left.
        """
        return calling.call_blocking(self._recorder, self._begin(fn, args, kwargs))

    @overload
    def acall(self, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    @overload
    def acall(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def acall(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """[`call`][] for async phases. A function that is not async runs in a thread."""
        return calling.call_awaited(self._recorder, self._begin(fn, args, kwargs))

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
        """Call a function for each item, and return the results in the items' order.

        Each result is recorded as it arrives, so a crash repeats only the calls in flight.

        Args:
            fn: A function or an `effect`.
            items: One argument for each call.
            executor: A `concurrent.futures.Executor`, or a Dask client's, to make the calls in parallel.
            return_exceptions: Put each `CallFailed` among the results. Otherwise no more items are started after a
                failure, and the first is raised.
            star: Call `fn(*item)` rather than `fn(item)`.
        """
        terms = effect(fn)
        calls = [self._begin(terms, tuple(item) if star else (item,), {}) for item in items]
        return calling.mapped(self._recorder, calls, executor, return_exceptions)

    @overload
    def ask(
        self, question: str, type: type[R], *, timeout: Duration | None = None, default: R = ..., data: Any = None
    ) -> R: ...
    @overload
    def ask(
        self, question: str, type: Any = str, *, timeout: Duration | None = None, default: Any = ..., data: Any = None
    ) -> Any: ...
    def ask(
        self,
        question: str,
        type: Any = str,
        *,
        timeout: Duration | None = None,
        default: Any = waits.NO_DEFAULT,
        data: Any = None,
    ) -> Any:
        """Ask a person, and return the answer. No process needs to stay alive while the run waits.

        When the run continues, the phase starts again from its top, and this returns the answer.

        Args:
            question: The text to show.
            type: The answer's type. If a validator of yours refuses an answer, the question is asked again with the
                reason.
            timeout: Seconds or a `timedelta`, counted from the first time that it was asked.
            default: What to return after the timeout. Without one, `TimeoutError` is raised.
            data: Any JSON, for whoever shows the question.
        """
        return self._wait(waits.question(self._scope(), question, type, timeout, default, data))

    @overload
    def aask(
        self, question: str, type: type[R], *, timeout: Duration | None = None, default: R = ..., data: Any = None
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def aask(
        self, question: str, type: Any = str, *, timeout: Duration | None = None, default: Any = ..., data: Any = None
    ) -> Coroutine[Any, Any, Any]: ...
    def aask(
        self,
        question: str,
        type: Any = str,
        *,
        timeout: Duration | None = None,
        default: Any = waits.NO_DEFAULT,
        data: Any = None,
    ) -> Coroutine[Any, Any, Any]:
        """[`ask`][] for async phases. Only this branch waits, so several questions can be open at once."""
        return self._await(waits.question(self._scope(), question, type, timeout, default, data))

    @overload
    def receive(self, topic: str, type: type[R], *, timeout: Duration | None = None, default: R = ...) -> R: ...
    @overload
    def receive(self, topic: str, type: Any = Any, *, timeout: Duration | None = None, default: Any = ...) -> Any: ...
    def receive(
        self, topic: str, type: Any = Any, *, timeout: Duration | None = None, default: Any = waits.NO_DEFAULT
    ) -> Any:
        """Return the next message on a topic, waiting for one if need be. `Ledger.send` sends them.

        Args:
            topic: The topic.
            type: The type of its messages. One that does not fit is passed over, with the reason in the log.
            timeout: Seconds or a `timedelta`. With 0, it only takes a message that is already there.
            default: What to return after the timeout. Without one, `TimeoutError` is raised.
        """
        return self._wait(waits.message(self._scope(), topic, type, timeout, default))

    @overload
    def areceive(
        self, topic: str, type: type[R], *, timeout: Duration | None = None, default: R = ...
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def areceive(
        self, topic: str, type: Any = Any, *, timeout: Duration | None = None, default: Any = ...
    ) -> Coroutine[Any, Any, Any]: ...
    def areceive(
        self, topic: str, type: Any = Any, *, timeout: Duration | None = None, default: Any = waits.NO_DEFAULT
    ) -> Coroutine[Any, Any, Any]:
        """[`receive`][] for async phases. Only this branch waits."""
        return self._await(waits.message(self._scope(), topic, type, timeout, default))

    def sleep(self, until: Duration | datetime) -> None:
        """Put the run to sleep. No process needs to stay alive meanwhile.

        Args:
            until: Seconds, a `timedelta`, or a `datetime` with a time zone.
        """
        self._wait(waits.sleep(self._scope(), until))

    def asleep(self, until: Duration | datetime) -> Coroutine[Any, Any, None]:
        """[`sleep`][] for async phases. Only this branch waits."""
        return self._await(waits.sleep(self._scope(), until))

    def child(
        self, loop: Loop[C], initial: C | Mapping[str, Any] | None = None, *, budget: Amount | None = None
    ) -> Run[C]:
        """Run another loop as a run of its own, and return that once it has finished, whatever its reason.

        The child inherits this run's tags, bank, accounts and deps. Children can be nested 8 deep.

        Args:
            loop: The child's loop.
            initial: Its first state.
            budget: What to set aside from this run's budget, which is then charged what the child spent. Without it,
                the child has its own loop's budget, or else all that this run has left.

        Raises:
            CallFailed: The child failed.
        """
        return calling.call_blocking(self._recorder, self._begin_child(loop, initial, budget))

    def achild(
        self, loop: Loop[C], initial: C | Mapping[str, Any] | None = None, *, budget: Amount | None = None
    ) -> Coroutine[Any, Any, Run[C]]:
        """[`child`][] for async phases. Give gathered children a `budget` each, or they take turns."""
        return calling.call_awaited(self._recorder, self._begin_child(loop, initial, budget))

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
        """Add a memory to the run's bank when this step commits.

        Args:
            text: What happened, or what was learnt.
            kind: `"experience"` or `"lesson"`.
            title: A heading. Lessons that share a title count as one.
            strategy: What was tried.
            success: Whether it worked, if that is known.
            importance: From 0 to 1. It decides what is made into lessons, and breaks ties in a recall.
            features: Numbers that describe the situation, for `recall(like=)`.
            evidence: The numbers of this run's memories that it rests on.
            data: Any JSON.

        Returns:
            The memory's number in this run.
        """
        self._deciding("remember")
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
        memories.append(stored_memory(memory, number, self._recorder.runtime.secrets))
        return number

    def recall(
        self,
        query: str = "",
        k: int = 5,
        *,
        like: Mapping[str, float] | None = None,
        kind: Kind | None = None,
        newest: bool = False,
    ) -> list[Memory]:
        """Find memories in the run's bank. What is found is recorded, so a replay finds the same.

        With neither a query nor features, it gives the newest. Of lessons that share a title, it gives the best match.

        Args:
            query: Words to look for in the text, title and strategy. If the loop has `embed=`, meaning counts too.
            k: How many to return at most.
            like: Features to be close to, by Euclidean distance, so give them similar scales. With no query, only the
                newest 500 memories are compared; `kind="lesson"` reaches further back.
            kind: Only experiences, or only lessons.
            newest: Return the newest memories that hold every word of the query, rather than the best matches.
        """
        name, embedding, find = self._recalling(query, k, like, kind, newest)
        meaning = self.call(*embedding) if embedding else None
        return _memories(self._read(name, lambda: find(meaning)))

    def arecall(
        self,
        query: str = "",
        k: int = 5,
        *,
        like: Mapping[str, float] | None = None,
        kind: Kind | None = None,
        newest: bool = False,
    ) -> Coroutine[Any, Any, list[Memory]]:
        """[`recall`][] for async phases, which leaves the event loop free."""
        scope, (name, embedding, find) = self._scope(), self._recalling(query, k, like, kind, newest)
        key, call = scope.numbered(name), embedding and self._begin(embedding[0], embedding[1:], {})

        async def recalled() -> list[Memory]:
            meaning = await calling.call_awaited(self._recorder, call) if call else None

            async def work(branch: Branch) -> Outcome:
                found = await branch.io.offload(self._recorder.read, scope, key, lambda: find(meaning))
                return Outcome(_memories(found))

            return await calling.awaited(self._recorder, scope, key, work)

        return recalled()

    def _recalling(
        self, query: str, k: int, like: Any, kind: Kind | None, newest: bool
    ) -> tuple[str, tuple[Effect[..., Embedded], list[str]] | None, Callable[[Embedded | None], Tree]]:
        """The reading's name, the call that embeds the query, and what makes the reading from that call's result."""
        check_recall(query, k, like, kind)
        query = self._recorder.runtime.secrets.mask_text(query)
        name = "recall:" + digest_of(encode([query, k, like, kind, *["newest"] * bool(newest)]))[:12]
        embedding = self._embedder.calls([query])[0] if self._embedder and query.strip() and not newest else None

        def find(meaning: Embedded | None) -> Tree:
            return [memory.stored() for memory in self._bank().find(query, k, like, kind, newest, meaning)]

        return name, embedding, find

    def success_rates(self) -> dict[str, Tally]:
        """For each strategy in the bank, its `tried`, `succeeded` and `rate`, over experiences with an outcome."""
        rates = self._read("rates", lambda: {name: list(tally) for name, tally in self._bank().success_rates().items()})
        return {strategy: Tally(*tally) for strategy, tally in rates.items()}

    def _bank(self) -> Memories:
        return self._recorder.runtime.store.bank_of(self._view)

    def _scope(self) -> Scope:
        """That of the called function which is using this, or else the phase's."""
        scope = current_scope.get()
        if scope is None or scope.context is not self:
            scope = self._recorder.phase
        scope.check()
        return scope

    def _deciding(self, what: str) -> None:
        scope = self._scope()
        if scope.outer:
            why = f"{scope.function} used ctx.{what}, but a called function does not run again on a resume or a replay"
            raise scope.halt(BadInput(f"{why}. Return the value, and use ctx.{what} in the phase."))
        if self._view.ending and what in ("goto", "finish"):
            raise BadInput(f"a closing phase cannot use ctx.{what}: the run ends as {self.reason!r} once it returns.")

    def _read(self, name: str, look: Callable[[], Tree]) -> Tree:
        scope = self._scope()
        return self._recorder.read(scope, scope.numbered(name), look)

    def _begin(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return self._recorder.begin(
            self._scope(), cast(Any, fn) if isinstance(fn, Effect) else effect(fn), args, kwargs
        )

    def _begin_child(self, loop: Loop[Any], initial: Any, budget: Amount | None) -> Call:
        check_is_loop(loop)
        terms = ChildTerms(loop, None if budget is None else as_spend(budget))
        return self._recorder.begin(self._scope(), Effect(_child, f"child {loop.name}"), (initial,), {}, terms)

    def _wait(self, wait: waits.Waitable) -> Any:
        return calling.blocking(self._recorder, self._scope(), wait.id, self._recorder.waiting_for(wait))

    def _sleep_as(self, key: str, seconds: float) -> Coroutine[Any, Any, None]:
        """For the phase's scope, in place of one of its timers."""
        return self._await(waits.Sleep(key, seconds))

    def _await(self, wait: waits.Waitable) -> Coroutine[Any, Any, Any]:
        return calling.awaited(self._recorder, self._scope(), wait.id, self._recorder.waiting_for(wait))


def current_context() -> Context:
    """The running phase's `ctx`, from any function, task or called function beneath it.

    Outside a phase, or in another process, it raises `BadInput`.
    """
    scope = current_scope.get()
    if scope is None or scope.closed or scope.runtime.pid != os.getpid():
        raise BadInput(
            "current_context() works only beneath a running phase, in its own process. "
            "A thread that the phase starts needs contextvars.copy_context().run."
        )
    return scope.context


def _child(initial: Any) -> Any:
    """Gives a child's call the name of its argument. It is never called."""


def _memories(found: Tree) -> list[Memory]:
    return [Memory.model_validate(deepcopy(memory)) for memory in found]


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
