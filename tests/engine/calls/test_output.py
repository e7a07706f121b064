"""`emit`, and `ledger.stream`."""

import asyncio
import itertools
import json
import os
import signal
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopledger.engine import BadInput, Ledger, effect, emit
from loopledger.engine.ledger import reader_of
from loopledger.events.storage import chunks as storage
from loopledger.events.values.masking import Secrets
from loopledger.events.values.split_secrets import StreamMasker
from loopledger.tools import report
from loopledger.tools.cli import main

from ...faults.processes import Child
from ..phases import doing, sound

KEY = "sk-live-4f9a8b7c6d5e4f3a2b1c"


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        yield opened


def say(*values):
    for value in values:
        emit(value)
    return len(values)


def shown(items):
    return [item.value if item.kind == "chunk" else item.kind for item in items]


def chunks(ledger, run_id="a"):
    return [item for item in ledger.stream(run_id) if item.kind == "chunk"]


def test_chunks_stand_between_their_calls_events_and_are_no_part_of_the_log(ledger):
    loop = doing(lambda ctx: [ctx.call(effect(say, reserve=0.1), "a", {"$b": [1]}), ctx.call(say, None)])
    ledger.run(loop, id="a")
    items = list(ledger.stream("a"))
    order = ["started", "call_started", "a", {"$b": [1]}, "call_finished", None, "call_finished", "step", "finished"]
    assert shown(items) == order
    assert (items[2].run_id, items[2].name, items[2].call, items[2].attempt) == ("a", "say", items[1].key, 1)
    assert (len(list(ledger.events("a"))), sound(ledger, loop)) == (6, [2, 1])
    assert shown(ledger.stream("a", after=3)) == order[5:]

    async def awaited():
        return [item async for item in ledger.astream("a")]

    assert shown(asyncio.run(awaited())) == order


def test_ten_thousand_chunks_reach_another_process_in_order(ledger, where):
    loop = doing(lambda ctx: ctx.call(lambda: say(*range(10_000))))
    ledger.start(loop, id="a")
    with Child().start(lambda: [item.value for item in chunks(Ledger(where, readonly=True))]) as watcher:
        ledger.resume(loop, "a")
        assert list(watcher.said()) == [list(range(10_000))]


def test_one_who_joins_late_gets_the_open_call_from_its_start_and_holds_nothing_up(ledger):
    said, go_on = threading.Event(), threading.Event()

    def slow():
        say("one", "two")
        said.set()
        go_on.wait()
        return say("three")

    loop = doing(lambda ctx: [ctx.call(say, "over"), ctx.call(effect(slow, reserve=0.1))])
    (runner := threading.Thread(target=ledger.run, args=(loop,), kwargs={"id": "a"})).start()
    said.wait()
    stream = ledger.stream("a", after=ledger.get("a").seq)
    assert shown([next(stream), next(stream)]) == ["one", "two"]
    go_on.set()
    runner.join()
    assert shown(stream) == ["three", "call_finished", "step", "finished"]


def test_a_retry_and_a_resume_each_begin_an_attempt_and_the_text_so_far_stays(ledger, where, capsys, monkeypatch):
    def flaky(fates):
        fate = fates.pop(0)
        say(fate, " so far")
        if fate == "killed":
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / (fate == "whole")

    def looping(*fates):
        left = list(fates)
        return doing(lambda ctx: ctx.call(effect(lambda: flaky(left), name="model", retries=1, backoff=0)))

    monkeypatch.setattr(storage, "_LINGER", -1)
    with Child().start(lambda: Ledger(where).run(looping("broken", "killed"), id="a")) as child:
        assert child.wait() == -signal.SIGKILL
    ledger.resume(looping("whole"), "a")
    assert [(chunk.attempt, chunk.value) for chunk in chunks(ledger)][::2] == [
        (1, "broken"),
        (2, "killed"),
        (3, "whole"),
    ]
    ledger.run(doing(lambda ctx: ctx.call(say, "later")))
    assert {chunk.attempt for chunk in chunks(ledger)} == {1, 2}
    assert main(["log", "a", "--db", where]) == 0
    assert "attempt 2, got as far as: killed so far" in capsys.readouterr().out
    assert "killed so far" in report(ledger, "a")


