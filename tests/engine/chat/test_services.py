"""What the services that speak the chat protocol each do in their own way, and what is reserved for it."""

from concurrent.futures import ProcessPoolExecutor

import pytest

from loopledger.engine import BadInput, Loop, stop
from loopledger.engine.chat import chat

from ...chat_server import USAGE, chat_server, completion, failure
from .test_chat import COST, PRICE, Asked, ask_once, asking, no_account  # noqa: F401

KEY = "sk-test-0123456789abcdef"


def reserved(*parts, **options):
    return chat("m", price=PRICE, max_tokens=50, **options).reserve([{"role": "user", "content": list(parts)}])


def image(url, **more):
    return {"type": "image_url", "image_url": {"url": url, **more}}


def test_an_image_reserves_what_the_dearest_model_counts_whatever_its_size():
    by_url, inline = reserved(image("https://shop.example/a.png")), reserved(image("data:;base64," + "A" * 10**6))
    assert by_url == inline and 48_169 < by_url.tokens < 51_000
    assert 2_833 < reserved(image("https://shop.example/a.png", detail="low")).tokens < 4_000


def test_what_is_in_extra_body_is_reserved_for():
    assert reserved(extra_body={"n": 8, "max_tokens": 1000}).usd > 8 * 1000 * 10 / 1e6


def test_under_a_budget_a_file_of_unknown_size_is_not_sent(ledger):
    with chat_server() as server, pytest.raises(BadInput, match="is not known"):
        part = {"type": "file", "file": {"file_id": "f1"}}
        ask = chat("m", price=PRICE, base_url=server.url, prompt=lambda _: [{"role": "user", "content": [part]}])
        ledger.run(asking(ask, stop.budget(usd=1)))
    assert server.requests == []


@pytest.mark.parametrize(
    ("usage", "price", "usd"),
    [
        ({"cost": 0.5}, PRICE, 0.5),
        ({"cost": 0}, PRICE, 0),
        ({"cost": {"total_cost": 0.25}}, PRICE, 0.25),
        ({"cost": "much"}, PRICE, COST),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, PRICE, 0.21),
        ({"cost_in_usd_ticks": 10**9}, PRICE, 0.1),
        ({"prompt_tokens_details": {"cache_write_tokens": 100}}, PRICE, 0.00045),
        ({"cache_creation_input_tokens": 1000}, (2, 10, 1, 4), 0.0044),
        ({"prompt_cache_hit_tokens": 100}, (2, 10, 1), 0.0003),
    ],
)
def test_a_reported_cost_and_cache_writes_are_charged(ledger, usage, price, usd):
    assert ask_once(ledger, completion(usage=USAGE | usage), price=price)[0].spent.usd == pytest.approx(usd)


def test_openais_key_goes_only_where_the_user_has_said(ledger, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    assert ask_once(ledger)[1].keys == ["Bearer none"]
    with chat_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run = ledger.run(asking(chat("m", price=PRICE, base_url=server.url)))
    assert (server.keys, run.spent.usd) == ([f"Bearer {KEY}"], COST)


def test_a_key_that_no_header_can_carry_costs_nothing_and_is_not_stored(ledger):
    run, server = ask_once(ledger, api_key="sk-test-01234\n56789abcdef")
    assert (server.requests, run.spent.usd) == ([], 0) and "no header can carry" in run.state.error
    assert "56789" not in str(list(ledger.events(run.id)))


def test_a_callable_key_is_asked_at_each_request(ledger):
    keys = iter(["first-k3y-0001", "second-k3y-0002"])
    assert ask_once(ledger, failure(503), api_key=keys.__next__)[1].keys[-1] == "Bearer second-k3y-0002"


@pytest.mark.parametrize(
    ("answer", "usd"),
    [
        *((completion("Half", finish=why), 2 * COST) for why in ("error", "abort", "insufficient_system_resource")),
        ({"error": {"code": 429, "message": "Slow down."}}, COST),
        (failure(402, retry_after_ms="1"), COST),
        (failure(529), COST),
    ],
)
def test_a_passing_fault_is_retried_and_charged_only_if_the_model_ran(ledger, answer, usd):
    run, _ = ask_once(ledger, answer)
    assert (run.state.reply.text, run.spent.usd) == ("Hello.", pytest.approx(usd))


@pytest.mark.parametrize("answer", [failure(402), (429, {"error": {"code": "insufficient_quota"}}, {})])
def test_an_empty_account_is_not_retried(ledger, answer):
    run, server = ask_once(ledger, answer)
    assert (run.state.error[:9], len(server.requests), run.spent.usd) == ("ChatError", 1, 0)


def test_a_reply_that_was_stopped_for_repetition_is_not_whole(ledger):
    with pytest.raises(ValueError, match="repeated itself"):
        ask_once(ledger, completion("la la la", finish="repetition"))[0].state.reply.whole_text()


def test_reasoning_goes_back_with_the_message(ledger):
    thought = {"reasoning_content": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}
    assert ask_once(ledger, completion(**thought))[0].state.reply.message.items() >= thought.items()


def test_half_a_character_loses_neither_the_reply_nor_its_usage(ledger):
    run, _ = ask_once(ledger, completion("Hi \ud83d"))
    assert (run.state.reply.text, run.spent.usd) == ("Hi \ufffd", COST)


def test_another_servers_option_and_a_query_in_the_url_are_sent(ledger):
    with chat_server() as server:
        ledger.run(asking(chat("m", price=PRICE, base_url=server.url + "?api-version=1", top_k=5)))
    assert (server.paths, server.requests[0]["top_k"]) == (["/v1/chat/completions?api-version=1"], 5)


@pytest.mark.parametrize("host", ["a.openai.azure.com", "a.cognitiveservices.azure.com", "a.services.ai.azure.com"])
def test_azure_gets_the_limit_under_its_newer_name(host):
    endpoint = chat("m", price=PRICE, base_url=f"https://{host}/openai/v1").fn.__self__
    assert endpoint.settings({}) == {"model": "m", "max_completion_tokens": 1024}


def test_it_works_in_a_process_pool_after_a_call_here(ledger):
    loop = Loop("pooled", state=Asked, stop=[stop.max_iterations(1)])

    @loop.phase
    def both(state, ctx):
        ctx.call(ask, "Here")
        return {"reply": ctx.map(ask, ["There"], pool)[0]}

    with chat_server() as server, ProcessPoolExecutor(1) as pool:
        ask = chat("m", price=PRICE, base_url=server.url)
        assert ledger.run(loop).state.reply.text == "Hello."
