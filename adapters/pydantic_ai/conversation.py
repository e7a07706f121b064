"""pydantic-ai's requests and responses in OpenAI's chat format, without the times and ids that differ on each run."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as parts
from pydantic_ai.durable_exec import ModelRequestParams
from pydantic_ai.tools import ToolDefinition

from ..recording import Answer, Message, as_json, tool_call

_TRANSPORT = ("timeout", "extra_headers", "extra_query")  # settings that change nothing in the answer
_PASSING = ("timestamp", "tool_call_id", "run_id", "conversation_id")


def messages_of(request: ModelRequestParams) -> list[Message]:
    instructions = [part.content for part in request.model_request_parameters.instruction_parts or ()]
    found: list[Message] = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
    return found + conversation(request.messages)


def conversation(messages: Sequence[parts.ModelMessage]) -> list[Message]:
    found: list[Message] = []
    for message in messages:
        if isinstance(message, parts.ModelResponse):
            said, calls = _said(message), _calls(message)
            rest = [_plain(part) for part in message.parts if not isinstance(part, parts.TextPart | parts.ToolCallPart)]
            extra = {"tool_calls": calls, "other_parts": rest}
            found.append({"role": "assistant", "content": said} | {key: each for key, each in extra.items() if each})
        else:
            found += map(_turn, message.parts)
    return found


def settings_of(request: ModelRequestParams) -> dict[str, Any]:
    asked = request.model_request_parameters
    settings = {name: value for name, value in (request.model_settings or {}).items() if name not in _TRANSPORT}
    output = asked.output_object
    settings |= {
        "tools": [*map(_tool, [*asked.function_tools, *asked.output_tools])],
        "hosted_tools": [tool.kind for tool in asked.native_tools if tool.kind != "tool_search"],
        "response_format": output and output.json_schema,
        "cache_control": bool(asked.cache) or any("cache" in name for name in settings) or None,
    }
    return as_json({name: value for name, value in settings.items() if value not in (None, [])})


def answer_of(response: parts.ModelResponse, stored: Any) -> Answer:
    usage = response.usage
    counts = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    hosted = any(isinstance(part, parts.NativeToolCallPart) for part in response.parts)
    return Answer(stored, _said(response), _calls(response), counts, response.model_name, hosted)


def _said(response: parts.ModelResponse) -> str:
    return "\n\n".join(part.content for part in response.parts if isinstance(part, parts.TextPart))


def _calls(response: parts.ModelResponse) -> list[dict[str, Any]]:
    return [tool_call(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in response.tool_calls]


def _turn(part: Any) -> Message:
    match part:
        case parts.SystemPromptPart():
            return {"role": "system", "content": part.content}
        case parts.UserPromptPart():
            return {"role": "user", "content": _content(part.content)}
        case parts.ToolReturnPart():
            text = part.model_response_str()
            content = _content([text, *part.files]) if part.files else text
            return {"role": "tool", "name": part.tool_name, "content": content}
        case _:
            return {"role": part.part_kind, "content": _plain(part)}


def _content(content: Any) -> Any:
    return content if isinstance(content, str) else [*_items(content)]


def _items(content: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for item in content:
        if isinstance(item, str):
            yield {"type": "text", "text": item}
        elif isinstance(item, parts.BinaryContent | parts.FileUrl):
            url = item.data_uri if isinstance(item, parts.BinaryContent) else item.url
            is_image = item.is_image if isinstance(item, parts.BinaryContent) else isinstance(item, parts.ImageUrl)
            yield {"type": "image_url", "image_url": {"url": url}} if is_image else {"type": "file", "file": url}
        else:
            kinds: dict[type, str] = {parts.UploadedFile: "file", parts.CachePoint: "cache_control"}
            yield {"type": kinds.get(item.__class__, "other"), "other": _plain(item)}


def _tool(tool: ToolDefinition) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}


def _plain(part: Any) -> Any:
    fields = as_json(part)
    return {name: value for name, value in fields.items() if value is not None and name not in _PASSING}
