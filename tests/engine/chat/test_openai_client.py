"""The `openai` client's own `create`, passed to `effect` as it is."""

import asyncio
import json
import os
from typing import Any

import pytest
from openai import AsyncOpenAI, InternalServerError, OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam
from pydantic import BaseModel

from loopledger.engine import CallFailed, Ledger, LedgerError, Loop, Spend, effect, stop

from ...chat_server import chat_server, completion, failure

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
START = {"messages": [{"role": "user", "content": "Keep adding."}]}


class PlainChat(BaseModel):
    messages: list[dict[str, Any]]


class Chat(BaseModel):
    messages: list[ChatCompletionMessageParam]


def add(a: int, b: int) -> int:
    return a + b


def calling_add(request):
    """A reply that the client accepts and its own models would reject, with a field that they do not know."""
    turn = len(request["messages"]) // 2
    call = {"id": f"t{turn}", "type": "function", "function": {"name": "add", "arguments": f'{{"a": {turn}, "b": 1}}'}}
    return completion(None, finish="eos", tool_calls=[call], reasoning_content="Add one.")


def metered(create, **terms):
    return effect(create, reserve=Spend(tokens=200), cost=lambda reply: Spend(tokens=reply.usage.total_tokens), **terms)


def agent(url, turns, mode="sync", seen=None, dropped=frozenset({"reasoning_content"}), model=Chat):
    loop = Loop("agent", state=model, stop=[stop.max_iterations(turns)])
    client = (AsyncOpenAI if mode == "async" else OpenAI)(base_url=url, api_key="none", max_retries=0)
    create = metered(client.chat.completions.create)

    def heard(state, reply):
        if seen is not None:
            seen.append(reply)
        message = reply.choices[0].message.model_dump(exclude_unset=True, exclude=dropped)
        return {"messages": [*state.messages, message]}

    def think(state, ctx):
        return heard(state, ctx.call(create, model="m", messages=state.messages, tools=TOOLS))

    async def think_async(state, ctx):
        return heard(state, await ctx.acall(create, model="m", messages=state.messages, tools=TOOLS))

    loop.phase(think_async if mode == "async" else think)

    @loop.phase
    def act(state, ctx):
        (call,) = state.messages[-1]["tool_calls"]
        total = ctx.call(add, **json.loads(call["function"]["arguments"]))
        return {"messages": [*state.messages, {"role": "tool", "tool_call_id": call["id"], "content": str(total)}]}

    return loop


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_tool_calling_agent_loses_nothing_live_resumed_or_replayed(ledger, mode):
    live, replayed = [], []
    with chat_server(answer=calling_add) as server:
        for steps in (3, None):
            loop = agent(server.url, 3, mode, live)
            if mode == "async":
                run = asyncio.run(ledger.arun(loop, START, id="agent", steps=steps))
            else:
                run = ledger.run(loop, START, id="agent", steps=steps)
    assert ledger.replay(agent(server.url, 3, mode, replayed), "agent").ok

    sent = [calling_add(request) for request in server.requests]
    for replies in (live, replayed):
        assert [reply.model_dump(exclude_unset=True) for reply in replies] == sent
        assert all(type(reply) is ChatCompletion for reply in replies)
        assert replies[2].choices[0].message.tool_calls[0].function.name == "add"
    calls = [reply["choices"][0]["message"]["tool_calls"] for reply in sent]
    assert [message["tool_calls"] for message in server.requests[-1]["messages"][1::2]] == calls[:2]
    assert [message["tool_calls"] for message in ledger.get("agent").state["messages"][1::2]] == calls
    assert [message["content"] for message in run.state.messages[2::2]] == ["1", "2", "3"]
    assert run.spent.tokens == 360


def test_a_field_that_the_message_type_lacks_is_refused_by_name_and_its_reply_stays_paid_for(ledger):
    with chat_server(answer=calling_add) as server:
        with pytest.raises(LedgerError, match=r"state\.messages\[1\]\.reasoning_content"):
            ledger.run(agent(server.url, 1, dropped=None), START, id="agent")
        assert ledger.run(agent(server.url, 1), START, id="agent").reason == "max_iterations"
    assert len(server.requests) == 1


def test_plain_messages_keep_every_field_that_the_server_sent(ledger):
    with chat_server(answer=calling_add) as server:
        ledger.run(agent(server.url, 2, dropped=None, model=PlainChat), START)
    assert server.requests[1]["messages"][1] == calling_add(server.requests[0])["choices"][0]["message"]


def test_the_clients_errors_are_retried_by_type_and_caught_alike_on_replay(ledger):
    loop = Loop("failing", state=Chat, stop=[stop.max_iterations(1)])

    @loop.phase
    def think(state, ctx):
        try:
            ctx.call(create, model="m", messages=state.messages)
        except CallFailed as error:
            return {"messages": [{"role": "user", "content": f"{error.type} {error.message}"}]}

    with chat_server(failure(500), failure(400, "Too long.")) as server:
        client = OpenAI(base_url=server.url, api_key="none", max_retries=0)
        create = metered(client.chat.completions.create, retries=5, retry_on=InternalServerError, backoff=0)
        run = ledger.run(loop, START)
    said = run.state.messages[0]["content"]
    assert said.startswith("BadRequestError") and "Too long." in said
    assert (len(server.requests), run.spent.tokens) == (2, 400)
    assert ledger.replay(loop, run.id).ok


def test_the_file_grows_in_line_with_the_chat(tmp_path):
    """The client walks the whole chat for each request, which is slow: CHAT_TURNS=2000 runs the full length."""
    turns = int(os.environ.get("CHAT_TURNS", "60"))

    def answer(request):
        server.requests.clear()
        return calling_add(request)

    sizes = []
    with chat_server(answer=answer) as server, Ledger(tmp_path / "runs.db") as ledger:
        loop = agent(server.url, turns)
        for part in range(4):
            run = ledger.run(loop, START, id="agent", steps=turns // 2)
            ledger.backup(tmp_path / f"{part}.db")
            sizes.append((tmp_path / f"{part}.db").stat().st_size)
    chat = len(json.dumps(run.state.messages))
    print(f"{turns} turns, {chat} bytes of chat; the file after each quarter: {sizes}")
    assert len(run.state.messages) == 2 * turns + 1
    assert (sizes[3] - sizes[1]) / (turns / 2) < 4000  # storing the chat whole would take 11,000 a turn by turn 45
