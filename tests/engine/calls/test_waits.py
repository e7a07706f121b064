"""Sleeps, deadlines and messages."""

import asyncio
import io
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, Ledger, current_context, effect, stop, try_phase
from loopledger.events.storage import inbox
from loopledger.tools import export_run, import_run, what_if

from ..phases import answering, doing, sound


class Note(BaseModel):
    text: str


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        yield opened


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by some seconds."""
    real, ahead = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + round(sum(ahead) * 1e9))
    return ahead.append


@pytest.mark.parametrize("how_long", [lambda ctx: 3600, lambda ctx: ctx.now() + timedelta(hours=1)])
def test_a_run_sleeps_with_no_process_and_is_ready_when_its_time_comes(ledger, later, how_long):
    loop = doing(lambda ctx: ctx.sleep(how_long(ctx)) or "woke")
    run = ledger.run(loop, id="a")
    assert run.status == "sleeping" and abs(run.wake_at - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=1)
    later(3000)
    assert ledger.resume(loop, "a").head == run.head and not ledger.list(status="ready")
    later(601)
    assert [each.id for each in ledger.list(status="ready")] == ["a"] and not ledger.list(status="sleeping")
    assert ledger.resume(loop, "a").state.out == sound(ledger, loop) == "woke"
    assert what_if(ledger, "a", [stop.max_iterations(1)]).reason == "max_iterations"


def test_an_unanswered_question_gives_its_default_or_raises_and_a_late_answer_is_refused(ledger, later):
    loop = doing(lambda ctx: [ctx.ask("First?", int, timeout=60, default=None), ctx.ask("Second?", timeout=60)])
    assert ledger.run(loop, id="a").question.expires == ledger.get("a").wake_at
    later(61)
    with pytest.raises(BadInput, match="has run out"):
        ledger.answer("a", 1)
    assert ledger.resume(loop, "a").question.text == "Second?"
    later(61)
    with pytest.raises(TimeoutError, match="Second"):
        ledger.resume(loop, "a")
    assert answering(ledger, loop, "at last").state.out == sound(ledger, loop) == [None, "at last"]


def test_a_deadline_is_fixed_at_the_first_asking_and_what_came_before_it_wins(ledger, later):
    async def work(ctx):
        return await asyncio.gather(ctx.aask("Go on?"), *(ctx.areceive("news", timeout=60, default=0) for _ in "12"))

    deadline = ledger.run(doing(work), id="a").wake_at
    later(30)
    assert answering(ledger, doing(work), "yes").wake_at == deadline
    ledger.send("a", "news", "in time")
    later(60)
    ledger.send("a", "news", "late")
    assert (ledger.resume(doing(work), "a").unread, sound(ledger, doing(work))) == (1, ["yes", "in time", 0])


def test_messages_are_kept_in_order_by_topic_and_a_key_is_sent_once(ledger):
    loop = doing(lambda ctx: [ctx.receive("chat"), ctx.receive("chat"), ctx.receive("none", timeout=0, default=None)])
    ledger.start(loop, id="a")
    assert [
        ledger.send("a", *message, key=key)
        for *message, key in [("other", 0, None), ("chat", 1, "k"), ("chat", 9, "k")]
    ] == [True, True, False]
    assert (ledger.resume(loop, "a").status, ledger.get("a").unread) == ("waiting", 1)
    assert not ledger.send("a", "chat", 9, key="k") and ledger.get("a").status == "waiting"
    ledger.send("a", "chat", 2)
    assert ledger.get("a").status == "ready"
    assert ledger.resume(loop, "a").state.out == sound(ledger, loop) == [1, 2, None]
    for run_id, why in (("a", "has finished"), ("b", "there is no run")):
        with pytest.raises(BadInput, match=why):
            ledger.send(run_id, "chat", 3)


def test_a_message_that_does_not_fit_is_refused_and_blocks_none_behind_it(ledger):
    loop = doing(lambda ctx: [ctx.receive("chat", Note).text for _ in "12"])
    ledger.start(loop, id="a")
    for message in (5, Note(text="one")):  # nothing says yet what fits
        ledger.send("a", "chat", message)
    ledger.resume(loop, "a")
    assert any(getattr(event, "refused", None) for event in ledger.events("a"))
    with pytest.raises(BadInput, match="does not fit its type"):
        ledger.send("a", "chat", {"txet": "two"})
    ledger.send("a", "chat", {"text": "two"})
    assert ledger.resume(loop, "a").state.out == sound(ledger, loop) == ["one", "two"]


def test_the_number_of_unread_messages_is_limited(ledger, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_UNREAD", 2)
    ledger.start(doing(bool), id="a")
    with pytest.raises(BadInput, match="2 unread messages, which is the limit"):
        for n in range(3):
            ledger.send("a", "chat", n)
    assert ledger.get("a").unread == 2


@pytest.mark.parametrize("cancels", [True, False])
def test_a_message_whose_branch_lost_a_race_is_kept_for_the_next_receive(ledger, later, cancels):
    async def work(ctx):
        if ctx.iteration == 2:
            return await ctx.areceive("chat")
        tasks = [asyncio.create_task(each) for each in (ctx.areceive("chat"), ctx.asleep(60))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert not tasks[0].done()
        if cancels:
            tasks[0].cancel()
        return None

    ledger.run(loop := doing(work, iterations=2), id="a")
    later(61)
    ledger.send("a", "chat", "hello")
    assert (ledger.resume(loop, "a").unread, sound(ledger, loop)) == (0, "hello")


def test_with_several_questions_open_an_answer_has_to_name_one(ledger):
    async def work(ctx):
        return await asyncio.gather(ctx.aask("One?"), ctx.aask("Two?"))

    one, two = ledger.run(doing(work), id="a").questions
    with pytest.raises(BadInput, match=f"2 open questions.*{one.id}: One"):
        ledger.answer("a", "x")
    assert ledger.answer("a", "2", two.id).questions == [one]
    assert answering(ledger, doing(work), "1").state.out == ["1", "2"]


def test_an_export_and_a_backup_carry_unread_messages_and_a_fork_gets_none(ledger, tmp_path):
    loop = doing(lambda ctx: [ctx.ask("Go on?"), ctx.receive("chat", timeout=0, default=None)])
    ledger.run(loop, id="a")
    ledger.send("a", "chat", "hello")
    ledger.backup(tmp_path / "backup.db")
    export_run(ledger, "a", export := io.BytesIO())
    for _ in range(2):
        import_run(tmp_path / "imported.db", io.BytesIO(export.getvalue()))
    ledger.fork("a", "b")
    assert answering(ledger, loop, "yes", run_id="b").state.out == ["yes", None]
    for name in ("backup.db", "imported.db"):
        with Ledger(tmp_path / name) as other:
            assert (answering(other, loop, "yes").state.out, other.get("a").unread) == (["yes", "hello"], 0)


@pytest.mark.parametrize("awaited", [False, True])
def test_wait_stays_through_sleeps_questions_and_messages(ledger, awaited):
    loop = doing(lambda ctx: [ctx.sleep(0.05), ctx.ask("Go on?"), ctx.receive("chat")])
    ledger.start(loop, id="a")

    def person():
        while not ledger.get("a").question:
            time.sleep(0.01)
        ledger.answer("a", "yes")
        ledger.send("a", "chat", "hello")

    (thread := threading.Thread(target=person)).start()
    run = asyncio.run(ledger.arun(loop, id="a", wait=True)) if awaited else ledger.resume(loop, "a", wait=True)
    thread.join()
    assert run.state.out == [None, "yes", "hello"]


def test_wait_ends_when_the_run_is_paused(ledger):
    loop = doing(lambda ctx: threading.Timer(0.1, ledger.pause, ["a"]).start() or ctx.sleep(3600))
    assert ledger.run(loop, id="a", wait=True).status == "paused"


def test_try_phase_takes_messages_and_lets_time_pass():
    loop = doing(lambda ctx: [ctx.sleep(1e6), ctx.receive("chat"), ctx.ask("Go on?", timeout=1e6, default="no")])
    assert try_phase(loop, "act", messages={"chat": ["hello"]}).state.out == [None, "hello", "no"]
    with pytest.raises(BadInput, match="messages= has no more"):
        try_phase(loop, "act")


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (lambda ctx: ctx.sleep("soon"), "number of seconds"),
        (lambda ctx: ctx.sleep(float("inf")), "up to 100 years"),
        (lambda ctx: ctx.sleep(datetime(2040, 1, 1)), "needs a zone"),
        (lambda ctx: ctx.receive(""), "topic must be"),
        (lambda ctx: ctx.ask("Go on?", data={1, 2}), "data cannot be stored"),
    ],
)
def test_a_mistaken_wait_is_named(mistake, why):
    with pytest.raises(BadInput, match=why):
        try_phase(doing(mistake), "act")


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_retried_function_gets_the_message_that_it_or_an_inner_call_took(ledger, depth):
    got = []

    def look(depth):
        ctx = current_context()
        return ctx.call(look, depth - 1) if depth else ctx.receive("news", str, timeout=0, default="none")

    def read():
        got.append(look(depth))
        if len(got) < 3:
            raise ConnectionError
        return got[-1]

    loop = doing(lambda ctx: [ctx.call(effect(read, retries=2, backoff=0.001)), ctx.receive("news", str)])
    ledger.start(loop, id="a")
    ledger.send("a", "news", "one")
    ledger.send("a", "news", "two")
    ledger.resume(loop, "a")
    assert (got, sound(ledger, loop)) == (["one"] * 3, ["one", "two"])


async def with_wait_for(ctx):
    try:
        return await asyncio.wait_for(ctx.aask("Go on?"), 3600)
    except TimeoutError:
        return "late"


async def with_a_sleep(ctx):
    asking = asyncio.create_task(ctx.aask("Go on?"))
    await asyncio.wait([asking, asyncio.create_task(asyncio.sleep(3600))], return_when="FIRST_COMPLETED")
    return "late" if asking.cancel() else asking.result()


@pytest.mark.parametrize("work", [with_wait_for, with_a_sleep])
@pytest.mark.parametrize("answer", ["yes", None])
def test_a_long_asyncio_timer_runs_on_while_the_run_waits(ledger, later, work, answer):
    run = ledger.run(loop := doing(work), id="a")
    assert run.status == "waiting" and abs((run.wake_at - datetime.now(UTC)).total_seconds() - 3600) < 60
    if answer:
        ledger.answer("a", answer)
    later(7200)
    assert ledger.resume(loop, "a").status == "finished" and sound(ledger, loop) == (answer or "late")


def test_a_long_timeout_that_failed_the_run_starts_afresh(ledger, later):
    async def work(ctx):
        return await asyncio.wait_for(ctx.aask("Go on?"), 3600)

    ledger.run(loop := doing(work), id="a")
    later(7200)
    with pytest.raises(TimeoutError):
        ledger.resume(loop, "a")
    assert ledger.resume(loop, "a").status == "waiting"
    ledger.answer("a", "yes")
    ledger.resume(loop, "a")
    assert sound(ledger, loop) == "yes"
