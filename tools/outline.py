"""A recorded value laid out for reading: a text as it is, and a large record with a line for each of its parts."""

import json
import sys
from collections.abc import Iterator
from textwrap import indent
from typing import Any

import orjson

from ..engine import BadInput
from ..engine.records import Tree, decode, jsonable
from .wording import count

WHOLE = sys.maxsize  # room for anything

_LINE = 100


def outline(tree: Tree) -> str:
    """All of the value."""
    try:
        value = jsonable(decode(tree))
    except BadInput:
        value = tree
    return value if isinstance(value, str) and value.strip() else "\n".join(_lines(value))


def _lines(value: Any) -> Iterator[str]:
    line = json.dumps(value, ensure_ascii=False)
    if value.__class__ is str:
        yield value if "\n" in value and value.strip() else line
        return
    items: Any = value.values() if value.__class__ is dict else value if value.__class__ is list else ()
    if (len(line) <= _LINE and "\\n" not in line) or not any(item.__class__ in (dict, list, str) for item in items):
        yield line
    elif value.__class__ is list:
        yield from ("- " + indent("\n".join(_lines(item)), "  ").removeprefix("  ") for item in value)
    else:
        for key, item in value.items():
            text = "\n".join(_lines(item))
            yield f"{key}:\n{indent(text, '  ')}" if "\n" in text or text.startswith("- ") else f"{key}: {text}"


class Cutter:
    """Fits values into `room` characters each, and notes whether anything was left out."""

    def __init__(self, room: int) -> None:
        self.room, self.has_cut = room, False

    def text(self, text: str) -> str:
        """Its start and its end, where a template is filled in and a traceback has its cause."""
        if len(text) <= self.room + 60:
            return text
        self.has_cut, half = True, self.room // 2
        return f"{text[:half]} … [{count(len(text) - 2 * half, 'character')} left out] … {text[-half:]}"

    def value(self, tree: Tree) -> str:
        if tree.__class__ in (dict, list) and len(stored := orjson.dumps(tree)) > max(20 * self.room, 10_000):
            return self.text(stored.decode())  # far quicker than laying it all out
        return self.text(outline(tree))

    def most(self, tight: int) -> int:
        """How many of something may be shown, where a page with 1,200 characters for a value has `tight`."""
        return max(1, tight * self.room // 1200)

    def fits(self, number: int, tight: int) -> bool:
        self.has_cut |= number > self.most(tight)
        return number <= self.most(tight)
