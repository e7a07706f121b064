"""The two frameworks behind one face, and a scripted model for them."""

import json
import secrets
import sys
from pathlib import Path

import agents
import agents.mcp
import pydantic_ai
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from loopledger.adapters import openai_agents as for_openai
from loopledger.adapters import pydantic_ai as for_pydantic

from ..chat_server import USAGE, chat_server, completion

agents.set_tracing_disabled(True)
PRICED = {"price": (1000, 2000), "max_tokens": 50}
COST = 0.14  # of each request at that price
MCP_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


def scripted(*turns, **by_instructions):
    """A turn is a text, in which `{}` stands for what tools have said, or a list of (tool, arguments)."""

    def answer(request):
        messages = request.get("messages") or request["input"]
        script = by_instructions.get(request.get("instructions") or str(messages[0].get("content")), turns)
        spoke = [each.get("role") == "assistant" or each.get("type") == "function_call" for each in messages]
        turn = script[
            min(len(script) - 1, sum(now > before for before, now in zip([False, *spoke], spoke, strict=False)))
        ]
        told = [
            each.get("output") or each["content"] for each in messages if each.get("role") == "tool" or "output" in each
        ]
        told = [text if isinstance(text, str) else text[0]["text"] for text in told]
        text = turn.replace("{}", "|".join(told)) if isinstance(turn, str) else None
        calls = [(f"call_{secrets.token_hex(4)}", name, json.dumps(given)) for name, given in (() if text else turn)]
        return (_completion if "messages" in request else _response)(text, calls)

    return chat_server(answer=answer)


def _completion(text, calls):
    listed = [{"id": id, "type": "function", "function": {"name": name, "arguments": args}} for id, name, args in calls]
    return completion(text) if text else completion(None, finish="tool_calls", tool_calls=listed)


def _response(text, calls):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": args}
        for id, name, args in calls
    ]
    said = {
        "type": "message",
        "id": f"msg_{secrets.token_hex(4)}",
        "role": "assistant",
        "status": "completed",
        "content": content,
    }
    usage = {"input_tokens": USAGE["prompt_tokens"], "output_tokens": USAGE["completion_tokens"], "total_tokens": 120}
    usage |= {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    about = {
        "id": f"resp_{secrets.token_hex(4)}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
    }
    return about | {"output": output or [said], "usage": usage}


def client(server):
    return AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0)


class Pydantic:
    adapter = for_pydantic

    def model(self, server, name="m"):
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client(server)))

    def agent(self, server, *tools, guarded=(), instructions="Help.", output=None, **more):
        tools = [*tools, *(pydantic_ai.Tool(tool, requires_approval=True) for tool in guarded)]
        output = pydantic_ai.NativeOutput(output) if output else str
        return pydantic_ai.Agent(self.model(server), instructions=instructions, tools=tools, output_type=output, **more)

    def delegating(self, server, helper):
        async def delegate(ctx: pydantic_ai.RunContext, input: str) -> str:
            return (await helper.run(input, usage=ctx.usage)).output

        return self.agent(server, delegate)

    def history(self, result):
        return [str(part.content) for each in result.all_messages() for part in each.parts if hasattr(part, "content")]


class OpenAI:
    adapter = for_openai

    def agent(self, server, *tools, guarded=(), instructions="Help.", output=None, **more):
        tools = [tool if hasattr(tool, "name") else agents.function_tool(tool) for tool in tools]
        tools += [agents.function_tool(tool, needs_approval=True) for tool in guarded]
        model = agents.OpenAIChatCompletionsModel("m", client(server))
        return agents.Agent(
            instructions.strip("."), instructions=instructions, tools=tools, model=model, output_type=output, **more
        )

    def delegating(self, server, helper):
        return self.agent(server, helper.as_tool("delegate", "Ask the helper"))

    def history(self, result):
        return [str(item.get("content")) for item in result.to_input_list()]
