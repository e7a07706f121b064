"""Many real processes on one ledger."""

import fcntl
import os
import sqlite3
import time
from contextlib import closing
from contextvars import Context
from functools import partial
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.events.errors import BadInput, RunHeld
from loopledger.events.storage.sqlite import file
from loopledger.events.storage.sqlite.locks import LockFile

from .counting import counting, sql, uninterrupted
from .processes import in_child, together


@pytest.fixture
def path(tmp_path):
    uninterrupted()  # so that each child finds everything imported
    return tmp_path / "runs.db"


def test_32_processes_open_one_new_ledger_beside_readers_and_lose_nothing(path):
    def write(name):
        with Ledger(path) as ledger:
            return ledger.run(counting(), id=name, bank=name).head

    def read():
        deadline, finished = time.monotonic() + 120, 0
        while finished < 32 and time.monotonic() < deadline:
            try:
                with Ledger(path, readonly=True) as ledger:
                    runs = ledger.list(limit=2)
                    assert [ledger.verify(run.id).problem for run in runs] == [None] * len(runs)
                    assert {run.status for run in runs} <= {"running", "finished"}
                    finished = len(ledger.list("finished"))
            except BadInput as error:
                assert not finished and "start a run there first" in str(error)
            time.sleep(0.01)

    names = [f"run-{n}" for n in range(32)]
    heads = together([*(partial(write, name) for name in names), read, read])
    with Ledger(path) as ledger:
        assert [ledger.verify(name).head for name in names if ledger.verify(name).ok] == heads[:32]
        assert [ledger.get(name).state for name in names] == [uninterrupted().model_dump()] * 32
    assert sql(path, "SELECT count(*), max(pos) FROM events") == [(32 * 14, 32 * 14)]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_8_processes_resume_one_run_and_each_phase_runs_once(path, tmp_path):
    def during(n):
        with (tmp_path / "phases").open("a") as phases:
            phases.write(f"{n}\n")

    def resume():
        with Ledger(path) as ledger:
            while True:
                try:  # two steps at a time, so that the run changes hands
                    if ledger.resume(counting(30, during), "a", steps=2).status == "finished":
                        return
                except RunHeld as error:
                    assert "already running" in str(error)  # by the hold, and not later by the key
                time.sleep(0.002)

    with Ledger(path) as ledger:
        ledger.start(counting(30, during), id="a")
    together([resume] * 8)
    assert (tmp_path / "phases").read_text().split() == [str(n) for n in range(30)]
    with Ledger(path) as ledger:
        assert (ledger.get("a").state, ledger.verify("a").ok) == (uninterrupted(30).model_dump(), True)


def test_readers_never_get_a_runner_refused(path, tmp_path):
    def run():
        try:
            for _ in range(40):
                with Ledger(path) as ledger:
                    ledger.resume(counting(100), "a", steps=1)
        finally:
            (tmp_path / "done").touch()

    def read(readonly):
        while not (tmp_path / "done").exists():
            with Ledger(path, readonly=readonly) as ledger:
                assert {ledger.get("a").status for _ in range(5)} <= {"ready", "running", "paused"}

    with Ledger(path) as ledger:
        ledger.start(counting(100), id="a")
    together([run, partial(read, True), partial(read, False)])
    with Ledger(path) as ledger:
        assert ledger.get("a").iterations == 40


def test_a_reader_in_the_middle_of_a_transaction_does_not_hold_up_a_runner(ledger, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM events").fetchall()
        assert ledger.run(counting(), id="a").state == uninterrupted()


def test_the_key_fences_a_second_runner_that_got_in_because_the_lock_file_was_deleted(ledger, path):
    def usurp(n):
        if n == 1:
            Path(f"{path}-lock").unlink()
            in_child(Context().run, lambda: Ledger(path).resume(counting(), "a").reason)

    with pytest.raises(RunHeld, match="another runner has written"):
        ledger.run(counting(during=usurp), id="a")
    assert (ledger.get("a").state, ledger.verify("a").ok) == (uninterrupted().model_dump(), True)


def test_every_commit_and_checkpoint_is_made_under_the_lock_that_closes_the_checkpoint_race(path, monkeypatch):
    """The race cannot be provoked at will, so this checks its cure. SQLite checkpoints only in a commit or a close."""
    locked, seen = set(), {}

    def locker(self, kind, start, *more, real=LockFile.locker, **how):
        def lock():
            real(self, kind, start, *more, **how)()
            if start == 0:
                (locked.discard if kind == fcntl.F_UNLCK else locked.add)(self.key[1])

        return lock

    def note(statement):
        if not statement.startswith(("SELECT", "--")) and ("PRAGMA" not in statement or "wal" in statement.lower()):
            seen.setdefault(os.stat(f"{path}-lock").st_ino in locked, set()).add(statement.partition("(")[0][:21])

    class Watched(sqlite3.Connection):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.set_trace_callback(note)

        def close(self):
            note("close")
            super().close()

    monkeypatch.setattr(LockFile, "locker", locker)
    monkeypatch.setattr(file.sqlite3, "connect", partial(sqlite3.connect, factory=Watched))
    with Ledger(path) as ledger:
        ledger.run(counting(during=lambda n: n == 1 and ledger.pause("a")), id="a")
        ledger.rebuild()
        in_child(int)
        ledger.resume(counting(), "a")
    assert seen.keys() == {True}
    assert seen[True] >= {"COMMIT", "INSERT INTO events VA", "PRAGMA wal_checkpoint", "close"}
