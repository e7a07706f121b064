"""What every agent adapter does: a request and a tool as recorded calls, an approval as a question, and the inbox."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from inspect import signature
from typing import Any, NamedTuple, NotRequired

from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from ..engine import BadInput, Spend, current_context, effect
from ..engine.chat import Meter

Price = Sequence[float]
Message = dict[str, Any]  # in OpenAI's chat format, which is what identifies a request and what people are shown

_FREE = Meter((0, 0))
_YES = ("true", "yes", "y", "ok", "approve", "approved")  # whoever types one of these alone means no refusal
_TERMS = sorted(signature(effect).parameters.keys() - {"fn", "name", "returns", "mutates"})


class Options(TypedDict):
    """The pydantic-ai adapter's `recorded` describes these."""

    price: NotRequired[Price | Mapping[str, Price] | None]
    max_tokens: NotRequired[int | None]
    reserve: NotRequired[float | Spend | None]
    tools: NotRequired[Mapping[str, Mapping[str, Any]] | None]
    approval_timeout: NotRequired[float | timedelta | None]
    inbox: NotRequired[str | None]
    stream: NotRequired[bool]


class Answer(NamedTuple):
    """A model's answer: `response` is the framework's own, as JSON. The rest is for people and for the bill."""

    response: Any
    text: str = ""
    tool_calls: Sequence[dict[str, Any]] = ()
    usage: tuple[int, int, int, int] = (0, 0, 0, 0)  # as `Meter.cost` takes it
    model: str | None = None
    used_hosted_tools: bool = False


class Recording:
    def __init__(self, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise BadInput(_no_such("option", min(unknown), list(Options.__annotations__)))
        price = options.get("price")
        self._meters = {name: Meter(each) for name, each in price.items()} if isinstance(price, Mapping) else {}
        self._meter = None if price is None or isinstance(price, Mapping) else Meter(price)
        self._reserve, self._approval_timeout = options.get("reserve"), options.get("approval_timeout")
        self._terms = {name: dict(terms) for name, terms in (options.get("tools") or {}).items()}
        self.max_tokens, self.inbox = options.get("max_tokens"), options.get("inbox")
        self.stream = options.get("stream", False)
        if self.max_tokens is not None:
            _FREE.reserve({"messages": [], "max_tokens": self.max_tokens})  # refuses a bad limit now
        for name, terms in self._terms.items():
            if unknown := terms.keys() - set(_TERMS):
                raise BadInput(f"for the tool {name!r}, {_no_such('term', min(unknown), _TERMS)}")
            effect(_no_such, name=name, **terms)

    def check_tool_names(self, known: Sequence[str]) -> None:
        """A misspelt name would leave a tool without its terms. One that is like none may be another agent's."""
        for name in self._terms.keys() - set(known):
            if close := get_close_matches(name, [each for each in known if each not in self._terms], 1, 0.85):
                raise BadInput(
                    f"tools= has terms for {name!r}, but the agent's tool is {close[0]!r}. "
                    f"If they are two tools, give that one terms too, such as {{}}."
                )

    def _meter_of(self, model: str) -> Meter | None:
        bare = {name.rpartition(":")[2]: meter for name, meter in self._meters.items()}
        return self._meters.get(model) or bare.get(model) or self._meter

    async def request(
        self,
        models: Sequence[str],
        messages: list[Message],
        settings: dict[str, Any],
        send: Callable[[], Awaitable[Answer]],
    ) -> Any:
        """The framework's response. There are several `models` where each is a fallback for the one before."""
        meters = {model: self._meter_of(model) for model in models}
        most = self._most(list(meters.values()), {"messages": messages, **settings})

        async def request(messages: list[Message], **settings: Any) -> dict[str, Any]:
            answer = await send()
            named = [model for model in meters if (answer.model or "").startswith(model)]
            possible = [meters[max(named, key=len)]] if named else list(meters.values())
            spend = max(((meter or _FREE).cost(*answer.usage) for meter in possible), key=lambda each: each.usd)
            said = {"text": answer.text, "tool_calls": list(answer.tool_calls)}
            usage = {"input_tokens": answer.usage[0], "output_tokens": answer.usage[1]}
            bill = {"usd": spend.usd if all(possible) else None, "estimated": not answer.usage[0]}
            return said | usage | bill | {"hosted": answer.used_hosted_tools, "response": answer.response}

        def cost(reply: dict[str, Any]) -> Spend | None:
            tokens = reply["input_tokens"] + reply["output_tokens"]
            if reply["estimated"] or reply["hosted"]:  # a hosted tool's fee is not in the usage
                return None
            return Spend(tokens=tokens) if reply["usd"] is None else Spend(usd=reply["usd"], tokens=tokens)

        terms = effect(request, name=f"chat:{models[0]}", reserve=most, cost=cost, failed_cost=Meter.failed_cost)
        return (await current_context().acall(effect(terms, returns=Any), messages, **settings))["response"]

    def _most(self, meters: list[Meter | None], request: dict[str, Any]) -> float | Spend | None:
        if self._reserve is not None:
            return self._reserve
        if "max_tokens" not in request or request.keys() & {"hosted_tools", "stored_input"}:
            return None
        each = [(meter or _FREE).reserve(request) for meter in meters]
        if None in each:
            return None
        total = sum(filter(None, each), Spend())
        return Spend(usd=total.usd, tokens=total.tokens) if all(meters) else Spend(tokens=total.tokens)

    async def tool(self, name: str, arguments: dict[str, Any], run: Callable[[], Awaitable[Any]]) -> Any:
        return await record(f"tool:{name}", arguments, run, **self._terms.get(name, {}))

    async def refusal(self, tool: str, arguments: Any) -> str | None:
        """Asks for a tool's approval. Gives None if it is approved, and else what the model is to be told."""
        answer = await current_context().aask(
            f"May the agent call {tool}? Answer true, false, or a refusal in words.",
            bool | str,
            timeout=self._approval_timeout,
            default="it was not approved in time.",
            data={"tool": tool, "args": arguments},
        )
        if str(answer).strip(" .!\n").casefold() in _YES:
            return None
        return f"The tool call was denied: {answer}" if answer else "The tool call was denied."

    async def unread(self) -> list[str]:
        found: list[str] = []
        look = current_context().areceive
        while self.inbox and (text := await look(self.inbox, str, timeout=0, default=None)) is not None:
            found.append(text)
        return found


async def record(name: str, arguments: dict[str, Any], run: Callable[[], Awaitable[Any]], **terms: Any) -> Any:
    """A call that is known by these arguments, and gives JSON. Terms that are functions get them by name."""

    async def call(**arguments: Any) -> Any:
        return await run()

    return await current_context().acall(effect(call, name=name, **terms), **arguments)


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda other: f"<{type(other).__name__}>")


def tool_call(id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _no_such(noun: str, name: str, known: list[str]) -> str:
    return f"there is no {noun} {name!r}. The {noun}s are: {', '.join(known)}."
