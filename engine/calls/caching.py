"""What `cache=True` needs to know besides a call's name and values: their types, and which function it is.

A function is its code and what it holds: its closure, its object's attributes, a partial's arguments. What cannot be
compared by value, and any secret, gets a random token that lasts as long as the process, so that it is a miss in the
next. A function with an explicit name is taken at its word for all that is neither a plain value nor a secret.
"""

import secrets as randomness
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

from pydantic import BaseModel

from ...events.errors import ValueRefused
from ...events.values.masking import Secrets
from ...events.values.mutation import SCALARS
from ...events.values.tree import Tree, encode, fields_of
from .effect import Effect
from .fingerprint import code_of
from .identity import digest_of, revealed

_REMEMBERED = 10_000
_FIXED = tuple, frozenset, Enum
_Place = tuple[int, str]  # the id of what holds a value, and the value's name there
_tokens: dict[object, tuple[object, str]] = {}
# What a function has been seen to change itself, such as a count of its calls, keeps the value that it first had.
_own_state: dict[_Place, tuple[object, Tree]] = {}
_lock = threading.Lock()


class Held(NamedTuple):
    holder: object
    value: Tree


class Fingerprint:
    def __init__(self, effect: Effect[..., Any], values: Any, hidden: list[str], secrets: Secrets) -> None:
        """`values` are the call's arguments, and `hidden` the secrets among them."""
        self._effect, self._secrets = effect, secrets
        self._code: list[str] = []
        self._held = self._look()
        held = [(name, each.value) for (_, name), each in self._held.items()]
        self.digest = digest_of(self._code, held, list(_types(values)), [_token(each, each) for each in hidden])

    def note_own_changes(self) -> None:
        """After the call."""
        now = self._look()
        for place, before in self._held.items():
            if place not in now or now[place].value != before.value:
                _remember(_own_state, place, before)
        for place in now.keys() - self._held.keys():
            _remember(_own_state, place, (now[place].holder, _ABSENT))

    def _look(self) -> dict[_Place, Held]:
        self._code, self._seen = [], set[int]()
        found: dict[_Place, Held] = {}
        for function in (self._effect.fn, *self._effect.readers):
            for holder, name, value in self._parts(function):
                place = id(holder), name
                tree = _own_state[place][1] if place in _own_state else self._described(name, value)
                if tree is not _ABSENT:
                    found[place] = Held(holder, tree)
        return found

    def _parts(self, function: Any) -> Iterator[tuple[object, str, Any]]:
        """Notes the code, and gives the rest."""
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        held: list[tuple[object, str, Any]] = []
        if isinstance(function, Effect | partial):
            inner = cast(Any, function)
            bound = [*enumerate(inner.args), *inner.keywords.items()] if isinstance(function, partial) else []
            held = [(inner, "", getattr(inner, "func", None) or inner.fn), *((inner, str(n), v) for n, v in bound)]
        elif isinstance(function, FunctionType):
            self._code += [f"{function.__module__}.{function.__qualname__}", code_of([function], closures=False)]
            defaults = [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
            held = [(function, str(name), value) for name, value in defaults]
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # not filled yet
                    held.append((cell, name, cell.cell_contents))
        elif isinstance(function, type):
            self._code.append(_qualified(function))
        else:
            owner: Any = getattr(function, "__self__", function)
            method: Any = getattr(function, "__func__", None) or type(function).__call__
            self._code += [str(getattr(function, "__qualname__", "")), _qualified(owner.__class__)]
            held = [(owner, "", method)] if isinstance(method, FunctionType) else []
            if hasattr(owner, "__dict__") and not isinstance(owner, ModuleType | type):
                attributes: dict[str, Any] = owner.__dict__.copy()
                held += [(owner, name, value) for name, value in attributes.items()]
            else:
                yield owner, "self", owner
        for holder, name, value in held:
            if isinstance(value, FunctionType | MethodType | BuiltinFunctionType | partial | Effect):
                yield from self._parts(value)
            else:
                yield holder, name, value

    def _described(self, name: str, value: Any) -> Tree:
        if isinstance(value, ModuleType | type):
            return _qualified(value) if isinstance(value, type) else value.__name__
        if hasattr(value.__class__, "get_secret_value"):
            return _token(revealed(value), None)
        if self._effect.named and not (type(value) in SCALARS or issubclass(value.__class__, _FIXED)):
            return _ABSENT
        try:
            tree = encode(value)
        except (ValueRefused, RuntimeError):  # the second if another thread is changing it
            return _ABSENT if self._effect.named else _token(id(value), value)
        if self._secrets.mask_credentials(tree, name, lambda _name, _value: None) != tree:
            return _token(digest_of(tree), None)
        return digest_of(tree, list(_types(value)))


_ABSENT: Any = object()


def _token(key: object, keep: object) -> str:
    """`keep` is kept alive, so that no other object gets its id."""
    return (_tokens.get(key) or _remember(_tokens, key, (keep, randomness.token_hex(8))))[1]


def _remember(table: dict[Any, Any], key: object, entry: Any) -> Any:
    with _lock:
        if len(table) >= _REMEMBERED:
            del table[next(iter(table))]
        return table.setdefault(key, entry)


def _qualified(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _types(value: Any, depth: int = 0) -> Iterator[str]:
    """Those that the recorded form of a value leaves out."""
    kind: type = value.__class__
    if kind in SCALARS or depth > 100:
        return
    if kind not in (list, dict):
        yield _qualified(value if isinstance(value, type) else kind)
    if isinstance(value, BaseModel) or (hasattr(kind, "__dataclass_fields__")):
        value = fields_of(value)
    if isinstance(value, dict | list | tuple):
        items = cast(Any, value).values() if isinstance(value, dict) else cast(Any, value)
        for place, item in enumerate(items):
            yield from (f"{place} {name}" for name in _types(item, depth + 1))
