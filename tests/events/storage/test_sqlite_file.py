import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import NoneType

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.events.chain import Row, link
from loopledger.events.errors import BadInput, RunHeld
from loopledger.events.storage.connect import open_log


class Count(BaseModel):
    n: int = 0


loop = Loop("count", state=Count, stop=[stop.max_iterations(3)])


@loop.phase
def add(state, ctx):
    ctx.remember(f"counted to {state.n}", strategy="adding", success=True)
    return {"n": state.n + 1}


@pytest.fixture
def path(tmp_path):
    with Ledger(tmp_path / "runs.db") as ledger:
        ledger.run(loop, id="a")
    return tmp_path / "runs.db"


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET payload = '{}'",
        "DELETE FROM events",
        "INSERT OR REPLACE INTO events SELECT * FROM events",
        "INSERT OR REPLACE INTO events SELECT NULL, run_id, seq, kind, 1, 0, 0, 1, 'add', '{}', hash FROM events",
        "INSERT OR REPLACE INTO events SELECT pos, 'b', seq, kind, 1, 0, 0, 1, 'add', '{}', hash FROM events",
    ],
)
def test_the_database_itself_refuses_to_change_an_event(path, statement):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sql(path, statement)


def test_sql_can_query_the_payloads(path):
    assert sql(path, "SELECT json_extract(payload, '$.changes.n') FROM events WHERE kind = 'step'") == [
        (1,),
        (2,),
        (3,),
    ]


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_dropping_every_other_table_changes_nothing(path, readonly, order):
    def seen():
        with Ledger(path, readonly=readonly) as ledger:
            bank = ledger.bank()
            return (
                ledger.get("a").head,
                ledger.list()[0].state,
                bank.recall("count"),
                bank.success_rates(),
                ledger.verify("a"),
            )

    before = seen()
    tables = sql(
        path, f"SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'events' ORDER BY name {order}"
    )
    for (table,) in tables:
        if (table, order) != ("memories_fts", "DESC"):  # which cannot be dropped once its parts are gone
            sql(path, f"DROP TABLE IF EXISTS {table}")
    assert seen() == before
    assert len(before[2]) == 3


def test_caches_dropped_while_the_ledger_is_open_are_made_again(path):
    with Ledger(path) as ledger:
        sql(path, "DROP TABLE snapshots", "DROP TABLE memories", "DROP TABLE requests")
        assert ledger.run(loop, id="b").state.n == 3
        assert len(ledger.bank().list()) == 6


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("kind", ["text", "database"])
def test_a_file_that_is_no_ledger_is_left_untouched(tmp_path, kind, readonly):
    path = tmp_path / "other.db"
    path.write_text("shopping list\n" * 50) if kind == "text" else sql(path, "CREATE TABLE events (title)")
    before = path.read_bytes()
    with pytest.raises(BadInput, match="not a ledger"):
        Ledger(path, readonly=readonly)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "statement",
    ["PRAGMA user_version = 3", "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('loopledger', 'later')"],
)
def test_a_ledger_from_a_newer_version_is_refused(path, statement):
    sql(path, statement)
    with pytest.raises(BadInput, match="newer version"):
        Ledger(path)


@pytest.mark.parametrize(
    ("kind", "version", "named"), [("dreamt", 1, "unknown kind 'dreamt'"), ("step", 99, "version 99")]
)
def test_an_unknown_kind_or_a_newer_version_is_refused_by_name(path, kind, version, named):
    ((seq, previous),) = sql(path, "SELECT seq + 1, hash FROM events ORDER BY seq DESC LIMIT 1")
    digest = link(previous, ("a", seq, kind, version, 0, 0, 1, "", b"{}"))
    sql(
        path,
        f"INSERT INTO events VALUES (NULL, 'a', {seq}, '{kind}', {version}, 0, 0, 1, '', '{{}}', x'{digest.hex()}')",
    )
    with Ledger(path) as ledger, pytest.raises(BadInput, match=named):
        ledger.get("a")


def test_reading_creates_no_file(path):
    (path.parent / "runs.db-lock").unlink()
    with Ledger(path, readonly=True) as ledger:
        assert ledger.verify("a").ok
    with pytest.raises(BadInput, match="no ledger at"):
        Ledger(path.parent / "missing.db", readonly=True)
    assert list(path.parent.iterdir()) == [path]


def test_rows_that_queue_behind_a_commit_share_the_next_and_a_bad_one_fails_alone(tmp_path):
    def row(run_id):
        return Row(run_id, 1, "step", 1, 0, 0, 1, "add", b"{}", b"")

    def queued(pool, ids):
        with log._database.mutex:
            appends = [pool.submit(log.events.append, [row(run_id)]) for run_id in ids]
            while len(log.events._queue) < len(ids):
                time.sleep(0.001)
        return [type(append.exception()) for append in appends]

    with closing(open_log(tmp_path / "runs.db")) as log, ThreadPoolExecutor(3) as pool:
        statements = []
        log._database.connection().set_trace_callback(statements.append)
        assert queued(pool, "abc") == [NoneType] * 3
        assert (statements[0], statements[-1], statements.count("COMMIT")) == ("BEGIN IMMEDIATE", "COMMIT", 1)
        assert queued(pool, "dae") == [NoneType, RunHeld, NoneType]
        assert log.events.run_ids() == list("abcde")
