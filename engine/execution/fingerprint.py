"""What identifies a loop's code and its state's shape, so that a change between two runners is noticed."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any, cast

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from ...events.values.tree import Tree, encode
from ..calls.effect import Effect


def code_of(phases: Iterable[Any]) -> str:
    """A digest of the phases' bytecode, with the constants and the functions of their own module that they use.

    Comments and layout play no part. Another version of Python gives another digest, which does no harm.
    """
    digest = sha256(sys.version[:4].encode())
    seen: set[int] = set()
    for phase in phases:
        for part in _parts(phase, getattr(phase, "__module__", None), seen):
            digest.update(part.encode(errors="backslashreplace"))
    return digest.hexdigest()[:16]


def _parts(value: Any, module: str | None, seen: set[int]) -> Iterator[str]:
    if isinstance(value, Effect):
        value = cast(Effect[..., Any], value).fn
    value = getattr(value, "__func__", value) if callable(value) else value
    if isinstance(value, str | bytes | float) or value is None:
        yield repr(value)
    elif isinstance(value, int):
        yield hex(value)
    elif isinstance(value, tuple | frozenset):
        parts = ["".join(_parts(item, module, seen)) for item in cast(Iterable[Any], value)]
        yield from sorted(parts) if isinstance(value, frozenset) else parts
    elif isinstance(value, CodeType):
        yield value.co_code.hex() + repr(value.co_names)
        yield from _parts(
            tuple(c for c in value.co_consts if not (isinstance(c, str) and "<locals>" in c)), module, seen
        )
    elif isinstance(value, FunctionType) and value.__module__ == module and id(value) not in seen:
        seen.add(id(value))
        used = [value.__globals__.get(name) for name in _names(value.__code__) if _is_fixed(name, value)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not filled yet
                used.append(cell.cell_contents)
        yield from _parts((value.__code__, value.__defaults__, *used), module, seen)


def _is_fixed(name: str, function: FunctionType) -> bool:
    return name.isupper() or callable(function.__globals__.get(name))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _ShapeOnly(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
        return {}


def schema_of(model: type[BaseModel]) -> Tree:
    """The model's JSON Schema without defaults and prose, neither of which changes what a stored state must meet."""
    return encode(_without_prose(model.model_json_schema(by_alias=False, schema_generator=_ShapeOnly)))


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(item) for item in cast(list[Any], schema)]
    if not isinstance(schema, dict):
        return schema
    entries = cast(dict[str, Any], schema).items()
    # A field that is itself named "title" maps to a schema, not to text.
    return {k: _without_prose(v) for k, v in entries if k not in ("title", "description") or not isinstance(v, str)}
