"""No commit is lost, and nothing is paid into nothing, whatever a phase or a person does to the ledger's files."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, Damaged, Ledger, Loop, StorageFailed, effect, stop
from loopledger.events.storage.sqlite import database, file, holds, locks
from loopledger.tools import export_run, report
from loopledger.tools.cli import main

from ..events.storage.test_log_contract import sql

ANOTHER_RUN = """
import sys
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, stop
class Empty(BaseModel): ...
loop = Loop("other", state=Empty, stop=[stop.max_iterations(3)])
@loop.phase
def rest(state, ctx): ...
with Ledger(sys.argv[1]) as ledger:
    print(ledger.get("a").status)
    ledger.run(loop)
"""


class Count(BaseModel):
    n: int = 0


def paying(made, at=None, action=None, name="paying"):
    loop = Loop(name, state=Count, stop=[stop.max_iterations(6)])

    @loop.phase
    def pay(state, ctx):
        if state.n == at:
            action()
        ctx.call(effect(made.append, reserve=1), state.n)
        return {"n": state.n + 1}

    return loop


@pytest.fixture
def path(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work" / "runs.db"


def copy_the_folder_and_let_others_come(path, statuses):
    shutil.copytree(path.parent, path.parent.with_name("copy"))
    for _ in range(2):
        statuses.append(subprocess.check_output([sys.executable, "-c", ANOTHER_RUN, path], text=True).strip())


def test_a_phase_that_reads_the_ledgers_folder_loses_neither_its_hold_nor_its_commits(path):
    statuses = []
    with Ledger(path) as ledger:
        ledger.run(paying([], 2, lambda: copy_the_folder_and_let_others_come(path, statuses)), id="a")
    with Ledger(path) as ledger:
        assert (statuses, ledger.get("a").spent.usd, len(ledger.list())) == (["running"] * 2, 6, 3)
    assert main(["verify", "--db", str(path)]) == 0


def test_without_linuxs_locks_that_is_noticed_before_the_next_call(path, monkeypatch):
    for module in (locks, database, holds):
        monkeypatch.setattr(module, "PER_DESCRIPTOR", False)
    made = []
    with Ledger(path) as ledger, pytest.raises(StorageFailed, match="go on from that file"):
        ledger.run(paying(made, 2, lambda: copy_the_folder_and_let_others_come(path, [])), id="a")
    with Ledger(path) as ledger:
        assert (made, ledger.get("a").spent.usd, len(ledger.list())) == ([0, 1], 2, 3)
    assert main(["verify", "--db", str(path)]) == 0


@pytest.mark.parametrize(
    "harm",
    [
        Path.unlink,
        lambda path: path.rename(path.with_name("other.db")),
        lambda path: Path(f"{path}-wal").unlink(),
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.parent.rename(path.parent.with_name("moved")),
    ],
)
def test_a_ledger_that_is_deleted_or_renamed_stops_the_run_and_says_where_the_events_are(path, harm, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(path.parents[1]))
    made = []
    with Ledger(path) as ledger, pytest.raises(StorageFailed) as stopped:
        ledger.run(paying(made, 2, lambda: harm(path)), id="a")
    assert made == [0, 1]
    with Ledger(re.search(r"all in (\S+):", str(stopped.value))[1], create=False) as ledger:
        assert ledger.resume(paying(made), "a").spent.usd == 6
    assert made == [*range(6)]


def cut(where, after):
    drop = "DROP TRIGGER events_append_only ON events" if "://" in where else "DROP TRIGGER events_no_delete"
    sql(where, drop)
    sql(where, f"DELETE FROM events WHERE seq > {after}")


@pytest.mark.parametrize("after", [0, 7])
def test_a_run_that_lost_its_last_events_is_refused_and_can_be_forked(where, after):
    made = []
    with Ledger(where) as ledger:
        events = ledger.run(paying(made), id="a").seq
    cut(where, after)
    with Ledger(where) as ledger:
        for go_on in (lambda: ledger.run(paying(made), id="a"), ledger.rebuild, ledger.rebuild):
            with pytest.raises(Damaged, match=f"events {after + 1} to {events} are missing"):
                go_on()
        assert len(made) == 6 and main(["verify", "--rebuild", "--db", where]) == 1
        if after:
            ledger.fork("a", "b")
            assert ledger.resume(paying(made), "b").state.n == 6


def test_a_well_formed_edit_of_a_snapshot_is_not_believed(path):
    made = []
    with Ledger(path) as ledger:
        ledger.run(paying(made), id="a", steps=3)
    with closing(sqlite3.connect(path)) as db, db:
        version, _, body = db.execute("SELECT body FROM snapshots").fetchone()[0].split(b"\n", 2)
        assert b'"n":3' in body
        body = body.replace(b'"n":3', b'"n":5')
        db.execute("UPDATE snapshots SET body = ?", [b"\n".join([version, sha256(body).hexdigest().encode(), body])])
    with Ledger(path) as ledger:
        assert ledger.fork("a", "b").state == {"n": 3}
        ledger.resume(paying(made), "a")
    assert made == [*range(6)]


def test_verify_of_a_whole_ledger_checks_the_file_itself(path, capsys):
    with Ledger(path) as ledger:
        ledger.run(paying([]), id="a")
    with closing(sqlite3.connect(path)) as db:
        db.executescript("""PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = replace(sql, 'started', 'finished') WHERE name = 'events_openings'""")
    assert main(["verify", "--db", str(path)]) == 1
    assert "the file itself is damaged" in capsys.readouterr().out


def test_a_reader_who_cannot_write_to_the_folder_sees_later_runs(path, monkeypatch):
    with Ledger(path) as ledger:
        ledger.run(paying([]), id="a")
    monkeypatch.setattr(file, "_writable", lambda _: False)  # root can write anywhere
    with Ledger(path, readonly=True) as reader:
        assert len(reader.list()) == 1
        subprocess.run([sys.executable, "-c", ANOTHER_RUN, path], check=True, capture_output=True)
        assert len(reader.list()) == 2


def test_ledgers_backups_and_exports_are_for_their_owner_alone(path):
    mask = os.umask(0)
    try:
        with Ledger(path) as ledger:
            ledger.run(paying([]), id="a")
            ledger.backup(path.with_name("backup.db"))
            export_run(ledger, "a", path.with_name("a.jsonl"))
            assert main(["report", "a", "--db", str(path), "-o", str(path.with_name("a.html"))]) == 0
            assert [each.stat().st_mode & 0o777 for each in path.parent.iterdir()] == [0o600] * 7
            assert report(ledger, "a")
    finally:
        os.umask(mask)


def test_on_windows_there_is_one_clear_line(path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        status = main(["list"])
        with pytest.raises(BadInput, match="WSL"):
            Ledger(path)
    assert (status, capsys.readouterr().err.count("\n")) == (2, 1)


@pytest.mark.parametrize("words", ["show a", "log a --json", "export a -o -", "backup /dev/full/copy.db"])
def test_a_full_output_or_a_failed_backup_is_one_line(path, words):
    with Ledger(path) as ledger:
        ledger.run(paying([]), id="a")
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "loopledger.tools.cli", *words.split(), "--db", path]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode in (1, 2) and re.fullmatch(r"Error: .*\n", done.stderr)


def test_an_endless_bad_import_is_refused_at_its_second_line(path):
    with Ledger(path) as ledger:
        ledger.run(paying([]), id="a")
        export_run(ledger, "a", path.with_name("a.jsonl"))
    line = f"(head -1 a.jsonl; yes) | {sys.executable} -m loopledger.tools.cli import - --db new.db"
    done = subprocess.run(line, shell=True, cwd=path.parent, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "line 2" in done.stderr
