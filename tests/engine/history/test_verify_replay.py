import shutil
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.events.chain import GENESIS, link


class Sum(BaseModel):
    totals: list[int] = [0]


def summing(argument=1, factor=1, score=1, skip=False, calls=True):
    loop = Loop("sum", state=Sum, stop=[stop.max_iterations(3)])

    @loop.phase(next=["judge", "add"])
    def add(state, ctx):
        late = ctx.iteration == 2
        got = ctx.call(abs, argument if late else 1) if calls or not late else 1
        if skip and late:
            ctx.goto("add")
        return {"totals": [*state.totals, state.totals[-1] + got * (factor if late else 1)]}

    @loop.phase
    def judge(state, ctx):
        ctx.remember("judged")
        ctx.observe(score=score if ctx.iteration == 2 else 1)

    return loop


@pytest.fixture
def path(tmp_path):
    with Ledger(tmp_path / "runs.db") as ledger:
        ledger.run(summing(), id="a")
    return tmp_path / "runs.db"


def tamper(path, *statements, rechain=False):
    with closing(sqlite3.connect(path)) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {trigger}")
        for statement in statements:
            db.execute(statement)
        previous = GENESIS
        for row in db.execute("SELECT * FROM events").fetchall() if rechain else []:
            previous = link(previous, (*row[1:9], row[9].encode()))
            db.execute("UPDATE events SET hash = ? WHERE pos = ?", (previous, row[0]))
            db.execute("DELETE FROM snapshots")


def verified(path, **options):
    with Ledger(path, readonly=True) as ledger:
        return ledger.verify("a", **options)


@pytest.mark.parametrize(
    "change",
    [
        "run_id = 'b'",
        "seq = 99",
        "seq = -1",
        "seq = 'x'",
        "kind = 'paused'",
        "version = version + 1",
        "at = at + 1",
        "at = 'noon'",
        "active = active + 1",
        "iteration = 9",
        "phase = 'other'",
        "payload = payload || ' '",
        "payload = CAST(x'ff' AS TEXT)",
        "hash = zeroblob(32)",
    ],
)
def test_a_change_to_any_column_of_any_event_fails_at_that_event(path, change):
    for seq in range(1, verified(path).events + 1):
        copy = shutil.copy(path, path.with_name(f"{seq}.db"))
        tamper(copy, f"UPDATE events SET {change} WHERE seq = {seq}")
        assert (verified(copy).ok, verified(copy).seq) == (False, seq)


@pytest.mark.parametrize(("removed", "seq"), [("seq = 4", 4), ("seq > 8", 9)])
def test_a_removed_event_is_noticed(path, removed, seq):
    tamper(path, f"DELETE FROM events WHERE {removed}")
    assert verified(path).seq == seq


@pytest.mark.parametrize(
    ("seq", "old", "new", "bad", "problem"),
    [
        (1, '"limit":3', '"limit":2', 8, "had to end"),
        (1, '"limit":3', '"limit":4', 11, "the stop rules give None"),
        (4, '"next":"add"', '"next":"judge"', 4, "no move 'goto:judge'"),
        (4, ',"closes":true', "", 4, "in iteration 1"),
    ],
)
def test_a_rewritten_chain_must_still_obey_the_machine_and_the_stop_rules(path, seq, old, new, bad, problem):
    tamper(path, f"UPDATE events SET payload = replace(payload, '{old}', '{new}') WHERE seq = {seq}", rechain=True)
    assert verified(path).seq == bad
    assert problem in verified(path).problem


def test_a_head_kept_elsewhere_shows_a_consistent_rewrite(path):
    head = verified(path).head
    assert verified(path, head=head).ok
    tamper(path, "UPDATE events SET at = 0", rechain=True)
    assert verified(path).ok
    assert not verified(path, head=head).ok


@pytest.mark.parametrize(
    "damage", ["UPDATE snapshots SET body = body || 'x'", "UPDATE memories SET body = replace(body, 'ju', 'fu')"]
)
def test_a_damaged_cache_is_reported_and_can_be_rebuilt(path, damage):
    tamper(path, damage)
    with Ledger(path) as ledger:
        assert "--rebuild" in ledger.verify("a").problem
        assert ledger.get("a").state == {"totals": [0, 1, 2, 3]}
        ledger.rebuild()
        assert ledger.verify("a").ok


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"argument": 5}, ("add", "call.abs.args[0]", 1, 5)),
        ({"calls": False}, ("add", "call", "abs", None)),
        ({"factor": 5}, ("add", "state.totals[2]", 2, 6)),
        ({"score": 5}, ("judge", "observations[0].score", 1, 5)),
        ({"skip": True}, ("add", "next", "judge", "add")),
        (
            {"factor": None},
            ("add", "error", None, "TypeError: unsupported operand type(s) for *: 'int' and 'NoneType'"),
        ),
    ],
)
def test_replay_names_the_first_difference_and_writes_nothing(path, change, found):
    with Ledger(path, readonly=True) as ledger:
        assert ledger.replay(summing(), "a").steps == 6
        report = ledger.replay(summing(**change), "a")
    assert (report.ok, report.iteration) == (False, 2)
    assert (report.phase, report.path, report.recorded, report.replayed) == found


def test_a_report_is_true_only_if_the_check_holds(path):
    with Ledger(path) as ledger:
        assert ledger.verify("a") and ledger.replay(summing(), "a")
        assert not ledger.verify("a", head="00" * 32)
        assert not ledger.replay(summing(factor=2), "a")
