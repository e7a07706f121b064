"""A chat endpoint's reply: what it says, and what it cost."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from ...events.errors import BadInput
from ...projections import Spend

_PRICE = TypeAdapter[list[float]](
    Annotated[list[Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=2, max_length=4)]
)
# Why a reply with each of these finish reasons is not whole.
_UNFINISHED = {
    "content_filter": "the endpoint's content filter withheld the reply",
    "length": "the reply was cut off at the token limit: raise max_tokens",
    "model_length": "the reply was cut off at the end of the model's context",
    "repetition": "the server stopped the reply because it repeated itself",
}
BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # the server gave up, and another try may succeed


class Reply(BaseModel):
    """What the model said and what it cost. `estimated` says that the server gave no usage, so the reserve stands."""

    model_config = ConfigDict(frozen=True)

    text: str
    """The reply's text, or `""` if it has none."""
    tool_calls: list[dict[str, Any]] = []
    """The tools that the model wants called, as the server gave them."""
    refusal: str | None = None
    """The model's refusal, if it refused."""
    finish_reason: str | None = None
    """Why the reply ended, as the server gave it."""
    input_tokens: int
    """The tokens of the request."""
    output_tokens: int
    """The tokens of the reply."""
    usd: float
    """What it cost, in US dollars."""
    estimated: bool = False
    """The server gave no usable usage, so these figures are the reserve."""
    reasoning: dict[str, Any] = {}
    """The message's `reasoning_content` and the like, which some servers need back."""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of the chat."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        content = self.text or self.refusal or (None if calls else "")
        return {"role": "assistant", "content": content, **calls, **self.reasoning}

    def whole_text(self) -> str:
        """The text, or a ValueError if the reply was refused, filtered, cut off or empty."""
        if self.refusal:
            raise ValueError(f"the model refused: {self.refusal}")
        if self.finish_reason in _UNFINISHED:
            raise ValueError(_UNFINISHED[self.finish_reason])
        if self.finish_reason in BROKEN_OFF:
            raise ValueError(f"the server broke the reply off ({self.finish_reason})")
        if not self.text.strip():
            raise ValueError("the reply has no text")
        return self.text


def spend_of(reply: Reply) -> Spend:
    return Spend(usd=reply.usd, tokens=reply.input_tokens + reply.output_tokens)


class Prices(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_reads: float
    cache_writes: float
    writes_given: bool

    @classmethod
    def given(cls, price: Sequence[float]) -> Self:
        """Where a cache write has a price, it is a quarter more than input."""
        try:
            price = _PRICE.validate_python(price)
        except ValidationError:
            raise BadInput(
                f"price must be dollars for a million (input, output) tokens, such as (0.15, 0.60), not {price!r}"
            ) from None
        reads, writes = price[2] if len(price) > 2 else price[0], price[3] if len(price) > 3 else price[0] * 1.25
        return cls(price[0], price[1], reads, writes, len(price) > 3)

    def for_request(self, request: bytes) -> Self:
        """Or twice as much, if it is kept for an hour."""
        return self if self.writes_given or b'"ttl":"1h"' not in request else self._replace(cache_writes=self.input * 2)

    def of(self, read: int, written: int, cache_reads: int = 0, cache_writes: int = 0) -> float:
        """`read` includes the cache's part."""
        cached = cache_reads * self.cache_reads + cache_writes * self.cache_writes
        return ((read - cache_reads - cache_writes) * self.input + written * self.output + cached) / 1e6


def billed_for(body: Any, prices: Prices) -> Reply | None:
    """An empty reply with the usage that the body reports, or None if it reports none that can be believed."""
    try:
        usage = _Metered.model_validate(body).usage
    except ValidationError:
        return None
    read, details = usage.prompt_tokens, usage.prompt_tokens_details or _Details()
    written = max(usage.completion_tokens, (usage.total_tokens or 0) - read)  # some count reasoning in the total alone
    hits = min(details.cached_tokens or usage.prompt_cache_hit_tokens or usage.cache_read_input_tokens or 0, read)
    writes = details.cache_write_tokens or usage.cache_creation_input_tokens or 0
    if hits + writes > read:  # this server counts them beside the input
        read += writes
    usd = usage.reported
    return Reply(
        text="",
        input_tokens=read,
        output_tokens=written,
        usd=prices.of(read, written, hits, writes) if usd is None else usd,
    )


def reply_in(body: Any, bill: Reply) -> Reply | None:
    """`bill` with the body's message, or None if it holds none."""
    try:
        choice = _Completion.model_validate(body).choices[0]
    except ValidationError:
        return None
    message = choice.message
    content = message.content or ""
    reasoning = {"reasoning_content": message.reasoning_content, "reasoning_details": message.reasoning_details}
    return bill.model_copy(
        update={
            "text": content if isinstance(content, str) else "".join(part.text for part in content),
            "tool_calls": message.tool_calls or [],
            "refusal": message.refusal or None,
            "finish_reason": choice.finish_reason,
            "reasoning": {name: value for name, value in reasoning.items() if value is not None},
        }
    )


# Only what is read is checked: compatible servers break the client's own models in many harmless ways.
class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning_details: Any = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


_Amount = Annotated[float, Field(ge=0, le=1e18)]


class _Details(BaseModel):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None


class _Cost(BaseModel):
    total_cost: _Amount | None = None
    upstream_inference_cost: _Amount | None = None


class _Usage(BaseModel):
    prompt_tokens: PositiveInt  # a server that does not count sends zeros
    completion_tokens: NonNegativeInt
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: NonNegativeInt | None = None
    cache_read_input_tokens: NonNegativeInt | None = None
    cache_creation_input_tokens: NonNegativeInt | None = None
    cost: Annotated[_Amount | _Cost | Any, Field(union_mode="left_to_right")] = None
    cost_details: _Cost | None = None
    is_byok: bool | None = None  # the provider bills the user's own key, beside the router's fee
    cost_in_usd_ticks: _Amount | None = None

    @property
    def reported(self) -> float | None:
        """What the server says that it charged."""
        if self.cost_in_usd_ticks is not None:
            return self.cost_in_usd_ticks / 1e10
        cost = self.cost.total_cost if isinstance(self.cost, _Cost) else self.cost
        if not isinstance(cost, float) or not 0 <= cost <= 1e9:
            return None
        if self.is_byok:
            upstream = self.cost_details and self.cost_details.upstream_inference_cost
            return None if upstream is None else cost + upstream
        return cost


class _Metered(BaseModel):
    usage: _Usage
