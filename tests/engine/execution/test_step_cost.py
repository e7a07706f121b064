"""The costs of a step that do not depend on time."""

import sqlite3
from contextlib import closing

from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.ledger import reader_of


class State(BaseModel):
    text: str = ""
    items: list[str] = []


def looping(change, steps):
    loop = Loop("cost", state=State, stop=[stop.max_iterations(steps)])

    @loop.phase
    def step(state, ctx):
        return change(state, ctx, f"{ctx.iteration:0200}")

    return loop


def replace(state, ctx, text):
    return {"text": text}


def append(state, ctx, text):
    return {"items": [*state.items, text]}


def bytes_a_step(path, change, steps):
    with Ledger(":memory:") as ledger:
        ledger.run(looping(change, steps))
        ledger.backup(path)
    return path.stat().st_size / steps


def test_a_step_is_one_insert_in_one_synced_commit(ledger):
    db, statements = reader_of(ledger).log._database.connection(), []
    assert db.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchone() == ("wal", 2)
    db.set_trace_callback(statements.append)
    marks = []
    ledger.run(looping(replace, 20), on_step=lambda run: marks.append(len(statements)))
    between = set(statements[marks[0] : marks[-1]])  # a trigger reports its statement again
    assert len(between) == 19
    assert all(statement.startswith("INSERT INTO events") for statement in between)


def test_a_snapshot_shares_its_steps_commit_and_keeps_a_resume_short(tmp_path):
    with Ledger(tmp_path / "runs.db") as ledger, closing(sqlite3.connect(tmp_path / "runs.db")) as other:
        statements, behind = [], []
        reader_of(ledger).log._database.connection().set_trace_callback(statements.append)
        ledger.run(
            looping(replace, 300), id="a", on_step=lambda run: behind.append(reader_of(ledger).load_with_sizes("a")[2])
        )
        assert other.execute("SELECT count(*) FROM snapshots").fetchone() == (1,)
    assert max(behind) <= 24_500
    before_each = [statements[at - 1] for at, statement in enumerate(statements) if "INTO snapshots" in statement]
    assert 2 <= len(before_each) <= 5
    assert all(statement != "BEGIN IMMEDIATE" for statement in before_each)


def test_a_200_byte_change_takes_at_most_420_bytes(tmp_path):
    with Ledger(":memory:") as ledger:
        ledger.backup(empty := tmp_path / "empty.db")
    assert bytes_a_step(tmp_path / "copy.db", replace, 2000) - empty.stat().st_size / 2000 <= 420


def test_a_growing_list_makes_a_file_that_grows_in_line(tmp_path):
    assert bytes_a_step(tmp_path / "long.db", append, 3000) <= bytes_a_step(tmp_path / "short.db", append, 500) < 1000
