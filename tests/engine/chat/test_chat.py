import asyncio
import socket
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, LedgerError, Loop, effect, stop
from loopledger.engine.chat import Reply, chat

from ...chat_server import USAGE, chat_server, completion, failure

PRICE = (2, 10)
COST = 0.0004  # 100 tokens in at $2 a million, and 20 out at $10


@pytest.fixture(autouse=True)
def no_account(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


class Asked(BaseModel):
    reply: Reply | None = None
    error: str = ""


def asking(ask, *rules, **overrides):
    loop = Loop("ask", state=Asked, stop=list(rules) or [stop.max_iterations(1)])

    @loop.phase
    def question(state, ctx):
        try:
            return {"reply": ctx.call(ask, "Hi", **overrides)}
        except CallFailed as error:
            return {"error": f"{error.type}: {error.message}"}

    return loop


def ask_once(ledger, *answers, **settings):
    with chat_server(*answers) as server:
        ask = effect(chat("m", **{"price": PRICE, "base_url": server.url, "max_tokens": 50} | settings), backoff=0)
        return ledger.run(asking(ask), Asked()), server


def reserve(ledger):
    return ask_once(ledger, completion(usage=None))[0].spent


def test_a_reply_is_metered_from_its_usage_and_replayed_with_no_server(ledger):
    with chat_server() as server:
        loop = asking(chat("m", price=PRICE, base_url=server.url, temperature=0, seed=1), seed=2)
        run = ledger.run(loop, Asked())
    assert run.state.reply.text == "Hello."
    assert (run.spent.usd, run.spent.tokens) == (COST, 120)
    messages = [{"role": "user", "content": "Hi"}]
    assert server.requests == [{"model": "m", "messages": messages, "max_tokens": 1024, "temperature": 0, "seed": 2}]
    assert ledger.replay(loop, run.id).ok


def test_cached_input_has_its_own_price_and_hidden_reasoning_is_output(ledger):
    usage = USAGE | {"total_tokens": 150, "prompt_tokens_details": {"cached_tokens": 80}}
    run, _ = ask_once(ledger, completion(usage=usage), price=(2, 10, 0.5))
    assert (run.spent.usd, run.spent.tokens) == ((20 * 2 + 80 * 0.5 + 50 * 10) / 1e6, 150)


@pytest.mark.parametrize(
    "usage", [None, dict.fromkeys(USAGE, 0), {"total_tokens": 9}, USAGE | {"completion_tokens": -5}]
)
def test_a_reply_with_no_usable_usage_costs_its_reserve(ledger, usage):
    run, _ = ask_once(ledger, completion(usage=usage))
    reply = run.state.reply
    assert (reply.text, reply.estimated, reply.output_tokens) == ("Hello.", True, 50)
    assert run.spent.usd == pytest.approx((reply.input_tokens * 2 + 50 * 10) / 1e6)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (completion("Once upon", finish="length"), "cut off"),
        (completion(None, refusal="I cannot."), "refused: I cannot"),
        (completion(None, finish="content_filter"), "content filter"),
        (completion(""), "no text"),
    ],
)
def test_a_refused_or_cut_off_reply_is_paid_for_once_and_is_no_whole_text(ledger, answer, problem):
    run, server = ask_once(ledger, answer)
    assert (len(server.requests), run.spent.usd) == (1, COST)
    with pytest.raises(ValueError, match=problem):
        run.state.reply.whole_text()


def test_replies_that_bend_the_protocol_are_read(ledger):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hello."}]
    run, _ = ask_once(ledger, completion(parts, finish="eos") | {"id": None, "created": "today"})
    assert (run.state.reply.whole_text(), run.state.reply.finish_reason) == ("Hello.", "eos")


def test_a_reply_with_tool_calls_is_the_next_message(ledger):
    calls = [{"id": "t1", "type": "function", "function": {"name": "add", "arguments": "{}"}}]
    run, _ = ask_once(ledger, completion(None, finish="tool_calls", tool_calls=calls))
    assert run.state.reply.message == {"role": "assistant", "content": None, "tool_calls": calls}


@pytest.mark.parametrize(
    ("answer", "billed"),
    [
        *[(failure(status), False) for status in (409, 429, 503)],
        (failure(400, x_should_retry="true"), False),
        *[(failure(status), True) for status in (408, 500, 504)],
        ("drop", True),
        ("break off", True),
    ],
)
def test_a_passing_fault_is_retried_and_costs_the_reserve_if_the_model_may_have_run(ledger, answer, billed):
    run, server = ask_once(ledger, answer)
    assert (run.state.reply.text, len(server.requests)) == ("Hello.", 2)
    assert run.spent.usd == pytest.approx(COST + billed * reserve(ledger).usd)


@pytest.mark.parametrize("answer", ["hang", "dribble"])
def test_a_server_that_never_finishes_times_out_at_the_cost_of_the_reserve(ledger, answer):
    run, _ = ask_once(ledger, answer, timeout=0.3, retries=0)
    assert "time" in run.state.error.lower()
    assert run.spent == reserve(ledger)


@pytest.mark.parametrize(
    "answer",
    [
        *[failure(status) for status in (400, 401, 403, 404, 422)],
        failure(429, x_should_retry="false"),
        failure(429, retry_after="121"),
    ],
)
def test_a_lasting_refusal_is_free_and_not_retried(ledger, answer):
    run, server = ask_once(ledger, answer)
    assert f"answered {answer[0]}" in run.state.error
    assert (len(server.requests), run.spent.usd, run.spent.tokens) == (1, 0, 0)


