"""The model that stands in for every agent's own in a run, those of handoffs and of agents used as tools too."""

import inspect
import re
from collections.abc import AsyncIterator
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any

import openai
from agents import Agent, Handoff, Model, ModelBehaviorError, ModelResponse, ModelSettings, RunConfig, RunInputQueue
from agents.models import get_default_model
from agents.run import CallModelData, ModelInputData
from openai.types.responses import ResponseCompletedEvent

from ...engine import CallFailed, emit
from ..recording import Answer, Recording
from .conversation import answer_of, api_response, messages_of, response_of, settings_of, usage_of
from .services import with_recorded_servers
from .tools import in_a_tool, recorded_tool

_asking: ContextVar[Agent[Any]] = ContextVar("asking")


class RecordedModel(Model):
    def __init__(self, recording: Recording, config: RunConfig) -> None:
        """`config` is the user's own."""
        self._recording, self._config = recording, config
        self.input_queue = config.input_queue or (RunInputQueue() if recording.inbox else None)
        self._copies: dict[int, Agent[Any]] = {}

    async def note_agent(self, data: CallModelData[Any]) -> ModelInputData:
        """The SDK calls this before each request."""
        _asking.set(data.agent)
        own = self._config.call_model_input_filter
        filtered = own(data) if own else data.model_data
        return await filtered if inspect.isawaitable(filtered) else filtered

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return response_of(await self._request(*args, **kwargs))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        response = api_response(await self._request(*args, **kwargs))
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response, sequence_number=0)

    async def _request(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Any],
        output_schema: Any,
        handoffs: list[Handoff[Any, Any]],
        tracing: Any,
        **stored: Any,
    ) -> dict[str, Any]:
        agent, recording = _asking.get(), self._recording
        choice, settings = self._config.model or agent.model, self._settings(agent, model_settings)
        name = str(getattr(choice, "model", type(choice).__name__) if isinstance(choice, Model) else choice or "")
        request = system_instructions, input, settings, list(tools), output_schema, list(handoffs), tracing
        described = settings_of(settings, tools, output_schema, handoffs, stored)
        # These lists are made for this turn alone, and the SDK runs the calls that the model makes from them.
        recording.check_tool_names([tool.name for tool in tools])
        tools[:] = [recorded_tool(tool, recording, self._read_inbox) for tool in tools]
        handoffs[:] = map(self._handoff, handoffs)

        async def send() -> Answer:
            """The provider makes its client only here, so a replay needs no key."""
            model = choice if isinstance(choice, Model) else self._config.model_provider.get_model(choice)
            if recording.stream:
                return answer_of(await _streamed(model.stream_response(*request, **stored)))
            return answer_of(await model.get_response(*request, **stored))

        messages = messages_of(system_instructions, input)
        try:
            return await recording.request([name or get_default_model()], messages, described, send)
        except CallFailed as failed:
            _describe_for_retries(failed)
            raise

    def _settings(self, agent: Agent[Any], settings: ModelSettings) -> ModelSettings:
        """The SDK leaves out the defaults of the agent's own model once it is given this one."""
        own = ModelSettings() if self._config.model else agent.model_settings
        return replace(
            settings,
            reasoning=settings.reasoning or own.reasoning,
            verbosity=settings.verbosity or own.verbosity,
            max_tokens=settings.max_tokens or self._recording.max_tokens,
            include_usage=True if self._recording.stream and settings.include_usage is None else settings.include_usage,
        )

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            agent = await handoff.on_invoke_handoff(context, arguments)
            await self._read_inbox()
            return self._copies.setdefault(id(agent), with_recorded_servers(agent))

        made = copy(handoff)
        made.on_invoke_handoff = invoke
        return made

    async def _read_inbox(self) -> None:
        """After whatever comes before a request."""
        if self.input_queue and not in_a_tool.get() and (texts := await self._recording.unread()):
            self.input_queue.add_input("\n\n".join(texts))


def _describe_for_retries(failed: CallFailed) -> None:
    """The SDK's policies go by an error's status and causes. These come from the record, so a resume goes alike."""
    kind: Any = getattr(openai, failed.type, None)
    status = re.match(r"Error code: (\d+)", failed.message)
    vars(failed)["status_code"] = int(status[1]) if status else getattr(kind, "status_code", None)
    if kind in (openai.APIConnectionError, openai.APITimeoutError):
        failed.__cause__ = kind(request=None)  # pyright: ignore[reportArgumentType]


async def _streamed(events: AsyncIterator[Any]) -> ModelResponse:
    response = None
    async for event in events:
        if event.type == "response.output_text.delta" and event.delta:
            emit(event.delta)
        elif event.type in ("response.completed", "response.incomplete"):
            response = event.response
    if response is None:
        raise ModelBehaviorError("the model's stream ended with no response")
    return ModelResponse(response.output, usage_of(response), response.id)
