"""Turns recorded values into short text. Nothing here makes markup: the templates escape all of it."""

import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from ...events import ValueRefused
from ...events.tree import Tree, decode, jsonable, tag_of
from ...projections.spend import dollars

# Controls other than tab and newline, the marks that reorder text, and halves of surrogate pairs.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    r"""The text with each character that would act, and not show, spelt out: `\x1b`."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({count(len(text) - limit, 'more character')})"


def brief(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def preview(tree: Tree, limit: int, between: str = ", ") -> str:
    """The start of a value as JSON. It reads no more of the value than it shows."""
    text = ""
    for piece in _pieces(tree, limit, between):
        text += piece
        if len(text) > limit:
            break
    return brief(text, limit)


def prose(tree: Tree, limit: int) -> str:
    """Like `preview`, but a text is given as it is, with no quotes, and a list of records has a line for each."""
    match tree:
        case str() if tree.strip():
            return clip(tree, limit)
        case [dict(), *_]:
            return preview(tree, limit, ",\n ")
        case _:
            return preview(tree, limit)


def _pieces(tree: Any, limit: int, between: str = ", ") -> Iterator[str]:
    kind = cast(object, type(tree))
    if kind is list:
        yield "["
        for place, item in enumerate(tree):
            yield between * bool(place)
            yield from _pieces(item, limit)
        yield "]"
    elif kind is not dict:
        yield json.dumps(tree[:limit] if kind is str else tree, ensure_ascii=False)
    elif tag_of(tree):
        try:
            yield json.dumps(jsonable(decode(tree)), ensure_ascii=False)
        except ValueRefused:
            yield json.dumps(tree)
    else:
        yield "{"
        for place, (key, item) in enumerate(tree.items()):
            yield f"{', ' * bool(place)}{json.dumps(key.removeprefix('$'), ensure_ascii=False)}: "
            yield from _pieces(item, limit)
        yield "}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value + 0:,.6g}"


def money(nanos: int) -> str:
    """Dollars to four significant digits, and never coarser than a cent."""
    return dollars(round(nanos, max(-7, min(0, 4 - len(str(nanos))))))


def duration(microseconds: float) -> str:
    seconds = microseconds / 1e6
    if seconds < 0.9995:
        return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 1}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s".removesuffix(" 0 s")
    return f"{minutes // 60:,} h {minutes % 60} min".removesuffix(" 0 min")


def clock(microseconds: int) -> str:
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds):%Y-%m-%d %H:%M:%S} UTC"
    except OverflowError:
        return "an impossible time"
