"""One call: what identifies it, how its function is invoked, and what its failure looks like."""

import asyncio
import inspect
import os
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import dropwhile
from typing import Any, cast

from pydantic import BaseModel

from ..events import BadInput, LedgerError, Secrets, ValueRefused
from ..events.models import Failure
from ..events.secrets import placeholder
from ..events.tree import Tree, canonical, encode, fields_of
from ..projections.spend import NOTHING, Spend
from .effect import Effect
from .threads import in_thread

_ENGINE = os.path.dirname(__file__) + os.sep
_LONGEST_TEXT = 20_000  # characters of an error's message or traceback

current_key: ContextVar[str | None] = ContextVar("idempotency_key", default=None)


def idempotency_key() -> str:
    """Inside a called function: a key that is the same for every attempt at this call, and for no other call."""
    key = current_key.get()
    if key is None:
        raise BadInput("idempotency_key() works only inside a function that ctx.call, acall or map is calling")
    return key


class CallFailed(LedgerError):
    """What a failed call raises in its phase, live and replayed alike. `type` is the name of the original's class."""

    def __init__(self, name: str, type: str, message: str) -> None:
        super().__init__(name, type, message)
        self.name, self.type, self.message = name, type, message

    def __str__(self) -> str:
        return f"the call to {self.name} failed with {self.type}" + (f": {self.message}" if self.message else "")


class TimedOut(TimeoutError):
    """The effect's own timeout passed. Unlike after any other error, the work may still be going on."""


TimedOut.__name__ = "TimeoutError"


@dataclass(eq=False, slots=True)
class Call:
    effect: Effect[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: Tree
    digest: str
    key: str  # the digest, and this call's count among equal calls in the step
    idempotency_key: str
    step: int
    began: int  # on the step's own clock, which ticks as calls begin and end
    reserve: Spend = NOTHING
    launched: float = 0.0
    not_before: float = 0.0
    error: BaseException | None = None

    def invocation(self, stand_in: Any = None) -> Callable[[], Any]:
        """One attempt, as something that can be sent to another process."""
        fn = self.effect.fn if stand_in is None else stand_in
        return partial(_invoke, fn, self.args, self.kwargs, self.idempotency_key, self.effect.timeout)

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
    token, limit = current_key.set(key), asyncio.timeout(timeout)
    try:
        async with limit:
            return await result
    except TimeoutError:
        if limit.expired():
            raise TimedOut(f"no result within {timeout:g} s") from None
        raise
    finally:
        current_key.reset(token)


def on_worker(invocation: Callable[[], Any], key: str, timeout: float | None) -> Any:
    """An attempt on an executor's worker, which has no event loop to hand an awaitable to."""
    result = invocation()
    return asyncio.run(_awaited(result, key, timeout)) if inspect.isawaitable(result) else result


def digest_of(*parts: Tree) -> str:
    return sha256(canonical(parts)).hexdigest()[:24]


def arguments_of(effect: Effect[..., Any], args: Any, kwargs: Any, secrets: Secrets) -> Tree:
    """A call's arguments as they are recorded and compared, with placeholders for secrets."""
    given: dict[str, Any] = {"args": list(args)} | ({"kwargs": kwargs} if kwargs else {})
    fn: Any = effect.fn
    if isinstance(effect.fn, partial):  # what it binds tells it from another partial of the same function
        given["bound"] = {str(key): _if_data(value) for key, value in [*enumerate(fn.args), *fn.keywords.items()]}
    try:
        tree = encode(given, -2)
    except ValueRefused:
        given = _without_secrets(given | {"args": []}, "secret", secrets, 0)
        given["args"] = [_without_secrets(arg, name, secrets, 0) for arg, name in zip(args, _names(fn), strict=False)]
        try:
            tree = encode(given, -2)
        except ValueRefused as refusal:
            why = f"{refusal.why}. Reach clients and connections through ctx.deps or a closure, not an argument"
            raise ValueRefused(why, f"{effect.name}(…){refusal.path}") from None
    return secrets.mask(tree)


def _if_data(value: Any) -> Any:
    with suppress(ValueRefused):
        encode(value)
        return value
    if hasattr(value, "get_secret_value") or isinstance(value, type):
        return value
    return f"<{value.__qualname__ if inspect.isroutine(value) else type(value).__name__}>"


def _names(fn: Any) -> Any:
    with suppress(ValueError, TypeError):
        yield from inspect.signature(fn).parameters
    while True:
        yield "secret"


def _without_secrets(value: Any, name: str, secrets: Secrets, depth: int) -> Any:
    if hasattr(type(value), "get_secret_value"):  # pyright: ignore[reportUnknownArgumentType]
        secret = value.get_secret_value()
        secrets.add(secret.decode(errors="surrogateescape") if isinstance(secret, bytes) else str(secret), name)
        return placeholder(name)
    if isinstance(value, type):  # such as the model that a client is to parse a reply into
        return f"<class {value.__qualname__.rpartition('<locals>.')[2]}>"
    if depth > 20:
        return value
    if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        value = fields_of(value)
    if isinstance(value, dict):
        entries = cast(dict[Any, Any], value).items()
        return {key: _without_secrets(item, str(key), secrets, depth + 1) for key, item in entries}
    if isinstance(value, list | tuple):
        return [_without_secrets(item, name, secrets, depth + 1) for item in cast(list[Any], value)]
    return value


def failure_of(error: BaseException, secrets: Secrets) -> Failure:
    """An error as it is recorded. Secrets are masked before the text is cut, so that no part of one is left."""

    def clean(text: str) -> str:
        text = secrets.mask_text(text).encode(errors="backslashreplace").decode()
        half = _LONGEST_TEXT // 2
        return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}"

    secrets.scan()
    trace = traceback.TracebackException.from_exception(error)
    if theirs := list(dropwhile(lambda frame: frame.filename.startswith(_ENGINE), trace.stack)):
        trace.stack[:] = theirs  # how the engine got to the user's code tells them nothing
    return Failure(type=type(error).__name__, message=clean(str(trace)), traceback=clean("".join(trace.format())))
