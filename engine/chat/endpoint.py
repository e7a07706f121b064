"""Requests to an OpenAI-compatible chat endpoint: what each may cost, and which failures are worth a retry."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_json

from ...events.errors import BadInput, require
from ...projections import Spend
from ..calls.effect import Effect, effect
from .reply import Reply, billed_for, dollars, reply_in

Messages = str | Sequence[Mapping[str, Any]]

_OPENAI = "https://api.openai.com/v1"
_TEMPLATE_TOKENS = 64  # what a server's chat template may add, such as a default system prompt
_LONGEST_WAIT = 120  # seconds; the client gives up on a longer Retry-After too
_PRICE = TypeAdapter[list[float]](
    Annotated[list[Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=2, max_length=3)]
)


class ChatError(Exception):
    """A request that gave no reply. `billed` is what it cost, or None if the server may have done the work."""

    def __init__(self, message: str, billed: Spend | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.billed = billed
        self.retry_after = retry_after


class ChatUnavailable(ChatError):
    """The same, when another attempt may succeed."""


def chat(
    model: str,
    *,
    price: tuple[float, float] | tuple[float, float, float],
    base_url: str | None = None,
    api_key: str | SecretStr | None = None,
    max_tokens: int = 1024,
    retries: int = 2,
    timeout: float = 600,
    prompt: Callable[..., Messages] | None = None,
    **options: Any,
) -> Effect[..., Reply]:
    """An effect that sends a prompt, or a list of messages, to `model` and gives a `Reply`.

    `price` is in dollars for a million input, output and (optionally) cached input tokens. `options` go into every
    request, and a call's keyword arguments override them. With `prompt`, a call's positional arguments go to that
    function, which makes the messages.
    """
    require("openai", extra="openai")
    endpoint = _Endpoint(model, price, base_url, api_key, max_tokens, timeout, prompt, options)
    # Calls are matched and cached by name and arguments, so two effects that ask differently need different names.
    settings = {key: value for key, value in options.items() if not key.startswith(("extra_headers", "extra_query"))}
    settings |= {"prompt": getattr(prompt, "__qualname__", "")} if prompt else {}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=lambda _: None).encode()).hexdigest()[:8]
    return effect(
        endpoint.send,
        name=f"chat:{model}" + (f":{digest}" if settings else ""),
        reserve=endpoint.reserve,
        cost=_cost,
        failed_cost=_failed_cost,
        retries=retries,
        retry_on=(ChatUnavailable, TimeoutError),
        backoff=0.5,
        timeout=timeout,  # the client's own is for each read, so a server that dribbles would never meet it
        returns=Reply,
    )


def _cost(reply: Reply) -> Spend:
    return Spend(usd=reply.usd, tokens=reply.input_tokens + reply.output_tokens)


def _failed_cost(error: BaseException) -> Spend | None:
    return error.billed if isinstance(error, ChatError) else None


class _Endpoint:
    def __init__(
        self,
        model: str,
        price: Sequence[float],
        base_url: str | None,
        api_key: str | SecretStr | None,
        max_tokens: int,
        timeout: float,
        prompt: Callable[..., Messages] | None,
        options: dict[str, Any],
    ) -> None:
        try:
            self.price = _PRICE.validate_python(price)
        except ValidationError:
            raise BadInput(
                f"price must be dollars for a million (input, output) tokens, such as (0.15, 0.60), not {price!r}"
            ) from None
        self.url = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI
        self.host = _host(self.url)
        self.key = SecretStr(api_key) if isinstance(api_key, str) else api_key
        self.timeout, self.prompt = timeout, prompt
        self.options = {"model": model, "max_tokens": max_tokens, **options}
        self.settings({})

    @cached_property
    def client(self) -> Any:
        """Made at the first request, so that replay needs no key. The engine retries, so the client must not."""
        key = self.key.get_secret_value() if self.key else os.environ.get("OPENAI_API_KEY")
        if not key and self.host == "api.openai.com":
            raise ChatError("there is no API key: set OPENAI_API_KEY, or pass api_key=", Spend())
        openai = require("openai", extra="openai")
        timeout = openai.Timeout(self.timeout, connect=5)
        return openai.OpenAI(base_url=self.url, api_key=key or "none", max_retries=0, timeout=timeout)

    def settings(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
        """The request without its messages, and its limit on output tokens."""
        settings = {**self.options, **overrides}
        if settings.get("stream") or settings.get("n") not in (None, 1):
            raise BadInput("chat gives one whole reply, so it takes neither stream= nor n=: use ctx.map for several")
        limit = settings.pop("max_tokens")
        # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        renamed = "max_completion_tokens" in settings or self.host.endswith((".openai.com", ".openai.azure.com"))
        limit = settings.setdefault("max_completion_tokens" if renamed else "max_tokens", limit)
        if not isinstance(limit, int) or limit < 1:
            raise BadInput(f"max_tokens must be a whole number above 0, not {limit!r}")
        return settings, limit

    def request(self, args: Sequence[Any], overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Reply]:
        """The request, and the dearest reply that it can have: no token is shorter than a byte."""
        given: Any = self.prompt(*args) if self.prompt else args[0] if len(args) == 1 else None
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(messages, list | tuple) or "messages" in overrides:
            raise BadInput("a chat call takes one positional argument: a prompt, or a list of messages")
        settings, limit = self.settings(overrides)
        request: dict[str, Any] = {**settings, "messages": messages}
        size = len(to_json(request, fallback=repr)) + _TEMPLATE_TOKENS
        return request, Reply(
            text="", input_tokens=size, output_tokens=limit, usd=dollars(self.price, size, limit), estimated=True
        )

    def reserve(self, *args: Any, **overrides: Any) -> Spend:
        return _cost(self.request(args, overrides)[1])

    def send(self, *args: Any, **overrides: Any) -> Reply:
        openai = require("openai", extra="openai")
        request, dearest = self.request(args, overrides)
        try:
            body = self.client.chat.completions.with_raw_response.create(**request).text
        except TypeError as error:
            raise ChatError(f"the request was not sent: {error}", Spend()) from None
        except openai.APIStatusError as error:
            raise self.refused(error) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            unsent = type(cause).__name__ in ("ConnectError", "ConnectTimeout", "PoolTimeout")
            what = "could not be reached" if unsent else "gave no whole reply"
            raise ChatUnavailable(self.say(f"{what}: {cause or error}"), Spend() if unsent else None) from None
        bill = billed_for(body, self.price) or dearest
        if (reply := reply_in(body, bill)) is None:
            raise ChatError(self.say(f"sent something that is not a chat reply: {body}"), _cost(bill))
        return reply

    def refused(self, error: Any) -> ChatError:
        status, headers = error.status_code, error.response.headers
        wait = _retry_after(headers)
        again = {"true": True, "false": False}.get(
            headers.get("x-should-retry"), status in (408, 409, 429) or status >= 500
        )
        kind = ChatUnavailable if again and (wait or 0) <= _LONGEST_WAIT else ChatError
        # A request that was turned away is free. After a timeout or a crash, the model may have run.
        billed = Spend() if (status < 500 and status != 408) or status == 503 else None
        asked = f" and asked for a wait of {wait:.0f} s" if wait and wait > _LONGEST_WAIT else ""
        return kind(self.say(f"answered {status}{asked}: {error.response.text}"), billed, wait)

    def say(self, what: str) -> str:
        """An error's text. Servers echo a wrong key, and the key goes before the cut so that no part of it stays."""
        key = self.client.api_key
        return f"{self.host} {what.replace(key, '<api key>') if len(key) > 7 else what}"[:1000]


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    except ValueError:
        pass
    raise BadInput(f"the base URL must look like http://localhost:8000/v1, not {url!r}")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) / unit) < math.inf:
                return seconds
    date = parsedate_tz(headers.get("retry-after"))
    return seconds if date and (seconds := mktime_tz(date) - time.time()) > 0 else None
