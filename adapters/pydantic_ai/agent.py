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
    """The agent with each of its requests and tool calls as a recorded call. The agent itself is not changed."""
    return Recorded(agent, options)


def agent_loop(
    agent: Agent[Any, Any],
    *,
    name: str | None = None,
    stop: Sequence[Any] = (),
    run_options: dict[str, Any] | None = None,
    **options: Unpack[Options],
) -> Loop[Any]:
    """A loop that starts from `{"prompt": ...}`, and ends `answered` with `state.output`."""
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
