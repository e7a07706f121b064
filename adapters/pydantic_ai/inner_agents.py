"""Finds the agents that a tool may run. The framework has no hook for agents that it was not told of."""

import gc
import inspect
from collections.abc import Iterator
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from pydantic_ai import Agent

_DEPTH = 4  # references from the tool or the deps
_BREADTH = 200  # that are followed from one object
_MOST = 5000  # objects looked at


def agents_within_reach(function: Any, deps: Any) -> Iterator[Agent[Any, Any]]:
    """Those that the deps hold, or that the function or its module's helpers name."""
    module = getattr(function, "__module__", None)
    found: list[tuple[Any, int]] = [(function, 0), (deps, 0)]
    seen = {id(function), id(deps)}
    for value, depth in found:
        if issubclass(type(value), Agent):  # pyright: ignore[reportUnknownArgumentType]
            yield cast(Agent[Any, Any], value)
        elif depth < _DEPTH and len(found) < _MOST:
            for held in _held_by(value, module):
                if id(held) not in seen:
                    seen.add(id(held))
                    found.append((held, depth + 1))


def _held_by(value: Any, module: str | None) -> Iterator[Any]:
    if type(value) is MethodType:
        yield from (value.__self__, value.__func__)
    elif type(value) is FunctionType and value.__module__ == module:
        function = inspect.unwrap(value)
        names, scope = set(_names(function.__code__)), function.__globals__
        named = [scope[name] for name in names & scope.keys()] + gc.get_referents(*function.__closure__ or ())
        yield from [*named, *(function.__defaults__ or ())]
        for each in named:
            if type(each) is ModuleType:  # as in `team.helper.run(...)`
                yield from (vars(each)[name] for name in names & vars(each).keys())
    elif not inspect.isroutine(value) and not isinstance(value, ModuleType | type):
        yield from islice(filter(gc.is_tracked, gc.get_referents(value)), _BREADTH)


def _names(code: CodeType) -> Iterator[str]:
    """With those in its comprehensions, lambdas and inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
