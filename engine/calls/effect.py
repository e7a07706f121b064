"""A call's terms: what it reserves and costs, how it is retried, and the type of its result."""

import dataclasses
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from numbers import Real
from typing import Any, Generic, ParamSpec, TypeVar, cast

from pydantic import PydanticUndefinedAnnotation, PydanticUserError

from ...events.errors import BadInput
from ...events.values.codec import Codec
from ...projections import Spend

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_SELF: Any = vars(typing)["Self"]

Amount = float | Spend
Errors = type[Exception] | tuple[type[Exception], ...]


@dataclass(frozen=True, eq=False)
class Effect(Generic[P, R]):
    """A function together with its price, retries and timeout. Make one with `effect`.

    Attributes:
        fn: The function.
        name: The name that its calls are recorded under.
    """

    fn: Callable[..., Any]
    name: str
    reserve: Amount | Callable[..., Amount | None] | None = None
    cost: Amount | Callable[[Any], Amount | None] | None = None
    failed_cost: Callable[[Exception], Amount | None] | None = None
    retries: int = 0
    retry_on: Errors = Exception
    backoff: float = 0.25
    timeout: float | None = None
    at_most_once: bool = False
    cache: bool = False
    key: Callable[..., Any] | None = None
    mutates: bool = False
    error_in: Callable[[Any], str | None] | None = None
    always_redo: bool = False
    named: bool = False  # its name was given
    returns: Any = None
    readers: tuple[Callable[[Any], Any], ...] = ()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function directly with `args` and `kwargs`. Nothing is recorded, charged or retried."""
        return self._read(self.fn(*args, **kwargs))

    def then(self, read: Callable[[Any], T]) -> "Effect[P, T]":
        """The same effect, but recording and returning `read(result)`, as for a result that cannot be stored.

        The cost is still worked out from the original result.
        """
        return cast(Effect[P, T], dataclasses.replace(self, readers=(*self.readers, read), returns=None))

    def _read(self, result: Any) -> Any:
        return reduce(lambda value, read: read(value), self.readers, result)

    @cached_property
    def result_type(self) -> Any:
        """The declared type of the recorded result; `Any` if there is none, and then only JSON values pass."""
        declared = self.returns if self.returns is not None else _annotation((self.fn, *self.readers)[-1])
        return _storable(declared, self.name)


def effect(
    fn: Callable[P, R],
    *,
    reserve: Amount | Callable[..., Amount | None] | None = None,
    cost: Amount | Callable[[Any], Amount | None] | None = None,
    failed_cost: Callable[[Exception], Amount | None] | None = None,
    retries: int | None = None,
    retry_on: Errors | None = None,
    backoff: float | None = None,
    timeout: float | None = None,
    at_most_once: bool | None = None,
    cache: bool | None = None,
    key: Callable[..., Any] | None = None,
    mutates: bool | None = None,
    error_in: Callable[[Any], str | None] | None = None,
    always_redo: bool | None = None,
    returns: Any = None,
    name: str | None = None,
) -> Effect[P, R]:
    """Give a function a price, retries, a timeout and other terms, for use with `ctx.call`.

    An amount is a number of US dollars, or a `Spend` of dollars and tokens.

    Args:
        fn: A plain or async function. Given an effect, the terms that are not set here are kept.
        reserve: The most that a call can cost: an amount, or a function of the arguments. It is set aside before the
            call starts.
        cost: What a call did cost: an amount, or a function of the result. By default, the reserve.
        failed_cost: What a failed attempt cost, as a function of the error. By default, or if it gives `None`, the
            reserve.
        retries: How many more attempts to make after a failure. By default, none.
        retry_on: The exception classes to retry. By default, all.
        backoff: The wait before the first retry, by default 0.25 seconds. It doubles each time, up to 60. An error with
            a `retry_after` in seconds sets its own wait, and one of over an hour ends the retries.
        timeout: Seconds for each attempt, after which it fails with `TimeoutError`. An async function is cancelled. A
            plain one cannot be, so it goes on in its thread and its result is ignored.
        at_most_once: Never repeat a call that may have happened. If it is cut off, times out or gives a result that
            cannot be stored, the run asks a person.
        cache: Reuse a successful result when the same run makes the same call again.
        key: A function of the arguments that identifies a call in their place, as for a prompt that holds the time. The
            arguments are still recorded.
        mutates: Allow the function to change its copy of the arguments. The phase does not see the change.
        error_in: A function of the result that returns a message if the result stands for a failure, as an exit status
            can. The attempt is then recorded as failed, and the phase still gets the result.
        always_redo: Have a fork make the call again rather than reuse its result, as for one that writes a file.
        returns: The result's type. By default, the function's return annotation.
        name: The name to record calls under. By default, the function's.
    """
    terms = {term: value for term, value in locals().items() if term != "fn" and value is not None}
    if not callable(fn):
        raise BadInput(
            f"a call needs a function, not a {type(fn).__name__}. Write ctx.call(fn, x), not ctx.call(fn(x))."
        )
    base = cast(Effect[P, R], fn) if isinstance(fn, Effect) else cast(Effect[P, R], Effect(fn, _name(fn)))
    if not terms:
        return base
    if isinstance(retry_on, list):
        terms["retry_on"] = tuple(cast(Any, retry_on))
    made = dataclasses.replace(base, **terms, named=base.named or name is not None)
    _check(made)
    return made


def typing_advice(terms: Effect[..., Any]) -> str:
    """What to do about a result that is not JSON, where no type could be found for it."""
    fn = _inner((terms.fn, *terms.readers)[-1])
    written = terms.returns or getattr(fn, "__annotations__", {}).get("return", Any)
    if written in (Any, "Any", object, "object"):
        return "Annotate the function's return type, or give effect(returns=)"
    causes = "it is local or imported only for type checkers, or holds a TypedDict not from typing_extensions"
    return f"Its type {written!r} cannot be used at run time: {causes}. Give effect(returns=) one that can"


def as_spend(amount: Any) -> Spend:
    return amount if isinstance(amount, Spend) else Spend(amount)


def _check(made: Effect[..., Any]) -> None:
    terms: Any = made
    for amount in (made.reserve, made.cost):
        if amount is not None and not callable(amount):
            as_spend(amount)
    errors: tuple[Any, ...] = made.retry_on if isinstance(made.retry_on, tuple) else (made.retry_on,)
    problems = {
        "name= must be text": not isinstance(terms.name, str),
        "retries= must be a whole number of 0 or more": not isinstance(terms.retries, int) or terms.retries < 0,
        "timeout= must be a number of seconds above 0": terms.timeout is not None
        and not (isinstance(terms.timeout, Real) and float(terms.timeout) > 0),
        "backoff= must be a number of seconds, 0 or more": not (isinstance(terms.backoff, Real) and made.backoff >= 0),
        "retry_on= takes exception classes": not all(isinstance(e, type) and issubclass(e, Exception) for e in errors),
        "key= must be a function of the arguments": not (terms.key is None or callable(terms.key)),
        "error_in= must be a function of the result": not (terms.error_in is None or callable(terms.error_in)),
        "a call that is at_most_once cannot also be always_redo": made.at_most_once and made.always_redo,
        "a call that is at_most_once cannot also have retries": made.at_most_once and made.retries,
    }
    for problem, found in problems.items():
        if found:
            raise BadInput(f"effect {made.name!r}: {problem}")


def _inner(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = cast(Any, fn).func
    return fn


def _name(fn: Any) -> str:
    fn = _inner(fn)
    return str(getattr(fn, "__qualname__", type(fn).__qualname__)).rpartition("<locals>.")[2]


def _annotation(fn: Any) -> Any:
    fn = _inner(fn)
    if isinstance(fn, Effect):
        return fn.result_type
    if isinstance(fn, type):
        return fn
    owner: Any = getattr(fn, "__self__", fn)
    fn = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)
    try:
        written = getattr(fn, "__annotations__", {}).get("return", Any)
        if isinstance(written, type):
            return written
        cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        enclosing = {name: cell.cell_contents for name, cell in cells}
        only_return = types.SimpleNamespace(__annotations__={"return": written})
        declared = typing.get_type_hints(only_return, fn.__globals__, enclosing, include_extras=True)["return"]
        return (owner if isinstance(owner, type) else owner.__class__) if declared is _SELF else declared
    except (NameError, AttributeError, ValueError):  # a name that exists for type checkers alone
        return Any


def _storable(declared: Any, name: str) -> Any:
    """Of a union, only the members that can be stored: an API client's may include a stream."""
    origin = typing.get_origin(declared)
    if origin in (Awaitable, Coroutine):
        return _storable(typing.get_args(declared)[-1], name)
    if declared in (Any, object) or isinstance(declared, TypeVar):
        return Any
    members: list[Any] = []
    for member in typing.get_args(declared) if origin in (typing.Union, types.UnionType) else [declared]:
        try:
            codec_for(member)
            members.append(member)
        except PydanticUndefinedAnnotation as error:
            advice = "Define it at the top level of a module"
            raise BadInput(f"{name} returns {declared!r}, which uses {error.name}, out of reach. {advice}.") from None
        except PydanticUserError as error:
            if error.code == "typed-dict-version":  # pydantic needs Python 3.12 for typing's; its values are JSON
                return Any
    if not members:
        raise BadInput(
            f"{name} returns {declared!r}, which cannot be stored. Return data, or use effect(...).then(read)."
        )
    return reduce(lambda union, member: union | member, members)


def codec_for(declared: Any) -> Codec:
    try:
        return _codec(declared, repr(declared))  # `int | str` equals `str | int`, yet they validate differently
    except TypeError as error:
        if isinstance(error, PydanticUserError):
            raise
        return Codec(declared)  # not hashable


@lru_cache(maxsize=1024)
def _codec(declared: Any, _spelling: str) -> Codec:
    return Codec(declared)
