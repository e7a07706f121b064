import io
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from loopledger.engine import Ledger

from ....engine.history.customers import GONE, KEPT, holding, is_postgres, serve, support
from ....events.storage.test_log_contract import sql
from ..cli_harness import cli, project  # noqa: F401

on_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


@pytest.fixture
def ledger(where, project, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOOPLEDGER_DB", where)
    with Ledger(where) as opened:
        serve(opened, "a", GONE)
        serve(opened, "b", KEPT, query=GONE)
        yield opened


def typing(monkeypatch, reply):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            return reply()

    monkeypatch.setattr(sys, "stdin", Terminal())


def tamper(where, *statements):
    guard = "DROP TRIGGER events_append_only ON events" if is_postgres(where) else "DROP TRIGGER events_no_delete"
    for statement in (guard.replace("TRIGGER", "TRIGGER IF EXISTS"), *statements):
        sql(where, statement)


def problems(*flags):
    said = cli("verify", "--seal", "seal.json", "--json", *flags)
    found = {each["id"]: each["problem"] for each in said.objects if not each["ok"]}
    assert (said.status, said.err.count("Error")) == (int(bool(found)), 0)
    return found


@on_sqlite
def test_erase_shows_what_would_go_and_takes_only_that(ledger, monkeypatch):
    erase = "erase", "--tag", f"customer={GONE}"
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    said = cli(*erase, "--json")
    assert (said.status, said.out) == (2, "") and "add --yes" in said.err
    assert "This will erase 2 runs" in said.err and "child of a" in said.err and "recalled:\n  b\n" in said.err
    typing(monkeypatch, lambda: "\n")
    assert cli(*erase).status == 2 and ledger.tombstones() == []
    typing(monkeypatch, lambda: serve(ledger, "newer", GONE) and "y\n")
    assert cli(*erase).out == "erased  a\nerased  a/helper-1\n" and ledger.verify("newer").ok
    assert "already erased" in cli("erase", "a").err
    assert cli("erase", "--yes").status == cli(*erase, "--tag", f"customer={KEPT}", "--yes").status == 2


@on_sqlite
def test_the_runs_are_named_even_if_their_bytes_cannot_be_removed_yet(ledger, where, monkeypatch):
    monkeypatch.setattr("loopledger.events.storage.sqlite.erasing.BUSY_TIMEOUT", 0)
    with closing(sqlite3.connect(where, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM events").fetchall()
        said = cli("erase", "a", "--yes")
    assert (said.status, said.out) == (1, "erased  a\nerased  a/helper-1\n")
    assert "recalled:\n  b\n" in said.err and "bytes are still" in said.err


def test_every_command_tells_of_an_erased_run(ledger, where):
    first, _ = cli("erase", "a", "--yes", "--by", "dana", "--why", "asked \x1b[2J", "--json").objects
    assert (first["status"], first["by"], first["recalled_by"]) == ("erased", "dana", ["b"])
    assert first["accounts"] == {"team": first["paid"]} and first["paid"]["usd"] > 0
    assert cli("show", "a", "--json").object == first == cli("list", "--erased", "--json").objects[1]
    for words in (["show", "a"], ["list", "--erased"], ["verify"]):
        said = cli(*words)
        assert said.status == 0 and "dana" in said.out and "\x1b" not in said.out
    assert "2 of 2 runs verified. 2 more were erased." in said.out
    assert [each["id"] for each in cli("list", "--json").objects] == ["b/helper-1", "b"]
    for line in (
        *("log a", "export a -o a.jsonl", "export a -o a.csv", "report a -o a.html", "verify a", "replay a", "calls a"),
        *("resume a", "run counter.py:loop --id a", "fork a --id f", "fork b --id a", "diff a b", "bank --run a"),
        *("pause a", "cancel a", "queue a", "send a topic 1", "answer a 1", "what-if a --max-iterations 1"),
    ):
        said = cli(*line.split())
        assert said.status == 2 and "run 'a' was erased on" in said.err and "\x1b" not in said.err, line
    assert cli("verify", "--rebuild").status == 0
    assert holding(where, f"from {GONE}") == set()


def test_a_seal_names_what_was_removed_shortened_or_rewritten(ledger, where):
    for id in ("growing", "shortened", "rewritten"):
        ledger.start(support, {"name": KEPT}, id=id)
    assert cli("seal", "-o", "seal.json", "--json").object["runs"] == 7
    ledger.cancel("growing")
    serve(ledger, "new", KEPT)
    assert problems() == {}
    tamper(
        where,
        "DELETE FROM events WHERE run_id IN ('b/helper-1', 'rewritten') OR (run_id = 'shortened' AND seq > 1)",
        "DELETE FROM snapshots WHERE run_id IN ('b/helper-1', 'rewritten', 'shortened')",
    )
    ledger.start(support, {"name": GONE}, id="rewritten")
    assert cli("verify", "--rebuild").status == 0
    assert problems() == {
        "b/helper-1": "it was removed since the seal, and left no tombstone",
        "rewritten": "it was rewritten since the seal, at this event or before it",
        "shortened": "it was shortened since the seal, from 2 events to 1",
    }
    assert problems("a") == {} and list(problems("b/helper-1")) == ["b/helper-1"]
    ledger.erase("shortened", cancel=True)  # which gives it another second event
    assert "rewritten" in problems("--allow-erased")["shortened"]


def test_an_erasure_since_the_seal_is_listed_and_fails_unless_allowed(ledger, where):
    ledger.erase("b")
    cli("seal", "-o", "seal.json")
    assert problems() == {}
    ledger.erase("a", by="dana")
    assert list(problems()) == ["a", "a/helper-1"] and problems("--allow-erased") == {}
    for flags in ([], ["--allow-erased"]):
        said = cli("verify", "--seal", "seal.json", *flags)
        assert said.out.count("UTC by dana") == said.out.count("gone since the seal") == 2
    tamper(where, "DELETE FROM events WHERE run_id IN ('a', 'b')")
    assert problems("--allow-erased") == {
        "a": "it was removed since the seal, and left no tombstone",
        "b": "its tombstone was removed since the seal",
    }


@on_sqlite
def test_an_edited_tombstone_and_one_that_hides_a_fork_do_not_verify(ledger, where):
    ledger.fork("b", "fork")
    ledger.erase("a")
    sql(where, "DROP TRIGGER events_no_update")
    sql(where, "UPDATE events SET at = 1 WHERE run_id = 'a'")
    copy = "SELECT NULL, 'fork', seq, kind, version, at, active, iteration, phase, payload, hash FROM events"
    sql(where, f"INSERT INTO events {copy} WHERE run_id = 'a'")
    said = cli("verify", "--json")
    assert said.status == 1 and [each["id"] for each in said.objects if not each["ok"]] == ["a", "fork"]
    assert cli("list", "--erased").status == 1 and [each.id for each in ledger.tombstones()] == ["a/helper-1"]


@on_sqlite
def test_a_seal_as_it_may_be_saved_is_read_or_refused_and_never_overwritten(ledger):
    serve(ledger, 'é "\n', KEPT)
    text = cli("seal").out
    for content in (
        *(text.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        json.dumps(json.loads(text), indent=2, ensure_ascii=False).encode(),
    ):
        Path("seal.json").write_bytes(content)
        assert problems() == {}
    assert "already exists" in cli("seal", "-o", "seal.json").err and Path("seal.json").read_bytes() == content
    for wrong in ("", "{}", "[]", text[:-20], text.replace('"seal": 1', '"seal": 2'), "[" * 10**5):
        Path("seal.json").write_text(wrong)
        assert "is not a whole seal" in cli("verify", "--seal", "seal.json").err
    assert "cannot read the seal" in cli("verify", "--seal", "missing.json").err
    assert cli("verify", "--allow-erased").status == 2
