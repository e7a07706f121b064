"""pydantic's core schemas for loopledger's own records and dataclasses, straight from their annotations.

pydantic would take ten times as long to work out the same, since it looks for much that these classes do not have, and
every process pays for that before it can read its first event or snapshot.
"""

import dataclasses
from collections.abc import Callable
from functools import cache, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainSerializer, PlainValidator, StringConstraints
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

CONFIG = core_schema.CoreConfig(extra_fields_behavior="forbid", ser_json_inf_nan="strings", ser_json_bytes="hex")

_SIMPLE: dict[Any, Callable[..., CoreSchema]] = {
    Any: core_schema.any_schema,
    str: core_schema.str_schema,
    int: core_schema.int_schema,
    float: core_schema.float_schema,
    bool: core_schema.bool_schema,
    bytes: core_schema.bytes_schema,
    list: core_schema.list_schema,
    dict: core_schema.dict_schema,
}


@cache
def schema_for(kind: Any) -> CoreSchema:
    """A dataclass must be given all its fields."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in _SIMPLE:
        return _SIMPLE[origin](*map(schema_for, parts))
    if origin is Annotated:
        return reduce(_annotated, parts[1:], schema_for(parts[0]))
    if origin is Literal:
        return core_schema.literal_schema(list(parts))
    if origin is tuple:
        items = [schema_for(part) for part in parts if part is not ...]
        return core_schema.tuple_schema(items, variadic_item_index=0 if ... in parts else None)
    if origin in (Union, UnionType):
        choices: list[Any] = [schema_for(part) for part in parts if part is not NoneType]
        schema = core_schema.union_schema(choices)
        return core_schema.nullable_schema(schema) if NoneType in parts else schema
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {name: core_schema.model_field(_with_default(field)) for name, field in kind.model_fields.items()}
        return core_schema.model_schema(kind, core_schema.model_fields_schema(fields), config=CONFIG)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        types = {field.name: field.type for field in dataclasses.fields(kind)}
        arguments = [core_schema.dataclass_field(name, schema_for(each)) for name, each in types.items()]
        inner = core_schema.dataclass_args_schema(kind.__name__, arguments)
        return core_schema.dataclass_schema(kind, inner, list(types), slots="__slots__" in vars(kind), config=CONFIG)
    raise NotImplementedError(cast(object, kind))


def _annotated(schema: Any, note: Any) -> Any:
    if type(note) is BeforeValidator:
        return core_schema.no_info_before_validator_function(cast(Any, note.func), schema)
    if type(note) is PlainValidator:
        return core_schema.no_info_plain_validator_function(
            cast(Any, note.func), serialization=schema.get("serialization")
        )
    if type(note) is PlainSerializer:
        return schema | {"serialization": core_schema.plain_serializer_function_ser_schema(note.func)}
    if type(note) is StringConstraints and note == StringConstraints(pattern=note.pattern):
        return schema | {"pattern": note.pattern}
    raise NotImplementedError(note)


def _with_default(field: FieldInfo) -> CoreSchema:
    schema = schema_for(field.rebuild_annotation())
    return schema if field.is_required() else core_schema.with_default_schema(schema, default=field.default)
