"""`recorded` and `agent_loop` for pydantic-ai."""

import inspect
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar, Unpack, cast, get_type_hints

from pydantic_ai import Agent, AgentRunResult, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.durable_exec import conversation_id_from_run_id
from pydantic_ai.messages import BinaryContent, DocumentUrl, ImageUrl, ModelMessage, ModelResponse

from ...engine import BadInput, Loop, current_context
from ..recording import Options, Recording
from ..whole_loop import whole_loop
from .durability import durable

Output = TypeVar("Output")


class Recorded(Generic[Output]):
    def __init__(self, agent: Agent[Any, Output], options: Options) -> None:
        if not isinstance(cast(object, agent), Agent):
            raise BadInput(f"this adapter takes a pydantic_ai.Agent, not a {type(agent).__name__}")
        self._agent, self._recording = agent, Recording(options)

    async def run(self, user_prompt: Any = None, **arguments: Any) -> AgentRunResult[Output]:
        """`Agent.run`, in an async phase. `deps` are the run's unless they are given."""
        ctx = current_context()
        began = ctx.now()
        run_id = str(uuid.UUID(int=ctx.random.getrandbits(128) ^ int(began.timestamp() * 1e6), version=4))
        defaults = {"deps": ctx.deps, "infer_name": False, "run_id": run_id}
        history: list[ModelMessage] = arguments.get("message_history") or []
        if not (arguments.get("conversation") or any(message.conversation_id for message in history)):
            defaults["conversation_id"] = conversation_id_from_run_id(arguments.get("run_id") or run_id)
        with durable(self._agent, self._recording, arguments.get("model")):
            result = await cast(Any, self._agent).run(user_prompt, **defaults | arguments)
        _use_recorded_times(result.new_messages(), began)
        return result


def _use_recorded_times(messages: list[Any], time: datetime) -> None:
    """So that messages kept in the state are the same in a replay. Each gets the time of the response before it."""
    for message in messages:
        if isinstance(message, ModelResponse):
            if failed := message.failed_attempts:
                message.failed_attempts = [replace(each, timestamp=time, duration=timedelta()) for each in failed]
            time = message.timestamp
        else:
            for each in (message, *message.parts):
                if hasattr(each, "timestamp"):
                    each.timestamp = time


def recorded(agent: Agent[Any, Output], **options: Unpack[Options]) -> Recorded[Output]:
    """Wrap an agent so that each of its model requests and tool calls is a recorded call.

    Await the result's `run(...)` in an async phase. It has the arguments and the result of `Agent.run`, and `deps`
    defaults to the run's deps.

    Args:
        agent: Any pydantic-ai agent. It is not changed.
        **options: Any of the following.

    Other Parameters:
        price: Dollars for a million input and output tokens, as in [`chat`][loopledger.engine.chat.chat], or `{model:
            price}`. A budget or an account in dollars needs it. Without it, only tokens are counted.
        max_tokens: The limit on each reply, unless the agent has its own. A budget or an account needs one of the two.
        reserve: The most that one request can cost, in place of the estimate. A budget needs it for a request with a
            file, a hosted tool or input that the provider stores. A request in which a hosted tool ran is charged this.
        tools: For each tool by name, a dict of the arguments of [`effect`][loopledger.engine.effect], such as
            `{"at_most_once": True}`. A function among them is given the tool's arguments by name.
        approval_timeout: An approval that is not answered within this many seconds is denied.
        inbox: A topic. Texts that are sent to the run on it join the next request.
        stream: Emit the text of each reply as it arrives.
    """
    return Recorded(agent, options)


def agent_loop(
    agent: Agent[Any, Any],
    *,
    name: str | None = None,
    stop: Sequence[Any] = (),
    run_options: dict[str, Any] | None = None,
    **options: Unpack[Options],
) -> Loop[Any]:
    """A whole loop that runs an agent. Start it with `{"prompt": ...}`.

    It ends as `answered`, with the agent's result in `run.state.output`.

    Args:
        agent: Any pydantic-ai agent. It is not changed.
        name: The loop's name. The default is the agent's.
        stop: The stop rules, such as a budget.
        run_options: Further arguments for `Agent.run`.
        **options: The options of [`recorded`][loopledger.adapters.pydantic_ai.recorded].
    """
    runner = Recorded(agent, options)

    async def run(prompt: Any) -> Any:
        return (await runner.run(prompt, **run_options or {})).output

    prompt = str | list[str | ImageUrl | DocumentUrl | BinaryContent]
    outputs = _output_types((run_options or {}).get("output_type", agent.output_type))
    return whole_loop(name or agent.name or "agent", stop, prompt, outputs, run)


def _output_types(spec: Any) -> Iterator[Any]:
    match spec:
        case list() | tuple():
            for each in cast(Sequence[Any], spec):
                yield from _output_types(each)
        case ToolOutput():
            yield from _output_types(cast(Any, spec).output)
        case NativeOutput() | PromptedOutput():
            yield from _output_types(cast(Any, spec).outputs)
        case TextOutput():
            yield from _output_types(cast(Any, spec).output_function)
        case _:
            yield get_type_hints(spec).get("return") if inspect.isroutine(spec) else spec
