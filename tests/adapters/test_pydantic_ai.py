"""What is particular to pydantic-ai, and its own conformance suite for durable engines."""

import itertools
from collections import namedtuple
from dataclasses import dataclass

import pytest
from pydantic_ai import Agent, BinaryContent, FunctionToolset, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset, StdioTransport
from pydantic_ai.models.fallback import FallbackModel

from loopledger.adapters.pydantic_ai import agent_loop, recorded
from loopledger.adapters.pydantic_ai.durability import Durability
from loopledger.adapters.pydantic_ai.inner_agents import agents_within_reach
from loopledger.engine import Ledger, stop

from ..chat_server import failure
from ..engine.phases import doing, sound
from .frameworks import COST, MCP_SERVER, PRICED, Pydantic, scripted
from .test_agents import START, City, calls, replays

kit = Pydantic()


def test_retries_and_an_output_tool(ledger):
    def look(ctx: RunContext, thing: str) -> City:
        if thing != "Oslo":
            raise ModelRetry(f"Not {thing}, for {ctx.deps}")
        return City(name=thing, people=7)

    steps = (
        [("look", {})],
        [("look", {"thing": "x"})],
        [("look", {"thing": "Oslo"})],
        [("final_result", {"name": "Oslo", "people": 7})],
    )
    with scripted(*steps) as server:
        loop = agent_loop(Agent(kit.model(server), tools=[look], output_type=City, retries=3))
        assert ledger.run(loop, START, id="a", deps="acme").state.output == City(name="Oslo", people=7)
    assert "Not x, for acme" in str(server.requests[-1]) and replays(ledger, loop)


def test_toolsets_need_no_id_and_a_replay_starts_no_server(ledger, tmp_path):
    notes, made = tmp_path / "notes", []

    def one() -> int:
        return made.append(1) or 1

    def two() -> int:
        return made.append(2) or 2

    async def work(ctx):
        return (await recorded(agent).run("Go", toolsets=[FunctionToolset([one])], model=kit.model(server))).output

    with scripted([("shout", {"text": "hi"}), ("one", {}), ("two", {})], [("shout", {"text": "ho"})], "{}") as server:
        agent = Agent(
            toolsets=[MCPToolset(StdioTransport(MCP_SERVER[0], [MCP_SERVER[1], str(notes)], keep_alive=False))]
        )
        agent.toolset(lambda ctx: FunctionToolset([two]))
        ledger.run(loop := doing(work), id="a")
    assert (sound(ledger, loop), sorted(made), notes.read_text()) == ("HI|1|2|HO", [1, 2], "started\nhi\nho\n")


@pytest.mark.parametrize("as_a_capability", [False, True])
def test_a_fallback_is_charged_at_its_own_price(ledger, as_a_capability):
    with scripted("Done") as server:
        server.answers.append(failure(429))
        first, second = kit.model(server, "dear"), kit.model(server)
        agent = (
            Agent(first, capabilities=[ModelFallback(second)])
            if as_a_capability
            else Agent(FallbackModel(first, second))
        )
        priced = recorded(agent, price={"dear": (9000, 9000), "m": PRICED["price"]}, max_tokens=50)

        async def work(ctx):
            return (await priced.run("Go")).all_messages_json().decode()

        assert ledger.run(loop := doing(work, stop.budget(usd=9)), id="a").spent.usd == COST
    assert replays(ledger, loop)


def test_the_agents_own_limit_stands_and_an_image_is_reserved_for(ledger):
    with scripted("A cat") as server:
        loop = agent_loop(kit.agent(server, model_settings={"max_tokens": 7}), **PRICED)
        ledger.run(loop, {"prompt": ["What?", BinaryContent(b"\x89PNG" * 9, media_type="image/png")]}, id="a")
    reserved = next(event.tokens for event in ledger.events("a") if event.kind == "call_started")
    assert (server.requests[0]["max_completion_tokens"], reserved // 1000) == (7, 50) and replays(ledger, loop)
    assert calls(ledger) == [("chat:m", "ok")]


class Engine:
    """Recovers a run in a fork that parts after so many of its calls."""

    name = "loopledger"

    def __init__(self, ledger):
        self.ledger, self.loops, self.ids = ledger, {}, map(str, itertools.count())

    def durability(self):
        """`recorded` adds the real one to each run, as it does for a user's agent."""
        return type("Nothing", (AbstractCapability,), {"engine_spec": Durability.engine_spec})()

    async def run(self, agent, prompt):
        async def work(ctx):
            return (await recorded(agent).run(prompt)).output

        self.loops[run_id := next(self.ids)] = doing(work)
        return await self.go(self.loops[run_id], run_id)

    async def recover(self, run, *, after=None):
        self.ledger.fork(run.id, fork := next(self.ids), at=self.finished(run.id)[:after][-1].seq)
        return await self.go(self.loops[run.id], fork)

    def finished(self, run_id):
        return [event for event in self.ledger.events(run_id) if event.kind == "call_finished"]

    async def go(self, loop, run_id):
        try:
            output = (await self.ledger.arun(loop, id=run_id)).state.out
        except Exception as error:
            output = error
        made, failed = (
            [each.name for each in self.finished(run_id) if bool(each.error) == bad] for bad in (False, True)
        )
        return EngineRun(run_id, output, made, failed=failed)


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        with Ledger(":memory:") as ledger:
            yield Engine(ledger)


HELPER = Agent("test")


@dataclass(slots=True)
class Team:
    helper: Agent


def in_a_comprehension(things):
    return [HELPER.run(thing) for thing in things]


@pytest.mark.parametrize(
    "tool, deps",
    [
        (in_a_comprehension, None),
        (lambda: in_a_comprehension("a"), None),
        (print, Team(HELPER)),
        (print, namedtuple("Team", "helper")(HELPER)),
        (print, {"helpers": [HELPER]}),
    ],
)
def test_an_agent_is_found_however_the_tool_reaches_it(tool, deps):
    assert list(agents_within_reach(tool, deps)) == [HELPER]
