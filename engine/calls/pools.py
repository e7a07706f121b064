"""`ctx.map` on an executor of the standard library, where a fault of the pool must not pass for the call's failure."""

import pickle
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from ...events.errors import BadInput, LedgerError
from .call import Call
from .failure import ExecutorFault


def check(executor: Any) -> None:
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise BadInput(
            f"ctx.map takes one list of items, then an executor, such as ThreadPoolExecutor(4), not {executor!r:.60}."
            " For a function of several arguments, give tuples and star=True."
        )


def attempt(executor: Executor, call: Call) -> Any:
    name = call.effect.name
    if isinstance(executor, ThreadPoolExecutor):  # an awaitable comes back as it is
        return _result(executor, name, partial(copy_context().run, call.invocation()))
    if not _has_processes(executor):
        return _result(executor, name, call.for_worker())
    from .pickling import Pickler  # cloudpickle and tblib are loaded only for a process pool

    pickled = call.pickled(Pickler.dumps, "another process")
    outcome = _result(executor, name, partial(_in_process, name, pickled))
    try:
        result, error = pickle.loads(outcome)
    except Exception as problem:
        why = f"what {name} returned or raised cannot be read outside its process ({problem!r:.200})."
        raise ExecutorFault(LedgerError(why), began=True) from problem
    if error is not None:
        raise error
    return result


def _result(executor: Executor, name: str, work: Callable[[], Any]) -> Any:
    try:
        future = executor.submit(work)
    except RuntimeError as error:
        kind = LedgerError if isinstance(error, BrokenExecutor) else BadInput
        why = f"the executor would not take {name} ({error}). Resume with one that is running."
        raise ExecutorFault(kind(why), began=False) from error
    return future.result()


def _has_processes(executor: Executor) -> bool:
    module = sys.modules.get("concurrent.futures.process")  # importing it brings all of multiprocessing
    return module is not None and isinstance(executor, module.ProcessPoolExecutor)


def _in_process(name: str, pickled: bytes) -> bytes:
    """Takes and gives bytes, since anything that the pool itself fails to unpickle breaks it for every call."""
    from .pickling import ErrorPickler, Pickler

    try:
        work = pickle.loads(pickled)
    except Exception as error:
        why = f"the pool's workers cannot load {name} ({error!r:.200}). Define it in a module that they can import."
        raise ExecutorFault(BadInput(why), began=False) from None
    try:
        return Pickler.dumps((work(), None))
    except Exception as error:
        return ErrorPickler.dumps((None, error))
