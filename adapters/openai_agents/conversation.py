"""The SDK's requests in OpenAI's chat format, and its responses as JSON and back."""

from typing import Any

from agents import FunctionTool, Handoff, ModelResponse, ModelSettings, Usage
from openai.types.responses import Response

from ..recording import Answer, Message, as_json, tool_call

_TRANSPORT = ("timeout", "extra_headers", "extra_query", "retry", "include_usage", "preserve_raw_usage")
_LOCAL_ITEMS = ("message", "function_call", "reasoning")


def messages_of(instructions: str | None, input: Any) -> list[Message]:
    found: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
    names: dict[str, str] = {}
    for item in [{"role": "user", "content": input}] if isinstance(input, str) else as_json(input):
        if item.get("type") == "function_call":
            names[item["call_id"]] = item["name"]
            if not found or found[-1]["role"] != "assistant":
                found.append({"role": "assistant", "content": ""})
            found[-1].setdefault("tool_calls", []).append(_call(item))
        elif item.get("type") == "function_call_output":
            found.append({"role": "tool", "name": names.get(item["call_id"]), "content": _content(item["output"])})
        elif "role" in item:
            found.append({"role": item["role"], "content": _content(item.get("content"))})
        else:
            found.append({"role": item.get("type"), "content": item})
    return found


def settings_of(
    settings: ModelSettings, tools: list[Any], schema: Any, handoffs: list[Handoff[Any, Any]], stored: dict[str, Any]
) -> dict[str, Any]:
    """`stored` names what the provider keeps for the request, such as an earlier response. Its size is not known."""
    functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
    offered = [(tool.name, tool.description, tool.params_json_schema) for tool in functions]
    offered += [(each.tool_name, each.tool_description, each.input_json_schema) for each in handoffs]
    found = {name: value for name, value in settings.to_json_dict().items() if name not in _TRANSPORT} | {
        "tools": [dict(zip(("name", "description", "parameters"), tool, strict=True)) for tool in offered],
        "hosted_tools": [tool.name for tool in tools if not isinstance(tool, FunctionTool)],
        "response_format": None if schema is None or schema.is_plain_text() else schema.json_schema(),
        "stored_input": {name: value for name, value in stored.items() if value} or None,
    }
    return as_json({name: value for name, value in found.items() if value not in (None, [])})


def answer_of(response: ModelResponse) -> Answer:
    output: list[dict[str, Any]] = [item.model_dump(mode="json", exclude_unset=True) for item in response.output]
    usage, details = response.usage, response.usage.input_tokens_details
    cached = details.cached_tokens or 0, getattr(details, "cache_write_tokens", 0) or 0
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "input_tokens_details": details.model_dump(),
        "output_tokens_details": usage.output_tokens_details.model_dump(),
    }
    rest = {name: getattr(response, name) for name in ("request_id", "raw_usage", "checkpoint_reason", "end_turn")}
    stored = {"output": output, "usage": counts, "response_id": response.response_id}
    parts = [part for item in output if item.get("type") == "message" for part in item["content"]]
    return Answer(
        stored | {name: value for name, value in rest.items() if value is not None},
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        [_call(item) for item in output if item.get("type") == "function_call"],
        (usage.input_tokens, usage.output_tokens, *cached),
        used_hosted_tools=any(item.get("type") not in _LOCAL_ITEMS for item in output),
    )


def api_response(stored: dict[str, Any]) -> Response:
    """Built as the client builds one, with no validation: compatible servers break its models in harmless ways."""
    fields: Any = {"id": stored["response_id"], "output": stored["output"], "usage": stored["usage"]}
    return Response.model_construct(**fields, status="completed")


def usage_of(response: Response) -> Usage:
    counts: Any = response.usage
    names = ("input_tokens", "output_tokens", "total_tokens", "input_tokens_details", "output_tokens_details")
    return Usage(requests=1, **{name: getattr(counts, name) for name in names if counts})


def response_of(stored: dict[str, Any]) -> ModelResponse:
    response = api_response(stored)
    fields: dict[str, Any] = stored | {"output": response.output, "usage": usage_of(response)}
    return ModelResponse(**fields)


def _call(item: dict[str, Any]) -> dict[str, Any]:
    return tool_call(item["call_id"], item["name"], item["arguments"])


def _content(content: Any) -> Any:
    parts = [*map(_part, content)] if content.__class__ is list else None
    if parts and all(part["type"] == "text" for part in parts):
        return "".join(part["text"] for part in parts)
    return content if parts is None else parts


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") == "input_image":
        image = {"url": part.get("image_url") or part.get("file_id"), "detail": part.get("detail")}
        return {"type": "image_url", "image_url": image}
    if text := part.get("text", part.get("refusal")):
        return {"type": "text", "text": text}
    return part | {"type": "file" if part.get("type") == "input_file" else part.get("type")}
