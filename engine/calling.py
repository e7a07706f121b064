"""The three ways to see a call through its door: blocking, awaited, and many at once on an executor."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any

from ..events import BadInput
from . import pools
from .call import Call, CallFailed
from .cluster import Cluster, Unusable, WorkerLost, cluster_of
from .door import Door, Wait
from .threads import in_thread, outcome_of

_LOST_WORKERS = 3  # a call that loses more is probably what kills them


def blocking(door: Door, call: Call, executor: futures.Executor | Cluster | None = None) -> Any:
    lost = 0
    if not executor and door.awaiter.is_current and inspect.iscoroutinefunction(call.effect.fn):
        raise _needs_awaiting(call)
    while go := door.admit(call):
        if isinstance(go, Wait):
            if door.awaiter.is_current:
                door.cut(call)
                raise BadInput(f"{call.effect.name} has to wait, which would block the event loop. Use ctx.acall.")
            futures.wait([go.changed], go.seconds)
            continue
        try:
            result, error = _attempt(door, call, executor), None
        except Unusable as fault:
            door.leave(fault.error)
            door.cut(call, fault.began)
            raise fault.error from fault.__cause__
        except Exception as raised:
            result, error = None, raised
        except BaseException as interruption:
            door.leave(interruption)
            door.cut(call)
            raise
        if isinstance(error, WorkerLost) and (lost := lost + 1) <= _LOST_WORKERS:
            door.cut(call)
            continue
        door.land(call, result, error)
    return door.outcome(call)


def _attempt(door: Door, call: Call, executor: futures.Executor | Cluster | None) -> Any:
    if isinstance(executor, Cluster):
        return executor.attempt(call)
    if executor:
        return pools.attempt(executor, call)
    result = call.invocation()()
    if not inspect.isawaitable(result):
        return result
    if door.awaiter.is_current:
        getattr(result, "close", bool)()
        raise Unusable(_needs_awaiting(call), began=not inspect.iscoroutine(result))
    return door.awaiter.wait(call.awaited(result))


def _needs_awaiting(call: Call) -> BadInput:
    advice = "write `await ctx.acall(...)`, and gather those in place of ctx.map"
    return BadInput(f"{call.effect.name} is async: in an async phase, {advice}.")


async def awaited(door: Door, call: Call) -> Any:
    """Whatever may touch the disk happens off the event loop."""
    task = asyncio.current_task()
    watched = task is not None and task not in door.awaiter.tasks

    def aside(work: Callable[..., Any], *args: Any) -> Any:
        return outcome_of(door.clerk.submit(work, call, *args))

    if task and watched:
        door.awaiter.tasks.add(task)
    try:
        while go := await aside(door.admit):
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
            await aside(door.land, result, error)
        return await aside(door.outcome)
    except BaseException as error:
        if not isinstance(error, CallFailed):
            door.clerk.submit(door.cut, call)  # the clerk works in order, so this follows whatever it is doing
        raise
    finally:
        if task and watched:
            door.awaiter.tasks.discard(task)


def mapped(door: Door, calls: Sequence[Call], executor: futures.Executor | None, keep_going: bool) -> list[Any]:
    """No more calls are in flight than the executor has workers, so a crash loses no more than that."""
    if cluster := cluster_of(executor):
        cluster.check(calls)
    elif executor is not None:
        pools.check(executor, calls)
    results: list[Any] = [None] * len(calls)
    errors: dict[int, BaseException] = {}
    queue = iter(list(enumerate(calls)))

    def work() -> None:
        while not errors and (entry := next(queue, None)):
            index, call = entry
            try:
                results[index] = blocking(door, call, cluster or executor)
            except BaseException as error:
                if keep_going and isinstance(error, CallFailed):
                    results[index] = error
                else:
                    errors[index] = error

    for call in calls:
        call.began = calls[0].began
    if executor is None or (cluster and all(map(door.answered, calls))):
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
            door.leave(interruption)
            raise
    if errors:
        raise errors[min(errors, key=lambda index: (isinstance(errors[index], Exception), index))]
    return results


def _workers(executor: Any) -> int:
    return getattr(executor, "_max_workers", None) or 32
