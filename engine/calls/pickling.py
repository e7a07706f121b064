"""Pickles what goes to a process pool and what comes back, without changing how the host program pickles."""

# pyright: reportMissingTypeStubs=false, reportUnknownMemberType=false, reportUnknownVariableType=false

import io
import pickle
import sys
from functools import reduce
from pkgutil import resolve_name
from types import FunctionType, NoneType, TracebackType
from typing import Any

import cloudpickle
from tblib.pickling_support import pickle_exception, pickle_traceback, unpickle_exception

from .effect import Effect


class Pickler(cloudpickle.Pickler):
    """Sends by name whatever has one, since a pool's workers run the same program.

    cloudpickle alone would copy a script's function, or that of `f = effect(f)`, with the globals that it uses. The
    function could then use neither a module's client nor what the pool's `initializer` has set up.
    """

    @classmethod
    def dumps(cls, value: Any) -> bytes:
        cls(stream := io.BytesIO()).dump(value)
        return stream.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            module: Any = sys.modules.get(obj.__module__)
            named: Any = reduce(lambda owner, name: getattr(owner, name, None), obj.__qualname__.split("."), module)
            if named is obj:
                return NotImplemented
            if isinstance(named, Effect) and named.fn is obj:
                return resolve_name, (f"{obj.__module__}:{obj.__qualname__}.fn",)
        return super().reducer_override(obj)


class ErrorPickler(Pickler):
    """Sends an error with its traceback and causes. A lock, socket or the like that it holds arrives as None."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            return super().reducer_override(obj)
        if isinstance(obj, TracebackType):
            return pickle_traceback(obj)
        if isinstance(obj, BaseException):
            if isinstance(type(obj).__init__, FunctionType):
                return pickle_exception(obj)
            # tblib would skip `__init__`, without which a built-in error such as UnicodeDecodeError has no message.
            make, args, *state = obj.__reduce__()
            chain = obj.__cause__, obj.__traceback__, obj.__context__, obj.__suppress_context__
            return unpickle_exception, (make, args, *chain), *state
        try:
            reducer = self.dispatch_table.get(obj.__class__)
            return reducer(obj) if reducer else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            return NoneType, ()
