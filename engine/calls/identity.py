"""What identifies a call: its function's name and its arguments, as they are recorded."""

import inspect
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, cast

from pydantic import BaseModel

from ...events.errors import ValueRefused
from ...events.values.masking import Secrets, placeholder
from ...events.values.tree import Tree, canonical, encode, fields_of
from .effect import Effect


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
