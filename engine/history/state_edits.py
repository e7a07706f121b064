"""A fork's changes to the state, each at a field or at a dotted path into one, checked without the loop's code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...events.errors import BadInput, near
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.tree import Tree, decode, encode_at, tag_of
from ...events.values.untagged import jsonable
from ...projections import LoopState
from ..execution.schema_check import check_against

_SEQUENCES = ("$tuple", "$deque")


@dataclass(frozen=True)
class Unquoted:
    """What was typed without quotes and reads as JSON, such as 42. It is the text where the type takes nothing else."""

    text: str
    value: Any


def as_meant(value: Any, schemas: list[Any], definitions: Any) -> Any:
    if not isinstance(value, Unquoted):
        return value
    types = {str(each.get("type")) for each in _alternatives(schemas, definitions)}
    return value.text if types - {"null"} == {"string"} else value.value


def _alternatives(schemas: list[Any], definitions: Any) -> Iterator[Any]:
    for schema in schemas:
        schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
        members = schema.get("anyOf") or schema.get("oneOf")
        yield from _alternatives(members, definitions) if members else [schema]


def _keys(view: LoopState, path: str) -> list[str]:
    return [path] if path in view.state else str(path).removeprefix("state.").split(".")


def changed_parts(view: LoopState, edits: Mapping[str, Any]) -> dict[str, list[str]]:
    """The paths within each field that is not set whole."""
    parts: dict[str, list[str]] = {}
    for name, *keys in (_keys(view, path) for path in edits):
        parts.setdefault(name, []).append(".".join(keys))
    return {name: paths for name, paths in parts.items() if all(paths)}


def changed_fields(view: LoopState, edits: Mapping[str, Any]) -> dict[str, Tree]:
    """Each whole."""
    schema = decode(view.definition.state_schema)
    if "$ref" in schema:  # a model that contains itself
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    changes: dict[str, Tree] = {}
    for path, value in edits.items():
        name, *keys = _keys(view, path)
        if name not in view.state:
            raise BadInput(f"the state of run {view.id!r} has no field {name!r}.{near(name, list(view.state))}")
        edit = _Edit(schema, value, f"state.{path}")
        changes[name] = edit.made(changes.get(name, view.state[name]), keys, name, edit.beneath([schema], name))
    for name, tree in changes.items():
        refuse_secret(Secrets(), f"state.{name}", tree, view.state)
    check_against(schema | {"required": []}, jsonable(decode(changes), infinity=float), "the fork's state")
    return changes


class _Edit:
    def __init__(self, schema: Any, value: Any, path: str) -> None:
        self._definitions, self._value, self._path = schema.get("$defs", {}), value, path

    def _new(self, schemas: list[Any]) -> Tree:
        return encode_at(as_meant(self._value, schemas, self._definitions), self._path)

    def made(self, tree: Any, keys: list[str], place: str, schemas: list[Any]) -> Tree:
        """A copy of the tree at `place`, which has those `schemas`, with the new value at the end of the keys."""
        if not keys:
            return self._new(schemas)
        key, kind = keys[0], tree.__class__
        tag = tag_of(tree) if kind is dict else None

        def inner(old: Tree, used: int = 1) -> Tree:
            name = ".".join(keys[:used])
            return self.made(old, keys[used:], f"{place}.{name}", self.beneath(schemas, name))

        if tag in _SEQUENCES:
            return {tag: self.made(tree[tag], keys, place, schemas)}
        if tag == "$as":
            return {tag: tree[tag] | {"fields": self.made(tree[tag]["fields"], keys, place, [])}}
        if tag == "$map" and key in (names := list(jsonable(decode(tree)))):
            pairs = zip(names, tree[tag], strict=True)
            return {tag: [[stored, inner(old) if name == key else old] for name, (stored, old) in pairs]}
        if kind is list:
            if not (key.removeprefix("-").isdecimal() and -len(tree) <= int(key) < len(tree)):
                raise BadInput(f"state.{place} is a list of {len(tree):,}, numbered from 0, and has no item {key!r}.")
            return [inner(old) if at == int(key) % len(tree) else old for at, old in enumerate(tree)]
        if kind is not dict or tag:
            raise BadInput(f"state.{place} has no part {key!r}. Set the whole of it.")
        for used in range(len(keys), 0, -1):  # a key may have dots in it
            if (stored := _stored(".".join(keys[:used]))) in tree:
                return tree | {stored: inner(tree[stored], used)}
        objects = [each for each in _alternatives(schemas, self._definitions) if each.get("type") == "object"]
        is_model = objects and all("properties" in each and not each.get("additionalProperties") for each in objects)
        if keys[1:] or is_model:
            raise BadInput(f"state.{place} has no {key!r}.{near(key, list(tree))}")
        return tree | {_stored(key): self._new(self.beneath(schemas, key))}

    def beneath(self, schemas: list[Any], key: str) -> list[Any]:
        found = (
            each.get("properties", {}).get(key) or each.get("additionalProperties") or each.get("items")
            for each in _alternatives(schemas, self._definitions)
        )
        return [each for each in found if each.__class__ is dict]


def _stored(key: str) -> str:
    return "$" * key.startswith("$") + key
