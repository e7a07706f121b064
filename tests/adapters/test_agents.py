"""What both adapters promise, with the real frameworks and a local server."""

import asyncio
import json
import os
import signal
from contextlib import suppress

import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, CallFailed, Ledger, current_context, stop
from loopledger.loops.refine import refine_loop
from loopledger.tools import export_run, report
from loopledger.tools.cli import main

from ..chat_server import failure
from ..engine.phases import doing, sound
from ..faults.processes import Child
from .frameworks import COST, PRICED, OpenAI, Pydantic, scripted

START = {"prompt": "Go"}


@pytest.fixture(params=[Pydantic, OpenAI])
def kit(request):
    return request.param()


class City(BaseModel):
    name: str
    people: int


def noting(path):
    def look(thing: str) -> str:
        with path.open("a") as file:
            print(thing, file=file)
        return f"a {thing}"

    path.touch()
    return look


def settings_of(agent):
    """Less a note that the OpenAI SDK leaves on an agent whose tools it has run."""
    return {name: repr(value) for name, value in vars(agent).items() if name != "_function_approval_identity"}


def calls(ledger, run_id="a"):
    return [(event.name, event.outcome) for event in ledger.events(run_id) if event.kind == "call_finished"]


def replays(ledger, loop):
    return ledger.verify("a").problem is ledger.replay(loop, "a").problem is None


def test_requests_and_parallel_tools_are_recorded_charged_and_replayed(ledger, kit, tmp_path):
    both = asyncio.Barrier(2)

    async def look(thing: str) -> str:
        await both.wait()
        return f"{thing} for {current_context().deps}"

    with scripted([("look", {"thing": "x"}), ("look", {"thing": "y"})], "Saw {}") as server:
        agent = kit.agent(server, look)
        before = settings_of(agent)
        loop = kit.adapter.agent_loop(agent, stop=[stop.budget(usd=5)], **PRICED)
        run = ledger.run(loop, START, id="a", deps="acme")
    assert (run.reason, run.state.output) == ("answered", "Saw x for acme|y for acme")
    assert (run.spent.usd, run.spent.tokens, settings_of(agent)) == (2 * COST, 240, before)
    assert [name for name, _ in calls(ledger)] == ["chat:m", "tool:look", "tool:look", "chat:m"]
    assert {request.get("max_tokens") or request["max_completion_tokens"] for request in server.requests} == {50}
    assert replays(ledger, loop)
    edited = kit.adapter.agent_loop(kit.agent(server, look, instructions="Help more."), name=loop.name, stop=loop.stop)
    assert "Help more." in ledger.replay(edited, "a").problem


@pytest.mark.parametrize("delegated", [False, True])
def test_killed_at_any_commit_it_makes_no_finished_request_or_tool_again(kit, tmp_path, delegated):
    from loopledger.events.storage.sqlite.events import SqliteEvents

    steps = [[("look", {"thing": "x"}), ("look", {"thing": "y"})], [("look", {"thing": "z"})], "Saw {}"]
    outer = {"Help.": [[("delegate", {"input": "Look"})], "{}"]} if delegated else {}

    def work(server, path, commits=-1):
        def counted(real):
            def commit(*args, **options):
                nonlocal commits
                result, commits = real(*args, **options), commits - 1
                return result if commits else os.kill(os.getpid(), signal.SIGKILL)

            return commit

        SqliteEvents.append, SqliteEvents.append_each = map(counted, (SqliteEvents.append, SqliteEvents.append_each))
        agent = kit.agent(server, noting(path.with_suffix(".txt")), instructions="Look.")
        loop = kit.adapter.agent_loop(kit.delegating(server, agent) if delegated else agent, **PRICED)
        with Ledger(path) as ledger:
            return ledger.run(loop, START, id="a").state.output, replays(ledger, loop)

    for commits in range(2, 99):
        path = tmp_path / f"{commits}.db"
        with scripted(*steps, **outer) as server:
            with Child().start(work, server, path, commits) as child:
                if child.wait() == 0:
                    break
            with Ledger(path) as ledger:
                done = [name for name, _ in calls(ledger)]
            asked, looked = len(server.requests), len(path.with_suffix(".txt").read_text().split())
            with Child().start(work, server, path) as child:
                assert list(child.said()) == [["Saw a x|a y|a z", True]]
            assert len(server.requests) - asked == 3 + 2 * delegated - done.count("chat:m")
            assert len(path.with_suffix(".txt").read_text().split()) - looked == 3 - done.count("tool:look")
    assert commits > 8


def test_a_budget_holds_over_an_agent_used_as_a_tool(ledger, kit, tmp_path):
    with scripted([("look", {"thing": "x"})], **{"Help.": [[("delegate", {"input": "Look"})]]}) as server:
        agent = kit.delegating(server, kit.agent(server, noting(tmp_path / "looks"), instructions="Look."))
        run = ledger.run(
            kit.adapter.agent_loop(agent, price=(1, 10_000), max_tokens=20), START, stop=[stop.budget(usd=1)]
        )
    assert (run.reason, len(server.requests), round(run.spent.usd, 2)) == ("budget_exhausted", 4, 0.8)


