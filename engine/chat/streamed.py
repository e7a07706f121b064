"""Puts a streamed reply together into the body that the server would have sent whole."""

import codecs
from typing import Any

from ..calls.output import emit

_TEXTS = ("content", "refusal", "reasoning_content")


class StreamedReply:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._calls: dict[object, dict[str, Any]] = {}
        self._details: list[Any] = []
        self._usage: Any = None
        self._whole_characters = codecs.getincrementaldecoder("utf-16-le")("replace")
        self.finish_reason: str | None = None

    def add(self, chunk: Any) -> None:
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            delta: dict[str, Any] = choice.get("delta") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            for name in _TEXTS:
                if isinstance(text := delta.get(name), str):
                    self._texts.setdefault(name, []).append(text)
            if isinstance(text := delta.get("content"), str) and (
                text := self._whole_characters.decode(text.encode("utf-16-le", "surrogatepass"))
            ):
                emit(text)
            self._details += delta.get("reasoning_details") or ()
            for part in delta.get("tool_calls") or ():
                self._add_to_call(part)

    def _add_to_call(self, part: dict[str, Any]) -> None:
        """Some servers give no index, or the same one to every call, so a new id also begins a new call."""
        known = [place for place, call in self._calls.items() if call["index"] == part.get("index")]
        place = known[-1] if known and part.get("id") in (None, "", self._calls[known[-1]].get("id")) else object()
        call = self._calls.setdefault(place, {"index": part.get("index"), "function": {"name": "", "arguments": ""}})
        function: dict[str, Any] = part.get("function") or {}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += function.get("arguments") or ""
        call |= {name: value for name, value in part.items() if value and name != "function"}

    @property
    def body(self) -> dict[str, Any]:
        calls = [{name: value for name, value in call.items() if name != "index"} for call in self._calls.values()]
        message: dict[str, Any] = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message |= {"tool_calls": calls, "reasoning_details": self._details or None}
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}], "usage": self._usage}
