"""What identifies code, so that a change to a loop's phases or to a cached function is noticed."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any, cast

from ...events.values.masking import Secrets
from .effect import Effect


def code_of(phases: Iterable[Any], *, closures: bool = True) -> str:
    """A digest of the phases' bytecode, with the constants and the functions of their own module that they use.

    Comments and layout play no part. Another version of Python gives another digest, which does no harm.
    """
    digest = sha256(sys.version[:4].encode())
    seen, secrets = set[int](), Secrets()
    for phase in phases:
        for part in _parts(phase, getattr(phase, "__module__", None), seen, closures):
            digest.update(secrets.mask_text(part).encode(errors="backslashreplace"))
    return digest.hexdigest()[:16]


def _parts(value: Any, module: str | None, seen: set[int], closures: bool) -> Iterator[str]:
    if isinstance(value, Effect):
        value = cast(Effect[..., Any], value).fn
    value = getattr(value, "__func__", value) if callable(value) else value
    if isinstance(value, str | bytes | float) or value is None:
        yield repr(value)
    elif isinstance(value, int):
        yield hex(value)
    elif isinstance(value, tuple | frozenset):
        parts = ["".join(_parts(item, module, seen, closures)) for item in cast(Iterable[Any], value)]
        yield from sorted(parts) if isinstance(value, frozenset) else parts
    elif isinstance(value, CodeType):
        yield value.co_code.hex() + repr(value.co_names)
        yield from _parts(
            tuple(c for c in value.co_consts if not (isinstance(c, str) and "<locals>" in c)), module, seen, closures
        )
    elif isinstance(value, FunctionType) and value.__module__ == module and id(value) not in seen:
        seen.add(id(value))
        used = [value.__globals__.get(name) for name in names_in(value.__code__) if _is_fixed(name, value)]
        for cell in (closures and value.__closure__) or ():
            with suppress(ValueError):  # not filled yet
                used.append(cell.cell_contents)
        yield from _parts((value.__code__, value.__defaults__, *used), module, seen, closures)


def _is_fixed(name: str, function: FunctionType) -> bool:
    return name.isupper() or callable(function.__globals__.get(name))


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
