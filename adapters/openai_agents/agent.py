"""`recorded` and `agent_loop` for the OpenAI Agents SDK."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from agents import Agent, RunConfig, Runner, RunResult

from ...engine import BadInput, Loop, current_context
from ..recording import Options, Recording
from ..whole_loop import whole_loop
from .model import RecordedModel
from .services import RecordedSession, with_recorded_servers


class Recorded:
    def __init__(self, agent: Agent[Any], options: Options) -> None:
        if not isinstance(cast(object, agent), Agent):
            raise BadInput(f"this adapter takes an agents.Agent, not a {type(agent).__name__}")
        self._agent, self._recording = agent, Recording(options)

    async def run(self, input: Any, **arguments: Any) -> RunResult:
        """`Runner.run` after its first argument, in an async phase. `context` is the run's deps unless it is given."""
        given: Any = arguments.get("run_config") or {}
        config = given if isinstance(given, RunConfig) else RunConfig(**given)
        model = RecordedModel(self._recording, config)
        arguments = {"context": current_context().deps} | arguments
        if session := arguments.get("session"):
            arguments["session"] = RecordedSession(session)
        if texts := await self._recording.unread():
            turns = [{"role": "user", "content": input}] if isinstance(input, str) else input
            input = [*turns, *({"role": "user", "content": text} for text in texts)]
        arguments["run_config"] = replace(
            config, model=model, call_model_input_filter=model.note_agent, input_queue=model.input_queue
        )
        return await Runner.run(with_recorded_servers(self._agent), input, **arguments)


def recorded(agent: Agent[Any], **options: Unpack[Options]) -> Recorded:
    """Wrap an agent so that each of its model requests and tool calls is a recorded call.

    Await the result's `run(...)` in an async phase. It has the arguments and the result of `Runner.run` without the
    agent, and `context` defaults to the run's deps.

    Args:
        agent: Any agent of the OpenAI Agents SDK. It is not changed.
        **options: The options of the pydantic-ai adapter's [`recorded`][loopledger.adapters.pydantic_ai.recorded].
    """
    return Recorded(agent, options)


def agent_loop(
    agent: Agent[Any],
    *,
    name: str | None = None,
    stop: Sequence[Any] = (),
    run_options: dict[str, Any] | None = None,
    **options: Unpack[Options],
) -> Loop[Any]:
    """A whole loop that runs an agent. Start it with `{"prompt": ...}`.

    It ends as `answered`, with the agent's result in `run.state.output`.

    Args:
        agent: Any agent of the OpenAI Agents SDK. It is not changed.
        name: The loop's name. The default is the agent's.
        stop: The stop rules, such as a budget.
        run_options: Further arguments for `Runner.run`.
        **options: The options of the pydantic-ai adapter's [`recorded`][loopledger.adapters.pydantic_ai.recorded].
    """
    runner = Recorded(agent, options)

    async def run(prompt: Any) -> Any:
        return (await runner.run(prompt, **run_options or {})).final_output

    reached = [agent]
    for each in reached:
        agents = [ref() if (ref := getattr(to, "_agent_ref", None)) else to for to in each.handoffs]  # from `handoff()`
        reached += [to for to in agents if isinstance(to, Agent) and not any(to is known for known in reached)]
    outputs = [getattr(each.output_type, "output_type", each.output_type) for each in reached]
    return whole_loop(name or agent.name, stop, str | list[dict[str, Any]], outputs, run)
