"""What format 2 stored opens whole, verifies, and goes on without paying again for a finished call.

`release_2/record.py` says what each file there is. Once the format is released, they are never made again.
"""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from loopledger.engine import BadInput, Ledger
from loopledger.engine.records import Records
from loopledger.tools import import_run, report
from loopledger.tools.cli import main

from ..engine.history.customers import tables
from ..events.storage.test_log_contract import sql
from .release_2 import programs

FILES = Path(__file__).parent / "release_2"
RECORDED = json.loads((FILES / "recorded.json").read_text())
KINDS = """started forked revised step call_started call_finished asked answered listened received slept expired waiting
    sleeping queued paused resumed failed closing finished erased"""
CACHES = "schedule accounts charges reserves tags run_statuses earlier_snapshots bank_counts tallies memories"


@contextmanager
def copied(request):
    """Where a new copy of the ledger is, and what was recorded of it."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("format_2_")
    recorded = RECORDED[request.param] | {"seal": str(FILES / f"{request.param}.seal")}
    if request.param == "sqlite":
        yield str(shutil.copy(FILES / "ledger.db", folder)), recorded
        return
    server = request.getfixturevalue("postgres_server")
    server.sql(f"CREATE DATABASE {folder.name}")
    server.sql((FILES / "postgres.sql").read_text(), database=folder.name)
    yield server.url(folder.name), recorded
    server.sql(f"DROP DATABASE {folder.name} WITH (FORCE)")


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def to_read(request):
    with copied(request) as copy:
        yield copy


@pytest.fixture(params=["sqlite", "postgres"])
def to_change(request):
    with copied(request) as copy:
        yield copy


def assert_as_recorded(ledger, recorded):
    runs = {id: {name: facts[name] for name in facts if name != "rest"} for id, facts in recorded["runs"].items()}
    assert {run.id: programs.facts(run) for run in ledger.list()} == runs
    assert programs.ledger_facts(ledger) == recorded["ledger"]


def test_the_files_are_as_they_were_made():
    for digest, name in map(str.split, (FILES / "SHA256SUMS").read_text().splitlines()):
        assert hashlib.sha256((FILES / name).read_bytes()).hexdigest() == digest, name


def test_it_has_every_kind_of_event_and_something_in_every_table(to_read):
    stored = tables(to_read[0])
    assert {row[3] for row in stored["events"]} == set(KINDS.split())
    assert all(stored.values()) and stored.keys() >= {*CACHES.split(), "requests", "inbox", "chunks", "imported"}


def test_each_run_reads_verifies_and_replays(to_read):
    where, recorded = to_read
    with Ledger(where, readonly=True) as ledger:
        assert_as_recorded(ledger, recorded)
        for id, facts in recorded["runs"].items():
            assert ledger.verify(id, facts["head"]).problem is None, id
            assert ledger.replay(programs.LOOPS[facts["loop"]], id).problem is None, id
        assert ledger.get("long", at=591).state["results"] == [588]
        assert [each.text for each in Records(ledger).unfinished_output("finished")] == ["counting"] * 2
        assert all(id in report(ledger, id) for id in ("replaced", "raced"))
        with pytest.raises(BadInput, match=r"erased on .* by operator \(on request\)"):
            ledger.get("erased")


def test_its_seal_holds_but_for_the_erasure(to_read, capsys):
    where, recorded = to_read
    assert main(["verify", "--json", "--seal", recorded["seal"], "--db", where]) == 1
    said = map(json.loads, capsys.readouterr().out.splitlines())
    assert [each["id"] for each in said if not each["ok"]] == ["erased", "erased/packing-1"]


def test_each_unfinished_run_goes_on_as_it_did_then(to_change):
    where, recorded = to_change
    with Ledger(where) as ledger:
        for id, facts in sorted(recorded["runs"].items()):
            if "rest" in facts:
                assert programs.rest_of(ledger, id) == facts["rest"], id
                assert ledger.verify(id, facts["head"]).problem is None, id


def test_its_caches_are_made_again_and_its_runs_can_be_erased(to_change):
    where, recorded = to_change
    charges = sorted(sql(where, "SELECT * FROM charges"))
    for table in CACHES.split():
        sql(where, f"DROP TABLE {table}")
    with Ledger(where) as ledger:
        assert_as_recorded(ledger, recorded)
        ledger.erase(["finished", "killed", "delegating", "imported", "raced"], forks=True, cancel=True)
        ledger.rebuild()
        assert ledger.verify("learnt").ok and ledger.verify("paused").ok
    assert sorted(sql(where, "SELECT * FROM charges")) == charges


def test_its_export_is_imported(where):
    with Ledger(where) as ledger:
        import_run(ledger, FILES / "export.jsonl", head=RECORDED["sqlite"]["runs"]["redone"]["head"])
        assert ledger.replay(programs.order, "redone").problem is None
