"""The shape of a loop's state, or of a call's result, as it is recorded."""

from typing import Any, cast

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from .tree import Tree, encode


class _ShapeOnly(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
        return {}


def schema_of(model: type[BaseModel]) -> Tree:
    """The model's JSON Schema without defaults and prose, neither of which changes what a stored state must meet."""
    return encode(_without_prose(model.model_json_schema(by_alias=False, schema_generator=_ShapeOnly)))


def schema_in(adapter: TypeAdapter[Any]) -> Tree:
    """The same, for the one item of a tuple."""
    schema = _without_prose(adapter.json_schema(by_alias=False, schema_generator=_ShapeOnly))
    return encode(schema["prefixItems"][0] | {key: schema[key] for key in schema.keys() & {"$defs"}})


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(item) for item in cast(list[Any], schema)]
    if not isinstance(schema, dict):
        return schema
    entries = cast(dict[str, Any], schema).items()
    # A field that is itself named "title" maps to a schema, not to text.
    return {k: _without_prose(v) for k, v in entries if k not in ("title", "description") or not isinstance(v, str)}
