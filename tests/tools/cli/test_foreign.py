"""A ledger from someone else: no code comes with it, and it may have been edited."""

import os
import re
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from loopledger.engine import Ledger, LedgerError, assert_replays
from loopledger.tools.cli.commands import show
from loopledger.tools.cli.loop_loader import LoopLoader

from .cli_harness import calls, cli, get, project, write  # noqa: F401


@pytest.fixture(autouse=True)
def runs(project):  # noqa: F811
    for name in "ab":
        cli("run", "counter.py", "--id", name, "--tag", "team=x")


def tamper(script):
    with closing(sqlite3.connect("loopledger.db")) as db:
        triggers = db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'events'")
        db.executescript("".join(f"DROP TRIGGER {name};" for (name,) in triggers.fetchall()) + script)


EDITS = {
    "UPDATE events SET payload = replace(payload, '\"score\":', '\"score\":9') WHERE run_id = 'a' AND seq = 5": 5,
    "UPDATE events SET payload = replace(payload, 'max_it', 'min_it') WHERE run_id = 'a' AND seq = 14": 14,
    "UPDATE events SET iteration = 7 WHERE run_id = 'a' AND seq = 6": 6,
    "DELETE FROM events WHERE run_id = 'a' AND seq = 7": 7,
    "DELETE FROM events WHERE run_id = 'a' AND seq > 9": 10,
}


@pytest.mark.parametrize(("edit", "seq"), EDITS.items())
def test_show_says_that_a_run_was_edited_though_its_snapshot_was_not(edit, seq):
    os.remove("counter.py")
    tamper(edit)
    edited, verified = cli("show", "a"), cli("show", "b")
    assert f"FAILED at event {seq}:" in edited.out or f"damaged at event {seq}:" in edited.err
    assert "does not verify" in edited.err or edited.status == 1
    assert "To resume" not in edited.err
    assert (verified.out.count("verified"), verified.err) == (1, "")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"iterations":3', b'"iterations":1'),
        (b'{"args":[2,1]}', b'{"$parts":[[0,9]]}'),
    ],
)
def test_a_snapshot_forged_with_its_checksum_is_found_out(old, new):
    with closing(sqlite3.connect("loopledger.db")) as db, db:
        version, _, body = db.execute("SELECT body FROM snapshots WHERE run_id = 'a'").fetchone()[0].split(b"\n", 2)
        assert old in body
        body = body.replace(old, new)
        forged = b"\n".join([version, sha256(body).hexdigest().encode(), body])
        db.execute("UPDATE snapshots SET body = ? WHERE run_id = 'a'", [forged])
    assert re.search("FAILED at event 1[34]: the run's snapshot", cli("show", "a").out)
    assert cli("show", "a", "--json").object["iterations"] == 3


def test_show_gives_the_command_that_verifies_a_long_run(monkeypatch):
    monkeypatch.setattr(show, "_VERIFIED", 13)
    assert "not checked, since it is long: loopledger verify a" in cli("show", "a").out


def test_what_came_before_the_damage_can_be_read_without_a_snapshot():
    tamper("DELETE FROM snapshots; UPDATE events SET at = 0 WHERE run_id = 'a' AND seq = 6")
    logged, shown = cli("log", "a", "--json"), cli("show", "a")
    assert (logged.status, [event["seq"] for event in logged.objects]) == (1, [1, 2, 3, 4, 5])
    assert (shown.status, shown.err.splitlines()[-1]) == (1, "To see it before the damage: loopledger show a --at 5")
    assert cli("show", "a", "--at", "5", "--json").object["iterations"] == 1


def test_verify_notices_a_run_that_was_deleted_whole():
    tamper("DELETE FROM events WHERE run_id = 'a'")
    said = cli("verify", "--json")
    assert [(each["id"], each["ok"], each["seq"]) for each in said.objects] == [("a", False, 1), ("b", True, None)]
    assert "once had 14 events" in cli("verify", "a").out
    assert (said.status, cli("verify", "never").status) == (1, 2)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE events SET payload = '[' WHERE run_id = 'a' AND seq = 1",
        "UPDATE events SET kind = 'started' WHERE run_id = 'a' AND seq = 5",
        "DELETE FROM events WHERE run_id = 'a' AND seq = 1",
    ],
)
def test_a_damaged_run_is_named_once_and_hides_no_other(edit, caplog):
    cli("fork", "a", "--id", "child")
    tamper(f"DELETE FROM snapshots; {edit}")
    with Ledger("loopledger.db", readonly=True) as ledger:
        assert [run.id for run in ledger.list(tags={"team": "x"})] == ["b"]
    assert caplog.text.count("run 'a' is damaged") == caplog.text.count("run 'child' is damaged") == 1
    listed = cli("list", "--json")
    assert (listed.status, listed.object["id"], listed.err.count("in its ancestor 'a'")) == (1, "b", 1)
    with pytest.raises(AssertionError, match="is damaged"):
        assert_replays(LoopLoader().named("counter.py"), "loopledger.db")


def test_resume_all_leaves_an_ancestor_that_only_came_with_a_fork():
    cli("fork", "a", "--id", "child", "--at", "5")
    cli("export", "child", "-o", "child.jsonl")
    cli("import", "child.jsonl", "--db", "other.db")
    made, said = calls(), cli("resume", "--all", "--db", "other.db")
    assert (said.status, calls(), get("a", "other.db").seq) == (0, made, 5)
    assert "only as the past of a fork" in said.err


def test_an_end_is_logged_in_the_last_iteration():
    assert cli("log", "a", "--iteration", "3").out.splitlines()[-1].split()[2:5] == ["3", "count", "finished"]


ODD = """
from pydantic import BaseModel
from loopledger.engine import Loop, stop

class Odd(BaseModel):
    high: float = 1
    low: float = 0
    text: str = ""
    raw: bytes = b""
    pair: tuple[int, int] = (1, 2)

loop = Loop("odd", state=Odd, stop=[stop.max_iterations(1)])

@loop.phase
def idle(state, ctx): ...
"""


def test_a_fork_takes_values_as_show_prints_them():
    write("odd.py", ODD)
    cli("run", "odd.py", "--id", "odd")
    typed = ["high=inf", 'low="-inf"', "text=inf", "raw=/wA=", "pair=[3,4]"]
    assert cli("fork", "odd", "--id", "new", *(f"--set={pair}" for pair in typed)).status == 0
    assert cli("resume", "new").status == 0
    expected = {"high": float("inf"), "low": float("-inf"), "text": "inf", "raw": b"\xff\0", "pair": (3, 4)}
    assert get("new").state == expected
    assert "Base64" in cli("fork", "odd", "--id", "bad", "--set", "raw=a b").err


def test_a_backup_that_cannot_be_written_is_refused_and_leaves_nothing():
    before = sorted(os.listdir())
    with Ledger("loopledger.db", readonly=True) as ledger:
        for path in ("", "x" * 300, "counter.py/copy.db", "copy.db/"):
            with pytest.raises(LedgerError, match="cannot write"):
                ledger.backup(path)
    assert [name for name in os.listdir() if name not in before and not name.startswith("loopledger.db")] == []
