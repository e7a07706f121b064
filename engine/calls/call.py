"""One call: what identifies it, how its function is invoked, and what its failure looks like."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...events.errors import BadInput
from ...events.values.tree import Tree
from ..threads import in_thread
from .caching import Fingerprint
from .effect import Effect
from .failure import ExecutorFault, TimedOut
from .identity import copied, digest_of
from .scope import Scope
from .seen_lists import SeenList
from .terms import FREE, ChildTerms, Reserve

current_key: ContextVar[str | None] = ContextVar("idempotency_key", default=None)


def idempotency_key() -> str:
    """Inside a called function: a key that is the same for every attempt at this call, and for no other call."""
    key = current_key.get()
    if key is None:
        raise BadInput("idempotency_key() works only inside a function that ctx.call, acall or map is calling")
    return key


def idempotency_key_of(uid: str, step: int, key: str) -> str:
    return uid[:12] + digest_of(step, key)


@dataclass(eq=False, slots=True)
class Call:
    effect: Effect[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    clear: Tree  # the arguments before they were masked
    arguments: Tree
    digest: str
    key: str  # the digest, and this call's count among equal calls in its scope
    scope: Scope
    hidden: list[str] | None  # the secrets among the arguments, if they held any
    child: ChildTerms | None = None
    seen: SeenList | None = None  # the longest list among the arguments
    fingerprint: Fingerprint | None = None  # if it is cached
    began: int = 0  # on the step's own clock
    owner: object = None  # the task or thread that began it
    # These are found when it is first awaited or made.
    idempotency_key: str = ""
    place: str = ""  # the key under which it is in the order: its own, unless it has drifted
    forerunner: str = ""  # the key of the call that it has drifted from, while a person has yet to judge
    reserve: Reserve = FREE
    refusal: Exception | None = None  # what `reserve=` raised
    blocks_loop: bool = False
    # And these belong to its attempts.
    launched: float = 0.0
    not_before: float = 0.0
    waiting_since: float = 0.0
    lost_workers: int = 0
    twins: tuple[Future[None], ...] = ()  # equal calls that wait for its result
    error: BaseException | None = None

    @property
    def is_reserved(self) -> bool:
        """Whether its start is committed before it is made."""
        return bool(self.reserve.amount or self.reserve.is_unknown or self.effect.at_most_once or self.child)

    def invocation(self) -> Callable[[], Any]:
        """One attempt. Its result may be an awaitable."""
        args, kwargs = copied((self.args, self.kwargs)) if self.effect.mutates else (self.args, self.kwargs)
        return partial(_invoke, self.effect.fn, args, kwargs, self.idempotency_key, self.effect.timeout)

    def for_worker(self) -> Callable[[], Any]:
        """One attempt on an executor's worker, which has no event loop to hand an awaitable to."""
        return partial(_on_worker, self.invocation(), self.idempotency_key, self.effect.timeout)

    def pickled(self, dumps: Callable[[Any], bytes], destination: str) -> bytes:
        """One attempt for a worker in another process."""
        try:
            return dumps(self.for_worker())
        except Exception as error:
            why = f"{self.effect.name} cannot be sent to {destination} ({error!r})"
            raise ExecutorFault(BadInput(f"{why}. Make clients and connections inside it."), began=False) from error

    async def awaited(self, result: Awaitable[Any]) -> Any:
        return await _awaited(result, self.idempotency_key, self.effect.timeout)


def _invoke(fn: Callable[..., Any], args: Any, kwargs: Any, key: str, timeout: float | None) -> Any:
    token = current_key.set(key)
    try:
        if timeout is None or inspect.iscoroutinefunction(fn):
            return fn(*args, **kwargs)
        future = in_thread(partial(fn, *args, **kwargs))
        if not wait([future], timeout).done:
            raise TimedOut(f"no result within {timeout:g} s")
        return future.result()
    finally:
        current_key.reset(token)


async def _awaited(result: Awaitable[Any], key: str, timeout: float | None) -> Any:
    token = current_key.set(key)
    try:
        return await (result if timeout is None else _within(timeout, result))
    finally:
        current_key.reset(token)


async def _within(timeout: float, result: Awaitable[Any]) -> Any:
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            return await result
    except TimeoutError:
        if limit.expired():
            raise TimedOut(f"no result within {timeout:g} s") from None
        raise


def _on_worker(invocation: Callable[[], Any], key: str, timeout: float | None) -> Any:
    result = invocation()
    return asyncio.run(_awaited(result, key, timeout)) if inspect.isawaitable(result) else result
