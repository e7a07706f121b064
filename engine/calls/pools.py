"""`ctx.map` on an executor of the standard library, where a fault of the pool must not pass for the call's failure."""

import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from typing import Any

from ...events.errors import BadInput, LedgerError
from .call import Call, on_worker
from .cluster import Unusable
from .effect import Effect


def check(executor: Any, calls: Sequence[Call]) -> None:
    """Refuse, before anything is reserved, a map that could never start."""
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise BadInput(
            f"ctx.map takes one list of items, then an executor, such as ThreadPoolExecutor(4), not {executor!r:.60}."
            " For a function of several arguments, give tuples and star=True."
        )
    if calls and _has_processes(executor):
        try:
            pickle.dumps(_portable(calls[0].effect.fn))
        except Exception as error:
            advice = "Define it at the top level of a module, or use a ThreadPoolExecutor"
            raise BadInput(f"{calls[0].effect.name} cannot be sent to another process ({error}). {advice}.") from None


def attempt(executor: Executor, call: Call) -> Any:
    apart = _has_processes(executor)
    invocation = call.invocation(_portable(call.effect.fn) if apart else None)
    work = partial(on_worker, invocation, call.idempotency_key, call.effect.timeout)
    try:
        future = executor.submit(partial(_in_process, work) if apart else work)
    except RuntimeError as error:
        kind = LedgerError if isinstance(error, BrokenExecutor) else BadInput
        why = f"the executor would not take {call.effect.name} ({error}). Resume with one that is running."
        raise Unusable(kind(why), began=False) from error
    return future.result()


def _has_processes(executor: Executor) -> bool:
    module = sys.modules.get("concurrent.futures.process")  # importing it brings all of multiprocessing
    return module is not None and isinstance(executor, module.ProcessPoolExecutor)


@dataclass(frozen=True)
class _Behind:
    """The function behind the effect that has taken its name, as after `f = effect(f)`. Pickle cannot find that."""

    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _function_behind, (self.module, self.name)


def _named(module: str, name: str) -> Any:
    return reduce(getattr, name.split("."), import_module(module))


def _function_behind(module: str, name: str) -> Callable[..., Any]:
    return _named(module, name).fn


def _portable(fn: Any) -> Any:
    with suppress(AttributeError, ImportError):
        if isinstance(found := _named(fn.__module__, fn.__qualname__), Effect) and found.fn is fn:
            return _Behind(fn.__module__, fn.__qualname__)
    return fn


def _in_process(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        if _travels(error):
            raise
        # An error whose class needs more than a message, as API clients' do, would break the whole pool on arrival.
        fields = {name: value for name, value in vars(error).items() if _travels(value)}
        carried = _Carried(type(error), str(error), fields)
        carried.add_note(traceback.format_exc())
    raise carried  # with no cause, which would be pickled along with it once Dask has been imported


def _travels(value: Any) -> bool:
    with suppress(Exception):
        pickle.loads(pickle.dumps(value))
        return True
    return False


class _Carried(Exception):
    """Arrives as an error of the original's class, made without its `__init__`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, self.args


def _rebuilt(kind: type[Exception], message: str, fields: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = (message,)
    vars(error).update(fields)
    return error