@pytest.mark.parametrize("options", [{}, {"price": (1, 1)}, {"max_tokens": 9}, PRICED | {"price": {"other": (1, 1)}}])
def test_a_price_and_a_limit_are_needed_only_under_a_budget(ledger, kit, options):
    with scripted("Done") as server:
        loop = kit.adapter.agent_loop(kit.agent(server), **options)
        with pytest.raises(BadInput, match="takes price= and max_tokens="):
            ledger.run(loop, START, stop=[stop.account("acme", usd=1)])
        assert (list(server.requests), ledger.run(loop, START).spent.tokens) == ([], 120)


def test_structured_output_comes_back_as_its_type(ledger, kit):
    with scripted('{"name": "Oslo", "people": 7}') as server:
        loop = kit.adapter.agent_loop(kit.agent(server, output=City), price={"openai:m": (1000, 2000)})
        assert ledger.run(loop, START, id="a").spent.usd == COST
    assert ledger.get("a", loop=loop).state.output == City(name="Oslo", people=7) and replays(ledger, loop)


@pytest.mark.parametrize("delegated", [False, True])
def test_approvals_are_questions_that_wait_with_no_process(ledger, kit, tmp_path, delegated):
    steps = [[("look", {"thing": thing}) for thing in "xyz"], "{}"]
    with scripted(*steps, **({"Help.": [[("delegate", {"input": "Look"})], "{}"]} if delegated else {})) as server:
        agent = kit.agent(server, guarded=[noting(tmp_path / "looks")], instructions="Look.")
        loop = kit.adapter.agent_loop(kit.delegating(server, agent) if delegated else agent, **PRICED)
        run = ledger.run(loop, START, id="a")
        assert [each.data for each in run.questions] == [{"tool": "look", "args": {"thing": t}} for t in "xyz"]
        for question, answer in zip(run.questions, [True, False, "Too dear."], strict=True):
            assert run.status == "waiting"
            ledger.answer("a", answer, question.id)
            run = ledger.resume(loop, "a")
    assert run.state.output == "a x|The tool call was denied.|The tool call was denied: Too dear." and replays(
        ledger, loop
    )
    assert ((tmp_path / "looks").read_text(), len(server.requests)) == ("x\n", 2 + 2 * delegated)


def test_a_typed_yes_approves_and_any_other_words_are_told_as_a_denial(ledger, kit, tmp_path):
    with scripted([("look", {"thing": thing}) for thing in "xyz"], "{}") as server:
        loop = kit.adapter.agent_loop(kit.agent(server, guarded=[noting(tmp_path / "looks")]))
        run = ledger.run(loop, START, id="a")
        for question, answer in zip(run.questions, ["Yes.", "True", "yes, if free"], strict=True):
            ledger.answer("a", answer, question.id)
        assert ledger.resume(loop, "a").state.output == "a x|a y|The tool call was denied: yes, if free"


def test_an_approval_that_expires_is_denied(ledger, kit, tmp_path):
    with scripted([("look", {"thing": "x"})], "{}") as server:
        loop = kit.adapter.agent_loop(kit.agent(server, guarded=[noting(tmp_path / "looks")]), approval_timeout=0.05)
        assert "not approved in time" in ledger.run(loop, START, wait=True).state.output


def test_a_tool_can_ask_and_have_terms(ledger, kit, where):
    def pay(amount: int) -> str:
        word = current_context().ask("Which account?")
        os.kill(os.getpid(), signal.SIGKILL)
        return word

    with scripted([("pay", {"amount": 3})], "{}") as server, Ledger(where) as ledger:
        terms = {"pay": {"at_most_once": True, "reserve": lambda amount: amount}}
        loop = kit.adapter.agent_loop(kit.agent(server, pay), tools=terms)
        assert ledger.run(loop, START, id="a").spent.usd == 0
        ledger.answer("a", "savings")
        with Child().start(lambda: asyncio.run(Ledger(where).arun(loop, id="a"))) as child:
            assert child.wait() == -signal.SIGKILL
        assert "tool:pay" in ledger.resume(loop, "a").question.text
        ledger.answer("a", {"happened": True, "result": "Paid"})
        run = ledger.resume(loop, "a")
        assert (run.state.output, run.spent.usd) == ("Paid", 3)


def test_a_tools_exception_is_a_failure_on_record_and_can_be_retried(ledger, kit):
    tries = []

    def look(thing: str) -> str:
        tries.append(thing)
        raise KeyError(thing)

    with scripted([("look", {"thing": "x"})], "{}") as server, suppress(CallFailed):
        loop = kit.adapter.agent_loop(kit.agent(server, look), tools={"look": {"retries": 1, "backoff": 0}})
        ledger.run(loop, START, id="a")
    errors = [event.error.type for event in ledger.events("a") if event.kind == "call_finished" and event.error]
    assert (errors, tries) == (["KeyError"] * 2, ["x"] * 2) and replays(ledger, loop)
    assert ledger.get("a").status == ("failed" if isinstance(kit, Pydantic) else "finished")  # as each does by itself


