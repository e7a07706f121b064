"""The costs of reading that do not depend on time, and the caches that keep them low."""

import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.ledger import reader_of
from loopledger.engine.records import Records
from loopledger.tools import export_run, import_run

STEPS = 1500


class State(BaseModel):
    n: int = 0
    text: str = ""


loop = Loop("count", state=State, stop=[stop.max_iterations(STEPS)])


@loop.phase
def count(state, ctx):
    return {"n": state.n + 1, "text": f"{state.n:0200}"}


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    with Ledger(":memory:") as ledger:
        ledger.run(loop, id="long")
        export_run(ledger, "long", path := tmp_path_factory.mktemp("export") / "long.jsonl")
    return path


def rows_read(ledger, work):
    events, rows = reader_of(ledger).log.events, []
    read = events.read
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events, "read", lambda *values: (rows.extend(page := read(*values)), page)[1])
        work()
    return rows


def is_quick_at_any_event(ledger, id="long"):
    def get(at):
        assert ledger.get(id, at=at).state["n"] == at - 1

    return max(len(rows_read(ledger, lambda at=at: get(at))) for at in range(1, 1400, 97)) < 650


def test_a_past_event_of_a_long_run_is_reached_from_a_snapshot_near_it(where):
    with Ledger(where) as ledger:
        ledger.run(loop, id="long")
        ledger.fork("long", "fork", at=1400)
        assert is_quick_at_any_event(ledger) and is_quick_at_any_event(ledger, "fork")
        reader_of(ledger).log.earlier_snapshots.clear()
        assert ledger.get("long", at=1000).state["n"] == 999
        ledger.rebuild()
        assert is_quick_at_any_event(ledger) and ledger.verify("long").ok


def test_so_it_is_in_an_import_and_its_backup_until_it_is_erased(where, long_run, tmp_path):
    with Ledger(where) as ledger:
        import_run(ledger, long_run)
        ledger.backup(tmp_path / "copy.db")
        with Ledger(tmp_path / "copy.db") as copy:
            assert is_quick_at_any_event(ledger) and is_quick_at_any_event(copy)
        ledger.erase("long", by="me", why="asked")
        log = reader_of(ledger).log
        assert not list(log.earlier_snapshots.of_run("long")) and log.runs.indexed_standing("long").seq == 0


@pytest.mark.parametrize(
    "edit", ["body = NULL", "body = 'text'", "body = (SELECT body FROM earlier_snapshots ORDER BY seq LIMIT 1)"]
)
def test_an_edited_earlier_snapshot_changes_no_answer_and_is_reported(ledger, long_run, tmp_path, edit):
    import_run(ledger, long_run)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.execute(f"UPDATE earlier_snapshots SET {edit} WHERE seq > 600")
    assert ledger.get("long", at=1000).state["n"] == 999
    assert "an earlier snapshot" in ledger.verify("long").problem


def test_a_wrong_status_in_the_index_is_reported(ledger, tmp_path):
    ledger.run(loop, id="a", steps=1)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
        db.execute("UPDATE run_statuses SET status = 'failed'")
    assert "index of statuses" in ledger.verify("a").problem
    ledger.rebuild()
    assert ledger.verify("a").ok


def test_a_list_reads_only_the_runs_that_match(where):
    with Ledger(where) as ledger:
        for number in range(12):
            tags = {"half": str(number % 2), "third": str(number % 3)}
            ledger.run(loop, id=f"r{number}", tags=tags, steps=1)
            if number % 4 == 0:
                ledger.cancel(f"r{number}")
        ledger.start(loop, id="r12")

        def listed(**query):
            found = []
            rows = rows_read(ledger, lambda: found.extend(run.id for run in Records(ledger).runs(**query)))
            assert {row.run_id for row in rows} == set(found)
            return [int(id[1:]) for id in found]

        for _ in range(2):
            assert listed(status="finished") == listed(reason="cancelled") == [8, 4, 0]
            assert listed(status="ready") == [12]
            assert listed(tags={"half": "0", "third": "0"}) == [6, 0]
            assert listed(status="finished", tags={"third": "1"}, reason="cancelled") == [4]
            assert listed(status="failed") == listed(reason="\0") == listed(tags={"half": "2"}) == []
            ledger.rebuild()


def test_an_end_that_was_deleted_along_with_its_snapshot_is_not_taken_for_a_fault_of_the_index(ledger, tmp_path):
    ledger.run(loop, id="a", steps=1)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        db.executescript("DROP TRIGGER events_no_delete; DELETE FROM events WHERE seq = 3; DELETE FROM snapshots")
    assert (ledger.verify("a").seq, ledger.verify("a").problem[:14]) == (3, "it is missing:")
