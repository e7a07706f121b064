"""A copy of a tool whose calls are recorded, and whose approval is a question."""

import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, get_type_hints

import agents
from agents import FunctionTool, HostedMCPTool
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from pydantic import TypeAdapter

from ...engine import BadInput, CallFailed
from ..recording import Recording, record

in_a_tool = ContextVar("in_a_tool", default=False)

_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
    agents.ProgrammaticToolCallingTool,
)
_Content = agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent
_CONTENT = TypeAdapter[Any](_Content | list[_Content])
_MARKS = ({"typed"}, {"content_items"}, {"plain"})


def recorded_tool(tool: Any, recording: Recording, afterwards: Callable[[], Awaitable[None]]) -> Any:
    if isinstance(tool, FunctionTool):
        return tool if isinstance(tool.on_invoke_tool, _Invoker) else _function(tool, recording, afterwards)
    if isinstance(tool, HostedMCPTool):
        return tool if tool.on_approval_request else _hosted_server(tool, recording)
    is_hosted_shell = isinstance(tool, agents.ShellTool) and tool.executor is None
    if isinstance(tool, _HOSTED) or is_hosted_shell:
        return tool
    raise BadInput(
        f"the agent's {type(tool).__name__} {tool.name!r} acts on this machine in a way that cannot be recorded, so a "
        "resume would do it again. Make it a function_tool."
    )


def _function(tool: FunctionTool, recording: Recording, afterwards: Callable[[], Awaitable[None]]) -> FunctionTool:
    made = copy(tool)
    made.on_invoke_tool = _Invoker(tool, recording, afterwards)
    made.needs_approval, made.timeout_seconds = False, None  # the invoker sees to both
    return made


def _hosted_server(tool: HostedMCPTool, recording: Recording) -> HostedMCPTool:
    async def approve(request: Any) -> Any:
        why = await recording.refusal(request.data.name, _parsed(request.data.arguments))
        return {"approve": False, "reason": why} if why else {"approve": True}

    return replace(tool, on_approval_request=approve)


class _Invoker:
    def __init__(self, tool: FunctionTool, recording: Recording, afterwards: Callable[[], Awaitable[None]]) -> None:
        self._tool, self._recording, self._afterwards = tool, recording, afterwards

    async def __call__(self, context: Any, text: str) -> Any:
        arguments, needed = _parsed(text), self._tool.needs_approval
        if callable(needed):
            needed = needed(context, arguments, context.tool_call_id)
            needed = await needed if inspect.isawaitable(needed) else needed
        refusal = await self._recording.refusal(self._tool.name, arguments) if needed else None
        output = refusal or await self._call(context, text, arguments)
        await self._afterwards()
        return output

    async def _call(self, context: Any, text: str, arguments: dict[str, Any]) -> Any:
        """The SDK turns an exception into words for the model. Here it is the call's failure, and the words follow."""
        tool, errors, words = self._tool, list[Exception](), list[str | None]()

        async def explain(context: Any, error: Exception) -> str | None:
            return await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )

        async def note(context: Any, error: Exception) -> str | None:
            errors.append(error)
            words.append(await explain(context, error))
            return words[-1]

        async def run() -> Any:
            errors.clear()
            words[:] = [None]
            token, watched = in_a_tool.set(True), set_function_tool_failure_error_function(copy(tool), note)  # pyright: ignore[reportArgumentType]
            try:
                output = await invoke_function_tool(function_tool=watched, context=context, arguments=text)
            finally:
                in_a_tool.reset(token)
            if errors:
                raise errors[-1]
            return _stored(output, tool)

        async def for_the_model(failed: CallFailed) -> str | None:
            return words[-1] if words else await explain(context, type(failed.type, (Exception,), {})(failed.message))

        try:
            return _restored(await self._recording.tool(tool.name, arguments, run), tool)
        except CallFailed as error:
            failed = error
        said = await record(f"tool error:{tool.name}", {"error": failed.message}, lambda: for_the_model(failed))
        if said is None:
            raise failed
        return said


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if (arguments := json.loads(text or "{}", parse_constant=str)).__class__ is dict:
            return arguments
    return {"unreadable_arguments": text}


def _declared(tool: FunctionTool) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(tool.__wrapped__)["return"])


def _stored(output: Any, tool: FunctionTool) -> Any:
    """In a form from which it comes back equal. Failing that, as the text that the model is to see."""
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(output, allow_nan=False))) == repr(output):
            return {"plain": output} if output.__class__ is dict and output.keys() in _MARKS else output
    for mark in ("content_items", "typed"):
        with suppress(Exception):  # any annotation may be one that pydantic cannot work with
            adapter = _declared(tool) if mark == "typed" else _CONTENT
            stored = {mark: adapter.dump_python(adapter.validate_python(output, strict=True), mode="json")}
            if _restored(stored, tool) == output:
                return stored
    return str(output)


def _restored(stored: Any, tool: FunctionTool) -> Any:
    if stored.__class__ is not dict or stored.keys() not in _MARKS:
        return stored
    ((mark, value),) = stored.items()
    if mark == "plain":
        return value
    return (_declared(tool) if mark == "typed" else _CONTENT).validate_json(json.dumps(value))
