"""The most that a chat request can cost."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from pydantic_core import to_json, to_jsonable_python

from ...events.errors import BadInput
from .reply import Prices, Reply

_TEMPLATE_TOKENS = 64  # what a server's chat template may add, such as a default system prompt
# Servers scale an image down, so its size does not matter. The dearest known is gpt-4o-mini: 48,169, or 2,833 if low.
_IMAGE_TOKENS = {"low": 3_000}
_LARGE_IMAGE_TOKENS = 50_000
_UNBOUNDED_PARTS = ("file", "document", "video_url", "audio_url")
_UNBOUNDED_OPTIONS = ("web_search_options", "search_parameters", "plugins")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")


class Estimate(NamedTuple):
    dearest: Reply
    is_a_bound: bool  # False where the server fetches or renders something of unknown size
    prices: Prices


def estimate(request: Mapping[str, Any], prices: Prices) -> Estimate:
    """No token of text is shorter than a byte. What is in `extra_body` overrides the rest, as it does in the client."""
    body: dict[str, Any] = {**request, **(request.get("extra_body") or {})}
    body.pop("extra_body", None)
    images, bounded = 0, not any(map(body.get, _UNBOUNDED_OPTIONS))
    messages: list[Any] = []
    for message in cast(Sequence[Any], body["messages"]):
        content: Any = cast(Any, message).get("content") if isinstance(message, Mapping) else None
        if isinstance(content, list | tuple):
            parts: list[Any] = to_jsonable_python(content, fallback=repr)
            pictures = [part for part in parts if _kind(part) in ("image_url", "image")]
            images += sum(_IMAGE_TOKENS.get(_detail(part), _LARGE_IMAGE_TOKENS) for part in pictures)
            bounded = bounded and not any(_kind(part) in _UNBOUNDED_PARTS for part in parts)
            message = {
                **cast(dict[str, Any], message),
                "content": [part for part in parts if _kind(part) not in ("image_url", "image")],
            }
        messages.append(message)
    text = to_json(body | {"messages": messages}, fallback=repr)
    read = len(text) + images + _TEMPLATE_TOKENS
    written = max(_whole(body, name) for name in _LIMITS if name in body) * max(
        _whole(body, "n"), _whole(body, "best_of")
    )
    prices = prices.for_request(text)
    usd = prices.of(read, written, cache_writes=read if b"cache_control" in text or prices.writes_given else 0)
    dearest = Reply(
        text="", input_tokens=read, output_tokens=written, usd=max(usd, prices.of(read, written)), estimated=True
    )
    return Estimate(dearest, bounded, prices)


def _kind(part: Any) -> Any:
    return cast(Any, part).get("type") if isinstance(part, dict) else None


def _detail(part: Any) -> Any:
    return part["image_url"].get("detail") if isinstance(part.get("image_url"), dict) else None


def _whole(body: Mapping[str, Any], name: str) -> int:
    value = body.get(name)
    if value is None and name not in _LIMITS:
        return 1
    if not isinstance(value, int) or value < 1:
        raise BadInput(f"{'max_tokens' if name in _LIMITS else name} must be a whole number above 0, not {value!r}")
    return value
