"""A chat of many turns, with no process alive between them. See `docs/agents.md`.

loopledger run examples/agents/long_chat.py:loop --id chat
loopledger worker examples/agents/long_chat.py:loop &
loopledger log chat --follow &
loopledger send chat user '"Hello"'
loopledger send chat user '"bye"'
"""

from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessage

from loopledger.adapters.pydantic_ai import recorded
from loopledger.engine import Context, Loop, stop

agent = Agent("openai:gpt-4o-mini", instructions="Be brief and friendly.", defer_model_check=True)
assistant = recorded(agent, price=(0.15, 0.60), max_tokens=300, stream=True)


class Chat(BaseModel):
    messages: list[ModelMessage] = []


loop = Loop("chat", state=Chat, ends=["said_goodbye"], stop=[stop.budget(usd=0.25)])


@loop.phase
async def turn(state: Chat, ctx: Context[Chat]) -> dict[str, Any] | None:
    text = await ctx.areceive("user", str, timeout=7 * 86_400, default="bye")
    if text == "bye":
        return ctx.finish("said_goodbye")
    result = await assistant.run(text, message_history=state.messages)
    return {"messages": result.all_messages()}
