"""Requests to an OpenAI-compatible chat endpoint: what each may cost, and which failures are worth a retry."""

import hashlib
import inspect
import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache, cached_property
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

from pydantic import SecretStr

from ...events.errors import BadInput, require
from ...events.values.masking import declare
from ...projections import Spend
from ..calls.effect import Effect, effect
from ..calls.output import emit
from .meter import was_not_sent, was_turned_away
from .reply import BROKEN_OFF, Prices, Reply, billed_for, reply_in, spend_of
from .reserve import Estimate, estimate
from .streamed import StreamedReply

Messages = str | Sequence[Mapping[str, Any]]
ApiKey = str | SecretStr | Callable[[], str]

_OPENAI = "https://api.openai.com/v1"
# These refuse `max_tokens` for their reasoning models, and many other servers ignore the newer name.
_NEWER_LIMIT = (".openai.com", ".azure.com", ".azure.us", ".azure.cn", ".azure-api.net", ".api.cognitive.microsoft.com")
_LONGEST_WAIT = 120  # seconds; the client gives up on a longer Retry-After too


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
    price: Sequence[float],
    base_url: str | None = None,
    api_key: ApiKey | None = None,
    max_tokens: int = 1024,
    retries: int = 2,
    timeout: float = 600,
    prompt: Callable[..., Messages] | None = None,
    stream: bool = False,
    **options: Any,
) -> Effect[..., Reply]:
    """Make an effect that calls an OpenAI-compatible chat endpoint and returns a `Reply`.

    A call takes a prompt or a list of messages. Its keyword arguments, such as `tools=`, go into that request.

    Args:
        model: The model's name.
        price: Dollars for a million input tokens and for a million output tokens; `(0, 0)` for a free model. A third
            number prices cache reads (by default, as input), and a fourth cache writes (by default 1.25 times input, or
            twice for a cache of an hour).
        base_url: The server, such as `http://localhost:8000/v1`. By default `$OPENAI_BASE_URL`, or else OpenAI.
        api_key: The key, or a function that gives it. It is read at each request, so a replay needs none. The default,
            `$OPENAI_API_KEY`, is sent only to OpenAI and to `$OPENAI_BASE_URL`.
        max_tokens: The limit on a reply, reasoning included. OpenAI and Azure get it as `max_completion_tokens`; pass
            that name to send it to any server.
        retries: How many more attempts to make after a fault that may pass.
        timeout: Seconds for a whole attempt.
        prompt: A function that makes the prompt or the messages from a call's positional arguments.
        stream: Emit the reply's text as it arrives. The `Reply` is the same.
        **options: Sent with every request, such as `temperature`, or a server's own `top_k`. `n` is refused.
    """
    require("openai", extra="openai")
    endpoint = _Endpoint(model, price, base_url, api_key, max_tokens, timeout, prompt, stream, options)
    # Calls are matched and cached by name and arguments, so two effects that ask differently need different names.
    settings = {key: value for key, value in options.items() if not key.startswith(("extra_headers", "extra_query"))}
    settings |= {"prompt": getattr(prompt, "__qualname__", "")} if prompt else {}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=lambda _: None).encode()).hexdigest()[:8]
    return effect(
        endpoint.send,
        name=f"chat:{model}" + (f":{digest}" if settings else ""),
        reserve=endpoint.reserve,
        cost=spend_of,
        failed_cost=_failed_cost,
        retries=retries,
        retry_on=(ChatUnavailable, TimeoutError),
        backoff=0.5,
        timeout=timeout,  # the client's own is for each read, so a server that dribbles would never meet it
        returns=Reply,
    )


def _failed_cost(error: BaseException) -> Spend | None:
    return error.billed if isinstance(error, ChatError) else None


