"""The step from the first release's tables to today's: under a crash, in a race, and beside that release."""

import fcntl
import hashlib
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from loopledger.engine import BadInput, Ledger, RunHeld
from loopledger.tools.cli import main

from ..events.storage.test_log_contract import sql
from .release_1 import programs
from .test_release_1 import RUNS, assert_as_recorded, old_rows, service, untouched  # noqa: F401

# ruff: noqa: F811

on_sqlite = pytest.mark.parametrize("untouched", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("untouched", ["postgres"], indirect=True)

OPEN = "import sys; from loopledger.engine import Ledger; print(flush=True); input(); Ledger(sys.argv[1]).close()"
KILLED_WHILE_INDEXING = """
import os
from loopledger.events.storage.postgres import index as postgres
from loopledger.events.storage.sqlite import index as sqlite
postgres.entries = sqlite.entries = lambda *_: os.kill(os.getpid(), 9)
"""


def version(where):
    if where.startswith("postgresql://"):
        return int(sql(where, "SELECT obj_description('events'::regclass)")[0][0].split()[1])
    return sql(where, "PRAGMA user_version")[0][0]


def assert_whole(where):
    with Ledger(where) as ledger:
        assert ledger.bank().success_rates()["shop"] == (8, 8)
        for name in RUNS:
            assert_as_recorded(ledger.get(name))
    assert version(where) == 2
    for query in ("SELECT pos, hash, payload FROM events", "SELECT run_id, body FROM snapshots"):
        assert sorted(sql(where, query)) == sorted(old_rows(query))


def opener(where, before=""):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", before + OPEN, where], **pipes)
    process.stdout.readline()
    return process


@contextmanager
def held_by_the_release(where, run_id):
    """With the lock that its runners take."""
    if where.startswith("postgresql://"):
        import psycopg

        key = int(hashlib.sha256(f"public:{run_id}".encode()).hexdigest()[:15], 16)
        with psycopg.connect(where, autocommit=True) as db:
            db.execute("SELECT pg_advisory_lock(%s)", [key])
            yield
            db.execute("SELECT pg_advisory_unlock_all()")
        return
    byte = 1 + int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:5])
    lock = f"import fcntl; f = open({where + '-lock'!r}, 'w'); fcntl.lockf(f, {fcntl.LOCK_EX}, 1, {byte})\n"
    with opener(where, lock) as holder:
        yield
        holder.kill()


def test_a_crash_in_the_middle_leaves_the_old_ledger_and_the_next_try_succeeds(untouched):
    with opener(untouched, KILLED_WHILE_INDEXING) as process:
        process.communicate("\n")
    assert (process.returncode, version(untouched)) == (-signal.SIGKILL, 1)
    assert sql(untouched, "SELECT count(*) FROM memories") == old_rows("SELECT count(*) FROM memories")
    assert_whole(untouched)


def test_processes_that_race_all_open_it(untouched):
    processes = [opener(untouched) for _ in range(4)]
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0] * 4
    assert_whole(untouched)


def test_it_waits_until_the_release_holds_no_run_and_can_be_read_meanwhile(untouched):
    with held_by_the_release(untouched, "gathered-killed"):
        with pytest.raises(RunHeld, match="an older loopledger is running a run"):
            Ledger(untouched)
        with Ledger(untouched, readonly=True) as ledger:
            assert ledger.get("gathered-killed").status == "running"
            assert ledger.bank().success_rates()["shop"] == (8, 8)
        assert version(untouched) == 1
    assert_whole(untouched)


@on_sqlite
def test_a_version_that_was_set_back_is_put_right_while_runs_are_held(untouched):
    Ledger(untouched).close()
    sql(untouched, "PRAGMA user_version = 1")
    with held_by_the_release(untouched, "another"):
        assert_whole(untouched)


@on_sqlite
def test_a_reader_of_an_old_file_follows_what_is_written_before_and_after_the_migration(untouched):
    (last,) = old_rows("SELECT * FROM events ORDER BY pos DESC LIMIT 1")
    with closing(sqlite3.connect(untouched, isolation_level=None)) as release:
        release.executescript(f"DROP TRIGGER events_no_delete; DELETE FROM events WHERE pos = {last[0]}")
        with Ledger(untouched, readonly=True) as reader:
            assert list(reader.events(last[1]))[-1].seq == last[2] - 1
            release.execute(f"INSERT INTO events VALUES ({', '.join('?' * len(last))})", last)
            assert list(reader.events(last[1]))[-1].seq == last[2]
            with Ledger(untouched) as writer:
                writer.cancel("errand-paused")
            assert reader.get("errand-paused").reason == "cancelled"


@on_postgres
def test_a_role_that_cannot_migrate_is_told_who_can_and_keeps_its_rights(untouched, postgres_server):
    tables = "requests, memories, tallies, snapshots"
    sql(untouched, "CREATE ROLE old_runner LOGIN PASSWORD 'runner'")
    sql(untouched, f"GRANT SELECT, INSERT ON events TO old_runner; GRANT ALL ON {tables} TO old_runner")
    as_runner = untouched.replace(f"tests:{postgres_server.password}", "old_runner:runner")
    with pytest.raises(BadInput, match="belong to the role tests: as that role, run `loopledger verify --rebuild`"):
        Ledger(as_runner)
    sql(untouched, "DROP TABLE requests")
    assert main(["verify", "--rebuild", "--db", untouched]) == 0
    with Ledger(as_runner) as ledger:
        assert programs.go_on(ledger, programs.loop_of("errand", "", None), "errand-paused").status == "finished"