def test_a_refused_request_is_free_and_is_made_afresh_on_resume(ledger, kit):
    with scripted("Done") as server:
        server.answers.append(failure(429, "Slow down"))
        loop = kit.adapter.agent_loop(kit.agent(server), **PRICED)
        with pytest.raises(Exception, match="Slow down"):
            ledger.run(loop, START, id="a")
        assert ledger.resume(loop, "a").spent.usd == COST and replays(ledger, loop)


def test_messages_join_the_next_request_and_the_history(ledger, kit):
    def look(thing: str) -> str:
        return str(ledger.send("a", "customer", "In blue"))

    async def work(ctx):
        return kit.history(await agent.run("Go"))

    with scripted([("look", {"thing": "x"})], "Done") as server:
        agent = kit.adapter.recorded(kit.agent(server, look), inbox="customer")
        ledger.start(loop := doing(work), id="a")
        ledger.send("a", "customer", "Hurry")
        ledger.resume(loop, "a")
    said = [[each["content"] for each in request["messages"] if each["role"] == "user"] for request in server.requests]
    assert said == [["Go", "Hurry"], ["Go", "Hurry", "In blue"]] and "In blue" in str(sound(ledger, loop))


def test_it_streams_when_asked_to(ledger, kit, tmp_path):
    with scripted([("look", {"thing": "x"})], "Saw {}") as server:
        loop = kit.adapter.agent_loop(kit.agent(server, noting(tmp_path / "looks")), stream=True, **PRICED)
        run = ledger.run(loop, START, id="a")
    assert [item.value for item in ledger.stream("a") if item.kind == "chunk"] == ["Saw", " a", " x"]
    assert (run.state.output, run.spent.usd) == ("Saw a x", 2 * COST) and replays(ledger, loop)


def test_it_is_stored_in_linear_space_and_reads_as_a_conversation(ledger, kit, tmp_path, capsys):
    def size(turns):
        with scripted(*[[("look", {"thing": f"{n:0200}"})] for n in range(turns)], "Done") as server:
            limit = {"max_turns": 99} if isinstance(kit, OpenAI) else {}
            loop = kit.adapter.agent_loop(kit.agent(server, noting(tmp_path / "looks")), run_options=limit, **PRICED)
            ledger.run(loop, START, id=str(turns))
        export_run(ledger, str(turns), tmp_path / f"{turns}.jsonl")
        return (tmp_path / f"{turns}.jsonl").stat().st_size

    assert size(40) < 4.2 * size(10)
    main(["log", "10", "--db", str(tmp_path / "runs.db")])
    lines = [line.strip()[:26] for line in capsys.readouterr().out.splitlines() if line.startswith("     ")]
    assert lines[:4] == ["system: Help.", "user: Go", 'assistant: calls look({"th', "tool look: a 0000000000000"]
    assert '<dd>Go</dd></div><div class="assistant"><dt>assistant</dt><dd>calls look(' in report(ledger, "10")


def test_an_agent_can_be_the_refiner(ledger, kit):
    async def mend(draft, feedback) -> str:
        return kit.history(await agent.run(draft)) and "Better"

    with scripted("Better") as server:
        agent = kit.adapter.recorded(kit.agent(server), **PRICED)
        loop = refine_loop(validate=lambda draft: float(draft == "Better"), refine=mend)
        run = ledger.run(loop, {"task": "", "draft": "Poor"}, id="a", stop=[stop.budget(usd=5)])
    assert (run.reason, run.spent.usd) == ("threshold_met", COST) and replays(ledger, loop)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"prices": (1, 2)}, "no option 'prices'"),
        ({"price": 3}, "price must be"),
        ({"max_tokens": 0}, "above 0"),
        ({"tools": {"look": {"once": True}}}, "no term 'once'"),
        ({"tools": {"looks": {"at_most_once": True}}}, "the agent's tool is 'look'"),
    ],
)
def test_a_mistake_is_named_before_any_request(ledger, kit, tmp_path, options, why):
    with scripted("Done") as server, pytest.raises(BadInput, match=why):
        ledger.run(kit.adapter.agent_loop(kit.agent(server, noting(tmp_path / "looks")), **options), START)
    assert server.requests == []


def test_a_fork_gives_a_tool_another_result_and_pays_only_for_what_follows(ledger, kit, tmp_path):
    with scripted([("look", {"thing": "x"}), ("look", {"thing": "y"})], "Saw {}") as server:
        loop = kit.adapter.agent_loop(kit.agent(server, noting(tmp_path / "looked")), **PRICED)
        ledger.run(loop, START, id="a")
        (call,) = ledger.calls(name="tool:look", contains="a y")
        ledger.fork("a", "b", results={call["seq"]: json.loads(json.dumps(call["result"]).replace("a y", "nothing"))})
        run = ledger.resume(loop, "b")
    assert (run.state.output, run.spent.usd, len(server.requests)) == ("Saw a x|nothing", COST, 3)
    assert sorted((tmp_path / "looked").read_text().split()) == ["x", "y"]
    assert ledger.replay(loop, "b").problem is None
