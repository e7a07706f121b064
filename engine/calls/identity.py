"""What identifies a call: its function's name and its arguments, as they are recorded."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from hashlib import sha256
from typing import Any, cast

from pydantic import BaseModel

from ...events.errors import ValueRefused
from ...events.values.masking import Secrets, placeholder
from ...events.values.mutation import SCALARS
from ...events.values.tree import Tree, canonical, encode, fields_of, identical
from .effect import Effect

Found = Callable[[str, str], object]  # is told of a secret's name and value

DIGEST_LENGTH = 24
_parameters: dict[object, tuple[str, ...]] = {}


def digest_of(*parts: Tree) -> str:
    return sha256(canonical(parts)).hexdigest()[:DIGEST_LENGTH]


def arguments_of(effect: Effect[..., Any], args: Any, kwargs: Any, declared: Found) -> Tree:
    """A call's arguments as a tree. Each `SecretStr` among them is a placeholder, and `declared` is told of it."""
    given: dict[str, Any] = {"args": list(args)} | ({"kwargs": kwargs} if kwargs else {})
    fn: Any = effect.fn
    if isinstance(effect.fn, partial):  # what it binds tells it from another partial of the same function
        given["bound"] = {str(key): _if_data(value) for key, value in [*enumerate(fn.args), *fn.keywords.items()]}
    with suppress(ValueRefused):
        return encode(given, -2)
    given = _without_secrets(given | {"args": []}, "secret", declared, 0)
    named = zip(args, parameter_names(fn, len(args), "secret"), strict=True)
    given["args"] = [_without_secrets(arg, name, declared, 0) for arg, name in named]
    try:
        return encode(given, -2)
    except ValueRefused as refusal:
        why = f"{refusal.why}. Reach clients and connections through ctx.deps or a closure, not an argument"
        raise ValueRefused(why, f"{effect.name}(…){refusal.path}") from None


def encodes_as(items: list[Any], trees: list[Tree]) -> bool:
    """Whether `arguments_of` gives these trees for a list's items, whatever else is among the arguments."""
    with suppress(ValueRefused):
        stripped = _without_secrets(items, "", lambda _name, _value: None, 0)
        return identical(encode(items), trees) and identical(encode(stripped), trees)
    return False


def masked_arguments(effect: Effect[..., Any], arguments: Tree, secrets: Secrets, found: Found) -> Tree:
    """As they are recorded and compared. `found` is told of each credential that was not known before."""
    args = arguments["args"]
    named = zip(args, parameter_names(effect.fn, len(args), ""), strict=True)
    masked = {key: secrets.mask_credentials(tree, "", found) for key, tree in arguments.items() if key != "args"}
    return {"args": [secrets.mask_credentials(arg, name, found) for arg, name in named]} | masked


def copied(value: Any) -> Any:
    """A function gets a copy of its arguments: what is on record, whatever the phase's other branches do to them."""
    kind = value.__class__
    if kind in SCALARS:
        return value
    if kind is list or kind is tuple:
        items = [item if item.__class__ in SCALARS else copied(item) for item in value]
        return items if kind is list else tuple(items)
    if kind is dict:
        return {key: item if item.__class__ in SCALARS else copied(item) for key, item in value.items()}
    try:
        return deepcopy(value)
    except Exception:  # it holds a lock or the like, in a part that is not recorded
        return value


def changed_argument(
    effect: Effect[..., Any], args: Any, kwargs: Any, clear: Tree, is_intact: Callable[[Any], bool] | None
) -> str | None:
    """The name of one that no longer is as `arguments_of` first gave it. `is_intact` may vouch for one."""
    named = clear.get("kwargs", {})
    pairs = zip((*args, *kwargs.values()), (*clear["args"], *named.values()), strict=False)
    if all((is_intact and is_intact(value)) or _is_surely(value, tree) for value, tree in pairs):
        return None
    names = [name or str(place + 1) for place, name in enumerate(parameter_names(effect.fn, len(args), ""))]
    try:
        now = arguments_of(effect, args, kwargs, lambda _name, _value: None)
    except ValueRefused as refusal:
        return refusal.path.rpartition("(…).")[2]
    for name, old, new in zip(names, clear["args"], now["args"], strict=True):
        if old != new:
            return name
    return next((name for name, old in named.items() if old != now["kwargs"][name]), None)


def _is_surely(value: Any, tree: Tree) -> bool:
    """Whether a value still has this tree, where that is plain without encoding it."""
    kind = value.__class__
    if kind is not list and kind is not dict:
        return kind in SCALARS or isinstance(value, type)
    try:
        return value == tree
    except Exception:  # it holds an array, for which that has no one answer
        return False


def _if_data(value: Any) -> Any:
    with suppress(ValueRefused):
        encode(value)
        return value
    if hasattr(value, "get_secret_value") or isinstance(value, type):
        return value
    return f"<{value.__qualname__ if inspect.isroutine(value) else type(value).__name__}>"


def parameter_names(fn: Any, count: int, otherwise: str) -> tuple[str, ...]:
    """Of the first parameters."""
    code = None if hasattr(fn, "__wrapped__") else getattr(fn, "__code__", None)
    names = _parameters.get(key := (code, inspect.ismethod(fn)))
    if names is None:
        names = ()
        with suppress(ValueError, TypeError):
            names = tuple(inspect.signature(fn).parameters)
        if code:
            _parameters[key] = names
    return names[:count] + (otherwise,) * (count - len(names))


def _without_secrets(value: Any, name: str, declared: Found, depth: int) -> Any:
    if hasattr(type(value), "get_secret_value"):  # pyright: ignore[reportUnknownArgumentType]
        declared(name, revealed(value))
        return placeholder(name)
    if isinstance(value, type):  # such as the model that a client is to parse a reply into
        return f"<class {value.__qualname__.rpartition('<locals>.')[2]}>"
    if depth > 20:
        return value
    if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        value = fields_of(value)
    if isinstance(value, dict):
        entries = cast(dict[Any, Any], value).items()
        return {key: _without_secrets(item, str(key), declared, depth + 1) for key, item in entries}
    if isinstance(value, list | tuple):
        return [_without_secrets(item, name, declared, depth + 1) for item in cast(list[Any], value)]
    return value


def revealed(secret: Any) -> str:
    value = secret.get_secret_value()
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def inside(name: str, within: str) -> str:
    """The name of a call or a wait that a called function makes."""
    return f"{name}.in-{digest_of(within)[:10]}"
