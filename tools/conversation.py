"""Reads a call to a model as turns of a conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from ..engine.records import Tree
from .wording import preview


class Turn(NamedTuple):
    speaker: str
    text: str


def new_turns(name: str, arguments: Tree, limit: int) -> list[Turn]:
    """What a request has added since the model last spoke. Empty for any other call."""
    match arguments:
        case {"args": [[{"role": str()}, *_] as messages]} if name.startswith("chat:"):
            turns = [_turn(message, limit) for message in _since_the_reply(messages)]
            return turns or [_turn(messages[-1], limit)]
        case {"args": [str() as prompt], **rest} if name.startswith("chat:") and not rest:
            return [Turn("prompt", prompt)]
        case _:
            return []


def reply_turn(name: str, result: Tree, limit: int) -> Turn | None:
    match result:
        case {"text": str(), "tool_calls": list()} if name.startswith("chat:"):
            return _turn({"role": "assistant", "content": result["text"], "tool_calls": result["tool_calls"]}, limit)
        case _:
            return None


def _since_the_reply(messages: Sequence[Tree]) -> Sequence[Tree]:
    start = len(messages)
    while start and _get(messages[start - 1], "role") != "assistant":
        start -= 1
    return messages[start:]


def _turn(message: Tree, limit: int) -> Turn:
    content, calls = _get(message, "content"), _get(message, "tool_calls")
    parts: list[Tree] = content if content.__class__ is list else [content] if content else []
    lines = [_part(part, limit) for part in parts]
    for call in calls if calls.__class__ is list else ():
        function = _get(call, "function")
        lines.append(f"calls {_get(function, 'name')}({str(_get(function, 'arguments'))[:limit]})")
    return Turn(
        " ".join(str(word) for word in (_get(message, "role"), _get(message, "name")) if word), "\n".join(lines)
    )


def _part(part: Tree, limit: int) -> str:
    text = _get(part, "text") or part
    return text if isinstance(text, str) else "[image]" if _get(part, "image_url") else preview(part, limit)


def _get(tree: Tree, key: str) -> Tree:
    return tree.get(key) if tree.__class__ is dict else None
