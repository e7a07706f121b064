"""Makes each of pydantic-ai's durable operations a recorded call."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pydantic_ai import durable_exec as operations
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from ...engine import CallFailed
from ..recording import Answer, Recording, record
from .conversation import answer_of, conversation, messages_of, settings_of

Operation = operations.DurableOperation[Any, Any, Any]
AroundTool = Callable[[str, Any], AbstractContextManager[object]]  # of the tool's name and the RunContext


class Backend(operations.DurableOperationBackend[dict[str, Any]]):
    def __init__(self, recording: Recording, models: dict[str | None, Any], around_tool: AroundTool) -> None:
        self.recording, self.models, self.around_tool = recording, models, around_tool

    def bind(self, operation: Operation) -> Any:
        return _Bound(operation, self)

    def config_for_tool(self, operation: Operation, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class _Bound:
    def __init__(self, operation: Operation, backend: Backend) -> None:
        self.operation, self._backend = operation, backend

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation, id = self.operation, self.operation.operation_id
        match id:
            case operations.EventStreamHandlerId():  # the adapter's own handler, which only emits
                return await operation.handler(params)
            case operations.ModelRequestId():
                stored = await self._request(id.model_name, params)
            case operations.ModelCompactMessagesId():
                stored = await self._compaction(id.model_name, params)
            case operations.ToolsetCallToolId():
                stored = await self._tool(params)
            case _:
                stored = await record(*_described(id, params), lambda: self._stored(params))
        return operation.result_codec.load(stored)

    async def _made(self, params: Any) -> Any:
        with operations.durable_unit_scope():
            return await self.operation.handler(params)

    async def _stored(self, params: Any) -> Any:
        return self.operation.result_codec.dump(await self._made(params))

    def _sending(self, params: Any) -> Callable[[], Awaitable[Answer]]:
        async def send() -> Answer:
            result = await self._made(params)
            response = result if isinstance(result, ModelResponse) else result.response
            return answer_of(response, self.operation.result_codec.dump(result))

        return send

    async def _request(self, name: str, params: operations.ModelRequestParams) -> Any:
        recording, settings = self._backend.recording, params.model_settings or {}
        model: Any = self._backend.models.get(params.model_id, params.run_context.model)
        defaults: dict[str, Any] = model.settings or {}
        limit = settings.get("max_tokens") or defaults.get("max_tokens") or recording.max_tokens
        if limit:
            params = replace(params, model_settings=settings | {"max_tokens": limit})
        names = _names(model) if model.model_name == name else [name]
        try:
            return await recording.request(names, messages_of(params), settings_of(params), self._sending(params))
        except CallFailed as failed:
            raise _as_the_framework_knows_it(failed, name) from failed

    async def _compaction(self, name: str, params: operations.ModelCompactMessagesParams) -> Any:
        """It takes no token limit, so its cost has no bound but `reserve=`."""
        messages = conversation(params.request_context.messages)
        return await self._backend.recording.request([name], messages, {"compact": True}, self._sending(params))

    async def _tool(self, params: Any) -> Any:
        async def run() -> Any:
            with self._backend.around_tool(params.name, params.ctx):
                return _readable(await self._stored(params))

        name = params.ctx.tool_name or params.name
        return _restored(await self._backend.recording.tool(name, _as_sent(params), run))


def _as_sent(params: Any) -> dict[str, Any]:
    """As the model gave them, since validation may fill in a default such as the time."""
    for message in reversed(params.ctx.messages):
        for call in message.tool_calls if isinstance(message, ModelResponse) else ():
            if call.tool_call_id == params.ctx.tool_call_id:
                return call.args_as_dict()
    return to_jsonable_python(params.tool_args, fallback=repr)


def _readable(stored: dict[str, Any]) -> Any:
    """A tool's plain result is recorded as itself, which is also what a person gives for a call in doubt."""
    is_plain = stored["kind"] == "tool_return" and not any(stored[key] for key in stored.keys() - {"kind", "result"})
    return stored["result"] if is_plain and not _is_wrapped(stored["result"]) else {"pydantic_ai": stored}


def _is_wrapped(value: Any) -> bool:
    return value.__class__ is dict and value.keys() == {"pydantic_ai"}


def _restored(value: Any) -> Any:
    return value["pydantic_ai"] if _is_wrapped(value) else {"kind": "tool_return", "result": value}


def _described(id: Any, params: Any) -> tuple[str, dict[str, Any]]:
    match id:
        case operations.ToolsetGetToolsId():
            return f"list tools:{id.toolset_id}", {}
        case operations.ToolsetGetInstructionsId():
            return f"instructions:{id.toolset_id}", {}
        case operations.ToolsetValidateToolArgumentsId():
            return f"validate:{params.name}", _as_sent(params)
        case operations.CapabilityOperationId():
            given: dict[str, Any] = getattr(params, "arguments", {})
            simple = {name: value for name, value in given.items() if isinstance(value, str | int | float)}
            return f"capability:{id.capability_id}.{id.operation}", simple
        case operations.ModelCountTokensId():
            return f"count tokens:{id.model_name}", {}
        case _:
            return f"cancel response:{id.model_name}", {}


def _names(model: Any) -> list[str]:
    if isinstance(model, WrapperModel):
        return _names(model.wrapped)
    if isinstance(model, FallbackModel):
        return [name for each in model.models for name in _names(each)]
    return [model.model_name]


def _as_the_framework_knows_it(failed: CallFailed, model: str) -> Exception:
    """Fallbacks and hooks go by an error's class. It is made from the record, so that a resume takes the same way."""
    kind: Any = getattr(exceptions, failed.type, None)
    if status := re.match(r"status_code: (\d+), model_name: .*?, body: (.*)", failed.message, re.DOTALL):
        return exceptions.ModelHTTPError(int(status[1]), model, status[2])
    if isinstance(kind, type) and issubclass(kind, exceptions.ModelAPIError):
        try:
            return kind(model, failed.message)
        except (TypeError, ValueError):
            return exceptions.ModelAPIError(model, failed.message)
    return failed
