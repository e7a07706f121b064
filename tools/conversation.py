"""Reads a call to a model as turns of a conversation."""

from typing import Any, NamedTuple

from ..engine.records import Tree
from .outline import outline


class Turn(NamedTuple):
    speaker: str
    text: str


class Request(NamedTuple):
    """A call's arguments. It has no `messages` unless it is a chat."""

    messages: list[Tree]
    others: list[tuple[str, Tree]]  # each with its keyword, if it has one

    @property
    def answered(self) -> int:
        """How many of the messages come before what was added since the model last spoke."""
        spoke = [at for at, message in enumerate(self.messages[:-1], 1) if _get(message, "role") == "assistant"]
        return max(spoke, default=0)

    def labelled(self) -> list[tuple[str, Tree]]:
        """The others, each under its keyword or its number."""
        several = sum(not name for name, _ in self.others) > 1
        return [(name or "argument" + f" {at}" * several, value) for at, (name, value) in enumerate(self.others, 1)]

    def reply(self, result: Tree) -> Turn | None:
        return reply_of(result) if self.messages else None


def request_of(name: str, arguments: Tree) -> Request:
    """A chat is any call that is given a list of messages with roles, or one that `chat` made."""
    given: dict[str, Any] = arguments or {}
    named = [*(("", value) for value in given.get("args", [])), *given.get("kwargs", {}).items()]
    for place, (_, value) in enumerate(named):
        match value:
            case [{"role": str(), "content": _}, *_]:
                messages: list[Tree] = [*value]
            case str() if place == 0 and name.startswith("chat:"):
                messages = [{"role": "prompt", "content": value}]
            case _:
                continue
        return Request(messages, named[:place] + named[place + 1 :])
    return Request([], named)


def reply_of(result: Tree) -> Turn | None:
    """A chat's result as a turn, if it has the look of one."""
    match result:
        case {"text": str(), "tool_calls": list()}:
            return turn_of({"role": "assistant", "content": result["text"], "tool_calls": result["tool_calls"]})
        case {"role": str(), "content": _}:
            return turn_of(result)
        case str():
            return Turn("assistant", result)
        case _:
            return None


def turn_of(message: Tree) -> Turn:
    content, calls = _get(message, "content"), _get(message, "tool_calls")
    if _get(message, "role") is None:
        return Turn("other", outline(message))
    parts: list[Tree] = content if content.__class__ is list else [content] if content else []
    lines = [*map(_part, parts)]
    for call in calls if calls.__class__ is list else ():
        function = _get(call, "function")
        lines.append(f"calls {_get(function, 'name')}({_get(function, 'arguments')})" if function else outline(call))
    speaker = " ".join(str(word) for word in (_get(message, "role"), _get(message, "name")) if word)
    return Turn(speaker, "\n".join(lines))


def _part(part: Tree) -> str:
    text = _get(part, "text") or part
    return text if isinstance(text, str) else "[image]" if _get(part, "image_url") else outline(part)


def _get(tree: Tree, key: str) -> Tree:
    return tree.get(key) if tree.__class__ is dict else None
