"""What is particular to the OpenAI Agents SDK."""

import asyncio

import agents
import httpx
import openai
import pytest
from agents import Agent, RunContextWrapper, function_tool
from agents.mcp import MCPServerStdio

from loopledger.adapters.openai_agents import agent_loop, recorded
from loopledger.engine import BadInput, CallFailed, stop

from ..engine.phases import answering, doing, sound
from .frameworks import COST, MCP_SERVER, PRICED, OpenAI, scripted
from .test_agents import START, City, calls, noting, replays

kit = OpenAI()


def test_a_handoff_goes_on_recorded_with_its_own_output_type(ledger, tmp_path):
    expert = ["", [("look", {"thing": "x"})], '{"name": "Oslo", "people": 7}']
    with scripted([("transfer_to_expert", {})], expert=expert) as server:
        other = kit.agent(server, guarded=[noting(tmp_path / "looks")], instructions="expert", output=City)
        loop = agent_loop(kit.agent(server, handoffs=[other]), **PRICED)
        ledger.start(loop, START, id="a")
        run = answering(ledger, loop, True)
    assert (run.state.output, run.spent.usd) == (City(name="Oslo", people=7), round(3 * COST, 2))
    assert ("tool:look", "ok") in calls(ledger) and replays(ledger, loop)


def test_mcp_tools_are_recorded_and_a_replay_needs_no_connection(ledger, tmp_path):
    notes = tmp_path / "notes"
    tools = MCPServerStdio(
        {"command": MCP_SERVER[0], "args": [MCP_SERVER[1], str(notes)]},
        require_approval="always",
        client_session_timeout_seconds=60,
    )

    async def go():
        async with tools:
            await ledger.arun(loop, START, id="a")
            ledger.answer("a", True)
            return await ledger.arun(loop, id="a")

    with scripted([("shout", {"text": "hi"})], "{}") as server:
        loop = agent_loop(kit.agent(server, mcp_servers=[tools]))
        assert asyncio.run(go()).state.output == "HI"
    assert replays(ledger, loop) and notes.read_text() == "started\nhi\n"


def test_a_tools_own_error_function_and_timeout_stand(ledger):
    def broken(ctx: RunContextWrapper) -> str:
        raise KeyError(ctx.context)

    async def slow() -> str:
        await asyncio.sleep(60)

    own = function_tool(broken, failure_error_function=lambda _, error: f"{isinstance(error, KeyError)} {error}")
    with scripted([("broken", {}), ("slow", {})], "{}") as server:
        loop = agent_loop(kit.agent(server, own, function_tool(slow, timeout=0.05)))
        assert ledger.run(loop, START, id="a", deps="acme").state.output.startswith("True 'acme'|Tool 'slow' timed out")
        with pytest.raises(Exception, match="KeyError") as raised:
            ledger.run(agent_loop(kit.agent(server, function_tool(broken, failure_error_function=None), slow)), START)
    assert replays(ledger, loop) and isinstance(raised.value.__cause__, CallFailed)


@pytest.mark.parametrize(
    "value", [City(name="Oslo", people=7), {"typed": 1}, [1, None], agents.ToolOutputText(text="x")]
)
def test_a_tools_output_comes_back_equal(ledger, value):
    def look() -> City:
        return value

    async def work(ctx):
        return (await recorded(agent).run("Go")).final_output == value

    def first(context, results):
        return agents.ToolsToFinalOutputResult(True, results[0].output)

    with scripted([("look", {})]) as server:
        agent = kit.agent(server, look, tool_use_behavior=first, output=City)
        ledger.run(loop := doing(work), id="a")
    assert sound(ledger, loop) is True


def test_a_session_is_read_as_it_was_and_gets_each_item_once(ledger, tmp_path):
    session = agents.SQLiteSession("s", tmp_path / "session.db")

    async def work(ctx):
        return (await recorded(agent).run("Go", session=session)).final_output

    with scripted([("look", {"thing": "x"})], "{}") as server:
        agent = kit.agent(server, guarded=[noting(tmp_path / "looks")])
        answering(ledger, loop := doing(work), True)
    assert (sound(ledger, loop), len(asyncio.run(session.get_items()))) == ("a x", 4)


def test_a_local_tool_is_refused_by_name_and_a_hosted_one_is_part_of_its_request(ledger, monkeypatch):
    with scripted("Done") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        with pytest.raises(BadInput, match="LocalShellTool 'local_shell' acts on this machine"):
            ledger.run(agent_loop(Agent("a", tools=[agents.LocalShellTool(executor=str)])), START)
        agent, budget = Agent("a", model="gpt-5", tools=[agents.WebSearchTool()]), [stop.budget(usd=1)]
        with pytest.raises(BadInput, match="hosted tools, reserve="):
            ledger.run(agent_loop(agent, stop=budget, **PRICED), START)
        answer = server.answer
        search = {
            "type": "web_search_call",
            "id": "1",
            "status": "completed",
            "action": {"type": "search", "query": "q"},
        }
        server.answer = lambda request: (body := answer(request)) | {"output": [search, *body["output"]]}
        assert ledger.run(agent_loop(agent, stop=budget, reserve=0.5, **PRICED), START).spent.usd == 0.5
        asyncio.run(agents.Runner.run(agent, "Go"))
    with_adapter, without = server.requests
    assert with_adapter == without | {"max_output_tokens": 50}


def test_a_handoff_object_keeps_its_output_type(ledger):
    with scripted([("transfer_to_expert", {})], expert=["", '{"name": "Oslo", "people": 7}']) as server:
        expert = kit.agent(server, instructions="expert", output=City)
        run = ledger.run(agent_loop(kit.agent(server, handoffs=[agents.handoff(expert)])), START)
    assert run.state.output == City(name="Oslo", people=7)


def test_the_agents_own_retry_policy_holds(ledger):
    retry = agents.ModelRetrySettings(
        max_retries=1, backoff={"initial_delay": 0.01}, policy=agents.retry_policies.http_status([429])
    )
    with scripted("Done") as server:
        agent = kit.agent(server, model_settings=agents.ModelSettings(retry=retry))
        real, refusals = agent.model.get_response, [httpx.Response(429, request=httpx.Request("POST", server.url))]

        async def refusing_once(*args, **kwargs):
            if refusals:
                raise openai.RateLimitError("slow down", response=refusals.pop(), body=None)
            return await real(*args, **kwargs)

        agent.model.get_response = refusing_once
        loop = agent_loop(agent)
        assert ledger.run(loop, START, id="a").state.output == "Done"
    assert replays(ledger, loop)
