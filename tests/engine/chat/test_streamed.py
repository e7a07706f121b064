"""`chat(stream=True)`."""

import pytest

from loopledger.engine import CallFailed, Spend
from loopledger.engine.chat import Meter, chat

from ...chat_server import USAGE, chat_server, completion, delta, failure
from ..phases import doing, sound

CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"for": "it"}'}}


def asking(server, **options):
    ask = chat("m", price=(1, 2), base_url=server.url, **options)
    return doing(lambda ctx: ctx.call(ask, "Hi").model_dump())


def chunks(ledger):
    return [(item.attempt, item.value) for item in ledger.stream("a") if item.kind == "chunk"]


def test_a_streamed_reply_is_the_same_reply(ledger):
    body = completion("Two\u2028 words", finish="tool_calls", tool_calls=[CALL, CALL | {"id": "2"}])
    with chat_server(answer=lambda _: body) as server:
        whole = ledger.run(asking(server))
        streamed = ledger.run(asking(server, stream=True), id="a")
    assert (streamed.state, streamed.spent) == (whole.state, whole.spent)
    assert chunks(ledger) == [(1, "Two"), (1, "\u2028 words")] and sound(ledger, asking(server, stream=True))


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "Upstream died", "code": 502}}], [delta("error")]])
def test_a_stream_that_breaks_is_tried_again_as_a_new_attempt(ledger, ending):
    with chat_server([delta(content="Hal"), *ending], completion("Whole")) as server:
        run = ledger.run(asking(server, stream=True), id="a")
    assert (run.state.out["text"], chunks(ledger)) == ("Whole", [(1, "Hal"), (2, "Whole")])
    assert run.spent.tokens > 1024 + 120  # the broken one costs its reserve


def test_a_character_in_two_halves_is_emitted_whole_and_calls_with_no_index_stay_apart(ledger):
    calls = [delta(tool_calls=[CALL]), delta(tool_calls=[CALL | {"id": "2"}])]
    with chat_server(
        [delta(content="a\ud83d"), delta(content="\ude00"), *calls, delta("stop") | {"usage": USAGE}]
    ) as server:
        reply = ledger.run(asking(server, stream=True), id="a").state.out
    assert (reply["text"], chunks(ledger)) == ("a😀", [(1, "a"), (1, "😀")])
    assert reply["tool_calls"] == [CALL, CALL | {"id": "2"}]


def test_a_server_that_does_not_stream_and_one_that_refuses(ledger):
    with chat_server((200, completion("Whole"), {"x": "1"}), failure(400, "Bad model")) as server:
        assert ledger.run(asking(server, stream=True), id="a").state.out["text"] == "Whole"
        with pytest.raises(CallFailed, match="Bad model"):
            ledger.run(asking(server, stream=True), id="b")
    assert (chunks(ledger), ledger.get("b").spent) == ([(1, "Whole")], Spend())


def test_a_meter_prices_another_clients_requests():
    meter, request = Meter((1, 2, 0.1)), {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100}
    assert meter.cost(1000, 10, cache_reads=500) == Spend(usd=0.00057, tokens=1010)
    assert meter.reserve(request).usd > meter.cost(2, 100).usd
    assert meter.reserve(request | {"web_search_options": {"a": 1}}) is None
    errors = [type("Refused", (Exception,), {"status_code": status})() for status in (429, 500)]
    assert [*map(Meter.failed_cost, errors)] == [Spend(), None]