class _Endpoint:
    def __init__(
        self,
        model: str,
        price: Sequence[float],
        base_url: str | None,
        api_key: ApiKey | None,
        max_tokens: int,
        timeout: float,
        prompt: Callable[..., Messages] | None,
        stream: bool,
        options: dict[str, Any],
    ) -> None:
        self.prices, self.stream = Prices.given(price), stream
        self.url = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI
        self.host = _host(self.url)
        self.key = SecretStr(api_key) if isinstance(api_key, str) else api_key
        if isinstance(self.key, SecretStr):
            declare(self.key.get_secret_value(), "api_key")
        self.timeout, self.prompt = timeout, prompt
        self.options = {"model": model, "max_tokens": max_tokens, **options}
        estimate(self.settings({}) | {"messages": []}, self.prices)  # refuses a bad limit now

    def __getstate__(self) -> dict[str, Any]:
        """For a process pool, whose workers make their own client."""
        return {name: value for name, value in vars(self).items() if name != "client"}

    @cached_property
    def client(self) -> Any:
        """Made at the first request. The engine retries, so the client must not."""
        openai = require("openai", extra="openai")
        parts = urlsplit(self.url)
        client = openai.OpenAI(
            base_url=parts._replace(query="").geturl(),
            default_query=dict(parse_qsl(parts.query)),
            api_key="none",
            max_retries=0,
            timeout=openai.Timeout(self.timeout, connect=5),
        )
        if not self.is_openais:
            client.organization = client.project = None
        return client

    @property
    def is_openais(self) -> bool:
        """Whether the user has said that this is where $OPENAI_API_KEY goes."""
        named = (_OPENAI, os.environ.get("OPENAI_BASE_URL") or _OPENAI)
        return any(urlsplit(url.lower())[:2] == urlsplit(self.url.lower())[:2] for url in named)

    def api_key(self) -> str:
        """Read at each request, so that replay needs none and a token can be renewed."""
        if self.key is None:
            key = os.environ.get("OPENAI_API_KEY", "") if self.is_openais else ""
        else:
            key = self.key.get_secret_value() if isinstance(self.key, SecretStr) else self.key()
        declare(key := key.strip(), "api_key")
        if not key and self.host == "api.openai.com":
            raise ChatError("there is no API key: set OPENAI_API_KEY, or pass api_key=", Spend())
        if not (key.isascii() and key.isprintable()):
            raise ChatError("the API key holds a character that no header can carry. Copy it again", Spend())
        return key

    def settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The request without its messages."""
        settings = {**self.options, **overrides}
        if settings.get("stream") or settings.get("n") not in (None, 1):
            raise BadInput(
                "a chat call takes neither stream= nor n=: write chat(stream=True), and use ctx.map for several"
            )
        limit = settings.pop("max_tokens")
        renamed = "max_completion_tokens" in settings or self.host.partition(":")[0].endswith(_NEWER_LIMIT)
        settings.setdefault("max_completion_tokens" if renamed else "max_tokens", limit)
        return settings

    def request(self, args: Sequence[Any], overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Estimate]:
        given: Any = self.prompt(*args) if self.prompt else args[0] if len(args) == 1 else None
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(messages, list | tuple) or "messages" in overrides:
            raise BadInput("a chat call takes one positional argument: a prompt, or a list of messages")
        request: dict[str, Any] = {**self.settings(overrides), "messages": messages}
        return request, estimate(request, self.prices)

    def reserve(self, *args: Any, **overrides: Any) -> Spend | None:
        most = self.request(args, overrides)[1]
        return spend_of(most.dearest) if most.is_a_bound else None

    def send(self, *args: Any, **overrides: Any) -> Reply:
        openai = require("openai", extra="openai")
        request, most = self.request(args, overrides)
        key = self.api_key()
        if self.stream:
            request = {"stream_options": {"include_usage": True}, **request, "stream": True}
        try:
            response = self.client.chat.completions.with_raw_response.create(**self.for_client(request, key))
        except (TypeError, UnicodeError) as error:
            raise ChatError(f"the request was not sent: {error}", Spend()) from None
        except openai.APIStatusError as error:
            raise self.refused(error.status_code, error.response.text, error.response.headers, key) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            unsent = was_not_sent(cause)
            what = "could not be reached" if unsent else "gave no whole reply"
            raise ChatUnavailable(self.say(f"{what}: {cause or error}", key), Spend() if unsent else None) from None
        return self.read(self.streamed(response, key) if self.stream else response.text, response, most, key)

    def streamed(self, response: Any, key: str) -> str:
        """The body that the chunks add up to."""
        openai, reply = require("openai", extra="openai"), StreamedReply()
        try:
            if "json" in response.headers.get("content-type", ""):  # this server does not stream
                text = response.http_response.read().decode(errors="replace")
                if whole := reply_in(_parsed(text), Reply(text="", input_tokens=0, output_tokens=0, usd=0)):
                    emit(whole.text)
                return text
            with response.parse(to=openai.Stream[object]) as chunks:
                for chunk in chunks:
                    reply.add(chunk)
        except Exception as error:
            if isinstance(error, openai.APIError) and (body := getattr(error, "body", None)):
                return json.dumps({"error": body})
            if not reply.finish_reason:
                raise ChatUnavailable(self.say(f"gave no whole reply: {error!r}", key)) from None
        if not reply.finish_reason:
            raise ChatUnavailable(self.say("gave no whole reply: its stream ended early", key))
        return json.dumps(reply.body)

    def for_client(self, request: dict[str, Any], key: str) -> dict[str, Any]:
        """The client refuses an option that only another server has, such as `top_k`, unless it is in `extra_body`."""
        known = _options_of(self.client.chat.completions.__class__)
        extra = {name: value for name, value in request.items() if name not in known}
        extra.update(**request.get("extra_body") or {})
        headers: dict[str, str] = {"Authorization": f"Bearer {key or 'none'}", **(request.get("extra_headers") or {})}
        return {name: request[name] for name in request if name in known} | {
            "extra_body": extra,
            "extra_headers": headers,
        }

    def read(self, text: str, response: Any, most: Estimate, key: str) -> Reply:
        body = _parsed(text)
        billed = billed_for(body, most.prices)
        reply = reply_in(body, billed or most.dearest)
        if reply and reply.finish_reason not in BROKEN_OFF:
            return reply
        cost = spend_of(billed) if billed else None
        if reply:
            raise ChatUnavailable(self.say(f"broke the reply off ({reply.finish_reason}): {text}", key), cost)
        if error := _error_in(body):  # a router answers 200 before the model has begun, and reports its fault here
            code = error.get("code")
            refusal = self.refused(
                code if isinstance(code, int) and 400 <= code < 600 else 502, text, response.headers, key
            )
            refusal.billed = cost or refusal.billed
            raise refusal
        raise ChatError(self.say(f"sent something that is not a chat reply: {text}", key), cost)

    def refused(self, status: int, text: str, headers: Any, key: str) -> ChatError:
        wait, error = _retry_after(headers), _error_in(_parsed(text))
        passing = status in (408, 409, 429) or status >= 500 or (status == 402 and wait is not None)
        passing = passing and "insufficient_quota" not in (error.get("code"), error.get("type"))
        again = {"true": True, "false": False}.get(headers.get("x-should-retry"), passing)
        kind = ChatUnavailable if again and (wait or 0) <= _LONGEST_WAIT else ChatError
        # A request that was turned away is free. After a timeout or a crash, the model may have run.
        billed = Spend() if status < 400 or was_turned_away(status) else None
        asked = f" and asked for a wait of {wait:.0f} s" if wait and wait > _LONGEST_WAIT else ""
        advice = "" if key or status != 401 else ". No key was sent: pass api_key=, or name this URL in OPENAI_BASE_URL"
        return kind(self.say(f"answered {status}{asked}{advice}: {text}", key), billed, wait)

    def say(self, what: str, key: str) -> str:
        """An error's text. Servers echo a wrong key, and the key goes before the cut so that no part of it stays."""
        return f"{self.host} {what.replace(key, '<api key>') if len(key) > 7 else what}"[:1000]


@cache
def _options_of(completions: Any) -> set[str]:
    return set(inspect.signature(completions.create).parameters)


def _parsed(text: str) -> Any:
    """A token can end in the middle of a character, and half of one could not be sent back, so it becomes U+FFFD."""
    try:
        whole = json.dumps(json.loads(text), ensure_ascii=False).encode("utf-16", "surrogatepass")
        return json.loads(whole.decode("utf-16", "replace"))
    except (ValueError, RecursionError):
        return None


def _error_in(body: Any) -> dict[str, Any]:
    error: Any = cast(Any, body).get("error") if isinstance(body, dict) else None
    return cast(dict[str, Any], error) if isinstance(error, dict) else {"message": error} if error else {}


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
