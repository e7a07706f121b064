import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, CallFailed, Damaged, Ledger, Loop, Spend, current_context, effect, stop

TEMPLATE = "You are a patient clerk who answers questions about orders. " * 20 + "Where is order ORD-2026-{}?"


class Notes(BaseModel):
    text: str = ""
    pages: dict[str, list[str]] = {}


def one_phase(phase, iterations=1, name="one"):
    loop = Loop(name, state=Notes, stop=[stop.max_iterations(iterations)])
    loop.phase(phase)
    return loop


def answer(prompt: str) -> str:
    if prompt.endswith("3?"):
        raise ConnectionError("the service is away")
    return "On its way"


ask = effect(answer, reserve=0.02, cost=Spend(0.01, 5), retries=1, backoff=0)


def clerk(state, ctx):
    prompts = [TEMPLATE.format(4400 + 10 * ctx.iteration + n) for n in range(10)]
    ctx.map(ask, prompts, return_exceptions=True)


def total(calls):
    return sum((Spend(call["usd"], call["tokens"]) for call in calls), Spend())


def test_each_attempt_has_its_whole_arguments_and_can_be_filtered(where):
    with Ledger(where) as ledger:
        run = ledger.run(one_phase(clerk, 2), id="a", tags={"customer": "acme", "odd": "\0" + "x" * 9000})
        ledger.run(one_phase(clerk), id="b", tags={"customer": "other"})
        (found,) = ledger.calls(contains="ord-2026-4427")
        assert found["arguments"] == {"args": [TEMPLATE.format(4427)], "kwargs": {}}
        assert [found[key] for key in ("run_id", "name", "outcome", "result", "error", "usd", "tokens")] == [
            *("a", "answer", "ok", "On its way", None, 0.01, 5)
        ]
        assert total(ledger.calls("a")) == total(ledger.calls(tags=run.tags)) == run.spent
        failures = list(ledger.calls(outcome=["retry", "failed"], tags={"customer": "other"}))
        assert [(each["outcome"], each["arguments"]["args"][0][-5:]) for each in failures] == [
            *(("retry", "4413?"), ("failed", "4413?"))
        ]
        assert failures[0]["error"]["type"] == "ConnectionError"
        assert len(list(ledger.calls(contains="service is away"))) == 6
        assert not list(ledger.calls(contains="args")) and not list(ledger.calls(name="other"))
        assert not list(ledger.calls(tags={"customer": "other", "odd": run.tags["odd"]}))
        assert len(list(ledger.calls(since=found["at"], until=found["at"] + timedelta(microseconds=1)))) == 1
        assert len(list(ledger.calls(since=date(2020, 1, 1), until="9999-01-01"))) == 33
        assert not list(ledger.calls(since=datetime.now(UTC)))


@pytest.mark.parametrize(
    "filters", [{"id": "nobody"}, {"outcome": "fine"}, {"since": "last week"}, {"name": 3}, {"contains": 4417}]
)
def test_a_bad_filter_is_refused_at_once(ledger, filters):
    with pytest.raises(BadInput):
        ledger.calls(**filters)


def test_the_calls_make_a_data_frame(ledger):
    pandas = pytest.importorskip("pandas")
    ledger.run(one_phase(clerk))
    frame = pandas.DataFrame(ledger.calls())
    assert frame.groupby(frame["at"].dt.year).usd.sum().sum() == pytest.approx(0.13)


def test_money_adds_up_over_forks_children_inner_calls_and_cut_attempts(where):
    async def slow() -> None:
        await asyncio.sleep(60)

    def research(topic: str) -> str:
        return current_context().call(ask, topic)

    child, seen = one_phase(clerk, name="child"), []

    def dies(prompt: str) -> None:
        if not seen:
            seen.extend(call["outcome"] for call in ledger.calls(name="dies"))
            raise SystemExit

    async def everything(state, ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.acall(effect(slow, reserve=1.0, name="slow")), 0.05)
        await asyncio.gather(ctx.acall(effect(research, cost=0.5), "owls"), ctx.achild(child))

    def killed(state, ctx):
        ctx.call(ask, TEMPLATE.format(1))
        ctx.call(effect(dies, reserve=2.0, name="dies"), TEMPLATE.format(2))

    with Ledger(where) as ledger:
        ledger.run(loop := one_phase(everything), id="top")
        ledger.fork("top", "further", stop=[stop.max_iterations(2)])
        ledger.resume(loop, "further")
        with pytest.raises(SystemExit):
            ledger.run(one_phase(killed), id="killed")
        cut = next(ledger.calls(name="dies"))
        ledger.fork(
            "killed", "inside", at=next(e.seq for e in ledger.events("killed") if getattr(e, "name", "") == "dies")
        )
        ledger.resume(one_phase(killed), "inside")
        assert (seen, cut["outcome"], cut["usd"]) == (["open"], "cut", 2.0)
        assert [call["arguments"]["args"] for call in ledger.calls("inside")] == [[TEMPLATE.format(2)]]
        runs = ledger.list()
        assert all(total(ledger.calls(run.id)) == run.paid for run in runs)
        assert total(ledger.calls()).usd == 2 * (1 + 0.5 + 0.01 + 0.13) + 0.01 + 2 + 2


def test_events_have_whole_arguments_and_texts_from_wherever_they_are_read(ledger):
    def write(state, ctx):
        text = TEMPLATE.format(4415 + ctx.iteration)
        with suppress(CallFailed):
            ctx.call(ask, text)
        return {"text": text, "pages": {"all": ["title", text], "other": [TEMPLATE]}}

    ledger.run(one_phase(write, 3), id="a")
    for events in (ledger.events("a"), ledger.events("a", after=4), ledger.stream("a", after=4)):
        texts = [json.dumps(event.model_dump(exclude={"hash"})) for event in events]
        assert [text.count(TEMPLATE.format(4417)) for text in texts if "4417?" in text] == [1, 2]


def test_a_damaged_run_does_not_hide_the_others_nor_a_lost_index_a_run(tmp_path, caplog):
    with Ledger(path := tmp_path / "runs.db") as ledger:
        for name in "abc":
            ledger.run(one_phase(clerk), id=name, tags={"team": "x"})
    with closing(sqlite3.connect(path)) as db:
        db.executescript("""DROP TRIGGER events_no_delete; DELETE FROM tags WHERE run_id = 'c';
            DELETE FROM events WHERE run_id = 'a' AND seq = 1""")
    with Ledger(path) as ledger:
        assert {call["run_id"] for call in ledger.calls()} == {"b", "c"}
        assert "'a'" in caplog.text
        with pytest.raises(Damaged):
            list(ledger.calls("a"))
        assert {call["run_id"] for call in ledger.calls(tags={"team": "x"})} == {"b", "c"}
