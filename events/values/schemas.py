"""Looks inside pydantic's core schemas."""

from collections.abc import Iterator
from typing import Any, cast

# These hold a user's own values, which may look like schemas.
_VALUES = frozenset({"default", "metadata", "expected", "members", "custom_error_context"})


def nodes(schema: Any, kind: str) -> Iterator[dict[str, Any]]:
    """The parts of a core schema, at any depth, whose `type` is `kind`."""
    if isinstance(schema, list | tuple):
        for part in cast(list[Any], schema):
            yield from nodes(part, kind)
    elif isinstance(schema, dict):
        node = cast(dict[str, Any], schema)
        is_schema = isinstance(node.get("type"), str)  # or else its keys are names of fields, or a union's tags
        if is_schema and node["type"] == kind:
            yield node
        yield from nodes([part for key, part in node.items() if not (is_schema and key in _VALUES)], kind)
