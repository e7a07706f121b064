"""The three ways to see a call through its recorder: blocking, awaited, and many at once on an executor."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent import futures
from functools import partial
from typing import Any

from ...events.errors import BadInput
from ..drivers import BLOCKING, Awaiting, run_blocking
from ..threads import in_thread, on_loop, result_of, running_loop, wake, when_done
from . import pools, timers
from .call import Call
from .cluster import Cluster, cluster_of
from .failure import CallFailed, ExecutorFault
from .order import Sequencer, Ticket
from .recorder import Recorder
from .reruns import DELAY
from .scope import Branch, Outcome, Scope, current_scope

_NO_OUTCOME = Outcome()
Work = Callable[[Branch], Coroutine[Any, Any, Outcome]]


def blocking(recorder: Recorder, scope: Scope, key: str, work: Work) -> Any:
    with scope.runtime.lock:
        scope.blocking_calls += 1
    try:
        outcome = run_blocking(work(Branch(scope, BLOCKING)))
    finally:
        with scope.runtime.lock:
            scope.blocking_calls -= 1
    return _deliver(recorder, key, outcome)


class _Job:
    """The work of one awaited call or wait."""

    __slots__ = ("_context", "_order", "_scope", "_work", "outcome", "task")

    def __init__(self, scope: Scope, order: Sequencer, work: Work) -> None:
        self._scope, self._order, self._work, self._context = scope, order, work, contextvars.copy_context()
        self._context.run(timers.keeper.set, None)
        self.task: asyncio.Task[None] | None = None
        self.outcome = _NO_OUTCOME

    def start(self, ticket: Ticket) -> None:
        # Never eager, whatever the host's factory.
        self.task = asyncio.Task(self._see_through(ticket), loop=self._order.loop, context=self._context)
        self._scope.work.add(self.task)
        self.task.add_done_callback(self._scope.work.discard, context=self._context)

    async def _see_through(self, ticket: Ticket) -> None:
        scope = self._scope
        try:
            self.outcome = await self._work(Branch(scope, Awaiting(scope.runtime.store.threads), ticket))
        except Exception as error:
            self.outcome = Outcome(error=error)
        except BaseException as error:
            if ticket.state != "dropped" and not (scope.stopping or scope.closed):
                scope.halt(error)
            return
        self._order.finish(ticket, self.outcome.took, self.outcome.seq)


async def awaited(recorder: Recorder, scope: Scope, key: str, work: Work) -> Any:
    """The work has a task of its own, so that a halt can cancel the phase and yet let a paid call finish."""
    scope.check()
    order = scope.sequencer()
    handed: asyncio.Future[None] = order.loop.create_future()
    job = _Job(scope, order, work)
    scope.handovers.add(handed)
    ticket = order.ask(key, partial(wake, handed), job.start)
    try:
        await handed
    except asyncio.CancelledError:
        if not scope.stopping and order.drop(ticket) and job.task:
            job.task.cancel()
        raise
    finally:
        scope.handovers.discard(handed)
    return _deliver(recorder, key, job.outcome)


def _deliver(recorder: Recorder, key: str, outcome: Outcome) -> Any:
    if recorder.used:
        recorder.asked.add(key)
    if outcome.error is None:
        return outcome.value
    if recorder.used:
        recorder.failures.raised(outcome.error)
    raise outcome.error


def call_blocking(recorder: Recorder, call: Call) -> Any:
    call.blocks_loop = _blocks_async_code(call.scope)
    if call.blocks_loop and inspect.iscoroutinefunction(call.effect.fn):
        raise _needs_awaiting(call)
    recorder.prepare(call, awaited=False)
    return _prepared(recorder, call, partial(_attempt_blocking, None, None))


def _prepared(recorder: Recorder, call: Call, attempt: Callable[[Call, Scope], Awaitable[Any]]) -> Any:
    if call.refusal:
        raise call.refusal
    return blocking(recorder, call.scope, call.key, partial(recorder.outcome, call, attempt))


async def call_awaited(recorder: Recorder, call: Call) -> Any:
    call.scope.check()
    if recorder.view.rerun_at and (seconds := recorder.delay(call)):
        await awaited(recorder, call.scope, DELAY + call.key, partial(_due_after, seconds))
    recorder.prepare(call, awaited=True)
    if call.refusal:
        raise call.refusal
    return await awaited(recorder, call.scope, call.place, partial(recorder.outcome, call, _attempt_awaited))


async def _due_after(seconds: float, _: Branch) -> Outcome:
    return Outcome(took=seconds)


def _blocks_async_code(scope: Scope) -> bool:
    here = running_loop()
    return here is not None and any(each.event_loop is here for each in scope.and_outer())


async def _attempt_blocking(
    executor: futures.Executor | Cluster | None, loop: asyncio.AbstractEventLoop | None, call: Call, inner: Scope
) -> Any:
    token = current_scope.set(inner)
    try:
        if isinstance(executor, Cluster):
            return executor.attempt(call)
        result = pools.attempt(executor, call) if executor else call.invocation()()
        if not inspect.isawaitable(result):
            return result
        if call.blocks_loop and not executor:
            getattr(result, "close", bool)()
            raise ExecutorFault(_needs_awaiting(call), began=not inspect.iscoroutine(result))
        return result_of(on_loop(loop or inner.runtime.loop_for_plain_code(), inner.run(call.awaited(result))))
    finally:
        current_scope.reset(token)


async def _attempt_awaited(call: Call, inner: Scope) -> Any:
    token = current_scope.set(inner)
    try:
        if inspect.iscoroutinefunction(call.effect.fn):
            result = call.invocation()()
        else:
            await when_done(thread := in_thread(call.invocation()))
            result = result_of(thread)
        return await inner.run(call.awaited(result)) if inspect.isawaitable(result) else result
    finally:
        current_scope.reset(token)


def _needs_awaiting(call: Call) -> BadInput:
    advice = "write `await ctx.acall(...)`, and gather those in place of ctx.map"
    return BadInput(f"{call.effect.name} is async: in an async phase, {advice}.")


def mapped(recorder: Recorder, calls: Sequence[Call], executor: futures.Executor | None, keep_going: bool) -> list[Any]:
    """No more calls are in flight than the executor has workers, so a crash loses no more than that."""
    if cluster := cluster_of(executor):
        cluster.check(calls)
    elif executor is not None:
        pools.check(executor)
    if not calls:
        return []
    scope, results, errors = calls[0].scope, list[Any]([None] * len(calls)), dict[int, BaseException]()
    blocks_loop = _blocks_async_code(scope)
    if blocks_loop and executor is None and inspect.iscoroutinefunction(calls[0].effect.fn):
        raise _needs_awaiting(calls[0])
    for call in calls:
        call.began, call.blocks_loop = calls[0].began, blocks_loop and executor is None
        recorder.prepare(call, awaited=False)
    loop = scope.runtime.loop_for_plain_code() if running_loop() else None  # this thread's own is about to be blocked
    attempt, queue = partial(_attempt_blocking, cluster or executor, loop), iter(list(enumerate(calls)))

    def work() -> None:
        while not errors and (entry := next(queue, None)):
            index, call = entry
            try:
                results[index] = _prepared(recorder, call, attempt)
            except BaseException as error:
                if keep_going and isinstance(error, CallFailed):
                    results[index] = error
                else:
                    errors[index] = error

    if executor is None or all(map(recorder.is_answered, calls)):
        work()
    else:
        threads: list[futures.Future[None]] = []
        try:
            while not any(thread.done() for thread in threads):  # a cluster can grow meanwhile
                width = min(len(calls), cluster.threads() if cluster else _workers(executor))
                threads += [in_thread(work) for _ in range(width - len(threads))]
                futures.wait(threads, 1)
            futures.wait(threads)
        except BaseException as interruption:  # or more items would start while the phase closes its pool
            scope.halt(interruption)
            raise
    if errors:
        raise errors[min(errors, key=lambda index: (isinstance(errors[index], Exception), index))]
    return results


def _workers(executor: Any) -> int:
    return getattr(executor, "_max_workers", None) or 32
