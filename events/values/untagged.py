"""Values as plain JSON for people and other programs. Unlike a tree, this cannot be read back."""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from .tree import MAX_DEPTH, Tree, decode, encode, tag_of


def jsonable(value: Any, infinity: Callable[[str], Any] = str) -> Any:
    """Sets become lists, infinity `"inf"`, and so on."""
    return _untagged(encode(value, -MAX_DEPTH), infinity)


def _untagged(tree: Tree, infinity: Callable[[str], Any]) -> Any:
    kind = tree.__class__
    if kind is list:
        return [_untagged(item, infinity) for item in tree]
    if kind is not dict:
        return tree
    tag = tag_of(tree)
    if tag is None:
        return {key.removeprefix("$"): _untagged(value, infinity) for key, value in tree.items()}
    body = tree[tag]
    match tag:
        case "$map":
            pairs = _untagged(body, infinity)
            return {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}
        case "$float":
            return infinity(body)
        case "$window":
            return _untagged(body[:-1], infinity)
        case "$int":  # Python refuses to print a longer one in decimal
            return int(body, 16) if len(body) < 3000 else body
        case "$datetime" | "$time":
            return body[0]
        case "$timedelta":
            return to_jsonable_python(decode(tree))
        case "$as":
            return _untagged(body["fields"], infinity)
        case "$text":
            return body[1:-1]
        case "$array" | "$scalar":
            return jsonable(decode(tree).tolist())
        case _:
            return _untagged(body, infinity)