def test_the_client_adds_no_retries_of_its_own(ledger):
    run, server = ask_once(ledger, *[failure(500)] * 9, retries=1)
    assert len(server.requests) == 2
    assert run.spent.tokens == 2 * reserve(ledger).tokens


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after": "7"}, 7),
        ({"retry_after": "7", "retry_after_ms": "1500"}, 1.5),
        ({"retry_after": formatdate(1_000_030, usegmt=True)}, 30),
        ({"retry_after": "soon"}, None),
        ({"retry_after": "-1"}, None),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read_as_the_client_reads_it(monkeypatch, headers, seconds):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    with chat_server(failure(429, **headers)) as server, pytest.raises(Exception, match="answered 429") as raised:
        chat("m", price=PRICE, base_url=server.url).fn("Hi")
    assert raised.value.retry_after == seconds


def test_no_retry_comes_before_the_wait_is_over(ledger):
    seen = []

    def answer(request):
        seen.append(time.monotonic())
        return failure(429, retry_after_ms="200") if len(seen) == 1 else completion()

    with chat_server(answer=answer) as server:
        ledger.run(asking(effect(chat("m", price=PRICE, base_url=server.url), backoff=0)), Asked())
    assert seen[1] - seen[0] >= 0.2


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"choices": [', {"choices": []}])
def test_an_answer_that_is_no_chat_reply_is_quoted_and_costs_the_reserve(ledger, body):
    run, _ = ask_once(ledger, body)
    assert "not a chat reply" in run.state.error
    assert run.spent == reserve(ledger)


def test_a_server_that_is_down_is_named_and_costs_nothing(ledger):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        run, _ = ask_once(ledger, base_url=f"http://{address}/v1")
    assert f"{address} could not be reached" in run.state.error
    assert run.spent.tokens == 0


@pytest.mark.parametrize(("rule", "requests"), [({"usd": 0.002}, 4), ({"tokens": 500}, 3), ({"tokens": 100}, 0)])
def test_no_request_is_sent_that_the_budget_cannot_cover(ledger, rule, requests):
    with chat_server() as server:
        ask = chat("m", price=PRICE, base_url=server.url, max_tokens=50)
        run = ledger.run(asking(ask, stop.budget(**rule)), Asked())
    assert (run.reason, len(server.requests), run.spent.tokens) == ("budget_exhausted", requests, 120 * requests)


def test_a_key_that_the_server_echoes_is_not_in_the_ledger(ledger, tmp_path):
    key = "made-up-key-for-this-test"
    run, server = ask_once(ledger, failure(401, f"Wrong key: {key}"), api_key=key)
    assert server.keys == [f"Bearer {key}"]
    assert "Wrong key: <api key>" in run.state.error
    assert not any(key.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_the_newer_name_of_the_token_limit_replaces_the_older(ledger):
    _, server = ask_once(ledger, max_completion_tokens=7)
    assert server.requests[0]["max_completion_tokens"] == 7
    assert "max_tokens" not in server.requests[0]


def test_a_prompt_and_a_reader_fit_the_effect_to_another_signature(ledger):
    with chat_server() as server:
        ask = chat("m", price=PRICE, base_url=server.url, prompt=lambda word: word * 2).then(Reply.whole_text)
        loop = Loop("fitted", state=Asked, stop=[stop.max_iterations(1)])

        @loop.phase
        def question(state, ctx):
            return {"error": ctx.call(ask, "Hi")}

        run = ledger.run(loop, Asked())
    assert (server.requests[0]["messages"][0]["content"], run.state.error, run.spent.usd) == ("HiHi", "Hello.", COST)


def test_chats_run_side_by_side_in_an_async_phase(ledger):
    loop = Loop("many", state=Asked, stop=[stop.max_iterations(1)])

    @loop.phase
    async def fan_out(state, ctx):
        replies = await asyncio.gather(*(ctx.acall(ask, word) for word in "abc"))
        return {"error": "".join(reply.text for reply in replies)}

    with chat_server(answer=lambda request: completion(request["messages"][0]["content"])) as server:
        ask = chat("m", price=PRICE, base_url=server.url, prompt=str.upper)
        run = asyncio.run(ledger.arun(loop, Asked()))
    assert (run.state.error, run.spent.tokens) == ("ABC", 360)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"price": 0.15}, "price must be"),
        ({"price": (1, -1)}, "price must be"),
        ({"base_url": "localhost:8000"}, "base URL must look like"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"n": 2}, "neither stream= nor n="),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, problem):
    with pytest.raises(LedgerError, match=problem):
        chat("m", **{"price": PRICE} | settings)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(LedgerError, match=r'pip install "\.\[openai\]"'):
        chat("m", price=PRICE)


def test_the_draft_and_judge_example_meters_its_way_to_the_target(tmp_path, monkeypatch):
    example = Path(__file__).parents[3] / "examples" / "draft_and_judge.py"
    with chat_server(*map(completion, ["Bikes fixed.", "Dull. 4/10", "Back in the saddle.", "9/10"])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        done = subprocess.run([sys.executable, example, "m"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "target_met $0.000108 480 tokens: Back in the saddle.\n", done.stderr
    assert "Dull." in server.requests[2]["messages"][0]["content"]
    assert len(example.read_text().splitlines()) < 40