def test_a_cancelled_call_keeps_its_text(ledger):
    async def endless():
        emit("<b>half")
        await asyncio.sleep(60)

    async def work(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.acall(effect(endless, reserve=0.1)), 0.2)

    ledger.run(doing(work), id="a")
    assert "&lt;b&gt;half" in report(ledger, "a")


def test_a_caller_gets_its_childrens_chunks_and_a_child_only_its_own(ledger):
    helper = doing(lambda ctx: ctx.call(say, "below"), name="helper")
    (child,) = ledger.run(doing(lambda ctx: [ctx.call(say, "above"), ctx.child(helper).id]), id="a").children
    assert [(chunk.run_id, chunk.value) for chunk in chunks(ledger)] == [("a", "above"), (child, "below")]
    assert shown(chunks(ledger, child)) == ["below"]


def test_following_the_log_shows_chunks_as_text(ledger, where, capsys):
    ledger.run(doing(lambda ctx: ctx.call(say, "Hel", "lo\x1b[2J", {"n": 1})), id="a")
    main(["log", "a", "--follow", "--db", where])
    assert '\n     say … Hello\\x1b[2J\n     say … {"n": 1}\n' in capsys.readouterr().out
    main(["log", "a", "--follow", "--json", "--db", where])
    assert json.loads(capsys.readouterr().out.splitlines()[1])["value"] == "Hel"


def test_chunks_cost_no_sync(tmp_path):
    with Ledger(tmp_path / "runs.db") as ledger:
        statements = []
        reader_of(ledger).log._database.connection().set_trace_callback(statements.append)
        ledger.run(doing(lambda ctx: ctx.call(say, *"abc")))
    settings = [
        each.split()[-1] if "synchronous" in each else "write"
        for each in statements
        if "chunks (" in each or "synchronous" in each
    ]
    assert settings[:3] == ["NORMAL", "write", "FULL"] and settings[-1] == "FULL"


def test_a_secret_is_masked_when_it_is_split_and_when_it_is_cut_off(ledger, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", KEY)
    pieces = ["yes", " use s", KEY[1:9], KEY[9:] + " and ", KEY[:12]]
    ledger.run(
        doing(lambda ctx: [ctx.call(lambda: say(*pieces)), ctx.call(lambda: say(*({"t": p} for p in pieces)))]), id="a"
    )
    masked = ["yes", " use <secret:SERVICE_API_KEY>", "", " and ", "<secret:SERVICE_API_KEY>"]
    assert shown(chunks(ledger)) == [*masked, *({"t": piece} for piece in masked)]


@given(
    st.lists(st.sampled_from([KEY, "s", "sk-l", " a ", "<", "x://u:postgres@h ", "postgres "])),
    st.sets(st.integers(0, 90)),
)
def test_however_a_text_is_split_it_is_masked_as_it_is_whole(parts, cuts):
    secrets, text = Secrets(empty=True), "".join(parts) + "."
    secrets.add(KEY, "KEY")
    secrets.add("postgres", "WORD")
    masker, places = StreamMasker(secrets), [0, *sorted(cuts), None]
    out = [
        value for start, end in itertools.pairwise(places) for value in masker.add(text[start:end])
    ] + masker.finish()
    assert ("".join(out), len(out)) == (secrets.mask_text(text), len(places) - 1)


@pytest.mark.parametrize(
    ("work", "why"),
    [
        (lambda ctx: emit("x"), "not in the phase itself"),
        (lambda ctx: ctx.call(lambda: emit({1})), "set is not a JSON value"),
        (lambda ctx: ctx.call(lambda: emit("x" * 2**20)), "limit is 1 MB"),
    ],
)
def test_what_cannot_be_emitted_is_refused(work, why):
    assert say("outside a run, it does nothing") == 1
    with Ledger(":memory:") as ledger, pytest.raises(Exception, match=why):
        ledger.run(doing(work))
    with Ledger(":memory:") as ledger, pytest.raises(BadInput, match="no run"):
        ledger.stream("a")
