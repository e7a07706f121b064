"""The three ways to see a call through its recorder: blocking, awaited, and many at once on an executor."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any

from ...events.errors import BadInput
from . import pools
from .call import Call
from .cluster import Cluster, WorkerLost, cluster_of
from .failure import CallFailed, ExecutorFault
from .recorder import CallRecorder, Wait
from .threads import in_thread, outcome_of

_LOST_WORKERS = 3  # a call that loses more is probably what kills them


def blocking(recorder: CallRecorder, call: Call, executor: futures.Executor | Cluster | None = None) -> Any:
    lost = 0
    if not executor and recorder.awaiter.is_current and inspect.iscoroutinefunction(call.effect.fn):
        raise _needs_awaiting(call)
    while go := recorder.admit(call):
        if isinstance(go, Wait):
            if recorder.awaiter.is_current:
                recorder.cut(call)
                raise BadInput(f"{call.effect.name} has to wait, which would block the event loop. Use ctx.acall.")
            futures.wait([go.changed], go.seconds)
            continue
        try:
            result, error = _attempt(recorder, call, executor), None
        except ExecutorFault as fault:
            recorder.halt(fault.error)
            recorder.cut(call, fault.began)
            raise fault.error from fault.__cause__
        except Exception as raised:
            result, error = None, raised
        except BaseException as interruption:
            recorder.halt(interruption)
            recorder.cut(call)
            raise
        if isinstance(error, WorkerLost) and (lost := lost + 1) <= _LOST_WORKERS:
            recorder.cut(call)
            continue
        recorder.finish_attempt(call, result, error)
    return recorder.outcome(call)


def _attempt(recorder: CallRecorder, call: Call, executor: futures.Executor | Cluster | None) -> Any:
    if isinstance(executor, Cluster):
        return executor.attempt(call)
    if executor:
        return pools.attempt(executor, call)
    result = call.invocation()()
    if not inspect.isawaitable(result):
        return result
    if recorder.awaiter.is_current:
        getattr(result, "close", bool)()
        raise ExecutorFault(_needs_awaiting(call), began=not inspect.iscoroutine(result))
    return recorder.awaiter.wait(call.awaited(result))


def _needs_awaiting(call: Call) -> BadInput:
    advice = "write `await ctx.acall(...)`, and gather those in place of ctx.map"
    return BadInput(f"{call.effect.name} is async: in an async phase, {advice}.")


async def awaited(recorder: CallRecorder, call: Call) -> Any:
    """Whatever may touch the disk happens off the event loop."""
    task = asyncio.current_task()
    untracked = task is not None and task not in recorder.awaiter.tasks

    def aside(work: Callable[..., Any], *args: Any) -> Any:
        return outcome_of(recorder.writer.submit(work, call, *args))

    if task and untracked:
        recorder.awaiter.tasks.add(task)
    try:
        while go := await aside(recorder.admit):
            if isinstance(go, Wait):
                with suppress(TimeoutError):
                    await asyncio.wait_for(outcome_of(go.changed), go.seconds)
                continue
            try:
                invoke = call.invocation()
                result = (
                    invoke() if inspect.iscoroutinefunction(call.effect.fn) else await outcome_of(in_thread(invoke))
                )
                result, error = await call.awaited(result) if inspect.isawaitable(result) else result, None
            except Exception as raised:
                result, error = None, raised
            await aside(recorder.finish_attempt, result, error)
        return await aside(recorder.outcome)
    except BaseException as error:
        if not isinstance(error, CallFailed):
            recorder.writer.submit(
                recorder.cut, call
            )  # the writer works in order, so this follows whatever it is doing
        raise
    finally:
        if task and untracked:
            recorder.awaiter.tasks.discard(task)


def mapped(
    recorder: CallRecorder, calls: Sequence[Call], executor: futures.Executor | None, keep_going: bool
) -> list[Any]:
    """No more calls are in flight than the executor has workers, so a crash loses no more than that."""
    if cluster := cluster_of(executor):
        cluster.check(calls)
    elif executor is not None:
        pools.check(executor)
    results: list[Any] = [None] * len(calls)
    errors: dict[int, BaseException] = {}
    queue = iter(list(enumerate(calls)))

    def work() -> None:
        while not errors and (entry := next(queue, None)):
            index, call = entry
            try:
                results[index] = blocking(recorder, call, cluster or executor)
            except BaseException as error:
                if keep_going and isinstance(error, CallFailed):
                    results[index] = error
                else:
                    errors[index] = error

    for call in calls:
        call.began = calls[0].began
    if executor is None or (cluster and all(map(recorder.answered, calls))):
        work()
    else:
        threads: list[futures.Future[None]] = []
        try:
            while calls and not any(thread.done() for thread in threads):  # a cluster can grow meanwhile
                width = min(len(calls), cluster.threads() if cluster else _workers(executor))
                threads += [in_thread(work) for _ in range(width - len(threads))]
                futures.wait(threads, 1)
            futures.wait(threads)
        except BaseException as interruption:  # or more items would start while the phase closes its pool
            recorder.halt(interruption)
            raise
    if errors:
        raise errors[min(errors, key=lambda index: (isinstance(errors[index], Exception), index))]
    return results


def _workers(executor: Any) -> int:
    return getattr(executor, "_max_workers", None) or 32
