"""A chat endpoint's reply: what it says, and what it cost."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError


class Reply(BaseModel):
    """What the model said and what it cost. `estimated` says that the server gave no usage, so the reserve stands."""

    model_config = ConfigDict(frozen=True)

    text: str
    tool_calls: list[dict[str, Any]] = []
    refusal: str | None = None
    finish_reason: str | None = None
    input_tokens: int
    output_tokens: int
    usd: float
    estimated: bool = False

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of the chat."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.text or self.refusal or (None if calls else ""), **calls}

    def whole_text(self) -> str:
        """The text, or a ValueError if the reply was refused, filtered, cut off or empty."""
        if self.refusal:
            raise ValueError(f"the model refused: {self.refusal}")
        if self.finish_reason == "content_filter":
            raise ValueError("the endpoint's content filter withheld the reply")
        if self.finish_reason == "length":
            raise ValueError("the reply was cut off at the token limit: raise max_tokens")
        if not self.text.strip():
            raise ValueError("the reply has no text")
        return self.text


def dollars(price: Sequence[float], read: int, written: int, cached: int = 0) -> float:
    cached_price = price[2] if len(price) > 2 else price[0]
    return ((read - cached) * price[0] + written * price[1] + cached * cached_price) / 1e6


def billed_for(body: str, price: Sequence[float]) -> Reply | None:
    """An empty reply with the usage that the body reports, or None if it reports none that can be believed."""
    try:
        usage = _Metered.model_validate_json(body).usage
    except ValidationError:
        return None
    read = usage.prompt_tokens
    written = max(usage.completion_tokens, (usage.total_tokens or 0) - read)  # some count reasoning in the total alone
    cached = min((usage.prompt_tokens_details or _Details()).cached_tokens or 0, read)
    return Reply(text="", input_tokens=read, output_tokens=written, usd=dollars(price, read, written, cached))


def reply_in(body: str, bill: Reply) -> Reply | None:
    """`bill` with the body's message, or None if it holds none."""
    try:
        choice = _Completion.model_validate_json(body).choices[0]
    except ValidationError:
        return None
    content = choice.message.content or ""
    return bill.model_copy(
        update={
            "text": content if isinstance(content, str) else "".join(part.text for part in content),
            "tool_calls": choice.message.tool_calls or [],
            "refusal": choice.message.refusal or None,
            "finish_reason": choice.finish_reason,
        }
    )


# Only what is read is checked: compatible servers break the client's own models in many harmless ways.
class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _Details(BaseModel):
    cached_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: PositiveInt  # a server that does not count sends zeros
    completion_tokens: NonNegativeInt
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Metered(BaseModel):
    usage: _Usage
