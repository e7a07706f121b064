import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from loopledger.engine import BadInput, Ledger, RunHeld, Spend, StorageFailed, effect, emit, stop
from loopledger.engine.history import erasure, forks
from loopledger.engine.journal import Journal
from loopledger.engine.ledger import reader_of
from loopledger.events.storage import erasing
from loopledger.events.storage.chunks import Batch, Source
from loopledger.events.storage.inbox import Message
from loopledger.events.storage.postgres import erasing as postgres_erasing
from loopledger.events.storage.sqlite import erasing as sqlite_erasing
from loopledger.events.storage.sqlite import file, leftovers
from loopledger.tools import export_run, import_run

from ...events.storage.test_log_contract import sql
from ...faults.processes import Child, in_child
from ..phases import doing
from .customers import GONE, KEPT, embed, helper, holding, is_postgres, serve, support, tables

on_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("where", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def sqlite_as_most_builds_have_it(monkeypatch):
    """Debian's overwrites what is deleted, which would hide most leftovers."""
    connect = file.connect

    def plain(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA secure_delete = OFF")
        return db

    monkeypatch.setattr(file, "connect", plain)


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        serve(opened, "a", GONE)
        serve(opened, "b", KEPT)
        yield opened


def ids(found):
    return [each.id for each in found]


def assert_sound(ledger):
    for run in ledger.list():
        assert ledger.verify(run.id).problem is None
    assert ledger.replay(support, "b").ok


def test_no_copy_is_left_while_others_have_the_ledger_open(ledger, where):
    serve(ledger, "c", GONE)
    stores = {"events", "snapshots", "memories", "bank_counts", "tallies", "inbox", "chunks"}
    assert holding(where, GONE) >= stores
    watch = (
        "import sys; from loopledger.engine import Ledger; l = Ledger(sys.argv[1]); print(len(l.list()), flush=True)"
    )
    watch += "; input(); print(len(l.list()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", watch, where], **pipes) as other,
        Ledger(where, readonly=True) as reader,
    ):
        bank = reader.bank(embed=embed)
        assert other.stdout.readline() == "6\n" and GONE in bank.recall(GONE)[0].text
        assert ids(ledger.erase(tags={"customer": GONE})) == ["a", "a/helper-1", "c", "c/helper-1"]
        assert holding(where, GONE) == holding(where, GONE[2:]) == set()
        assert {memory.run_id for memory in bank.recall(GONE, k=9) + bank.list()} == {"b"}
        assert other.communicate("\n")[0] == "2\n"
    assert holding(where, KEPT) >= stores
    assert holding(where, "a/helper-1") - {"runs.db"} == {"events"}
    assert_sound(ledger)


def test_the_earlier_snapshots_of_a_long_run_go_too(where):
    with Ledger(where) as ledger:
        ledger.run(doing(lambda ctx: f"{GONE} {ctx.iteration}", iterations=900), id="long")
        assert "earlier_snapshots" in holding(where, GONE)
        ledger.erase("long")
    assert [name for name, rows in tables(where).items() if "'long'" in repr(rows)] == ["events"]
    assert holding(where, GONE) == set()


def test_the_caches_are_those_that_a_rebuild_makes_and_accounts_do_not_change(ledger, where, tmp_path):
    def caches():
        bank = ledger.bank(embed=embed)
        counts = sql(where, "SELECT scope, name, sum(amount) FROM bank_counts WHERE name NOT LIKE '#c%' GROUP BY 1, 2")
        return bank.recall("refund"), bank.success_rates(), sorted(counts)

    def accounts():
        return [sorted(sql(where, f"SELECT * FROM {table}")) for table in ("accounts", "charges", "reserves")]

    ledger.run(doing(lambda ctx: ctx.call(effect(abs, reserve=0.5), 1), stop.account("team", usd=9, per="day")))
    before, spent = accounts(), ledger.account("team")
    ledger.erase("a")
    after = caches()
    assert after[1] == {KEPT: (1, 1), "refund": (1, 1)} and accounts() == before
    for table in ("accounts", "charges"):
        sql(where, f"DROP TABLE {table}")
    ledger.rebuild()
    assert (caches(), accounts()) == (after, before)
    ledger.backup(tmp_path / "copy.db")
    with Ledger(tmp_path / "copy.db") as copy:
        assert (copy.account("team"), copy.tombstones()) == (spent, ledger.tombstones())
    assert holding(str(tmp_path / "copy.db"), GONE) == set()


def test_a_tombstone_says_what_went_and_names_the_runs_that_recalled_it(ledger, where):
    serve(ledger, "c", KEPT, query=GONE)
    serve(ledger, "d", GONE, query=GONE)
    run, calls = ledger.get("a"), len(list(ledger.calls("a")))
    first, child, *_ = erased = ledger.erase(["a", "d"], by="dana", why="request 7")
    assert ledger.tombstones() == erased
    assert (first.id, first.head, first.seq, first.events) == ("a", run.head, run.seq, run.seq)
    assert (first.by, first.why, first.memories, first.recalled_by) == ("dana", "request 7", 3, ["c"])
    assert first.calls >= calls and abs(first.at - datetime.now(UTC)) < timedelta(minutes=1)
    assert (first.paid, child.paid) == (run.paid, Spend(0.01, 10))
    assert (first.accounts, child.accounts) == ({"team": run.paid}, {"team": child.paid})
    assert_sound(ledger)
    assert ledger.replay(support, "c").ok
    ledger.erase("c")
    assert holding(where, GONE) == set() and ledger.erase("a") == []


def test_a_child_that_recalled_is_named_with_its_caller_so_that_both_can_be_erased(where):
    recalling = doing(lambda ctx: ctx.recall(GONE)[0].text)
    with Ledger(where) as ledger:
        ledger.run(doing(lambda ctx: ctx.remember(GONE) and None), id="a")
        ledger.run(doing(lambda ctx: ctx.child(recalling).state.out, name="caller"), id="b")
        (erased,) = ledger.erase("a")
        assert ids(ledger.erase(erased.recalled_by)) == ["b", "b/one-1"] and holding(where, GONE) == set()


def test_a_cost_that_had_no_reserve_stays_in_the_account_after_a_rebuild(where):
    unreserved = effect(abs, reserve=0, cost=lambda _: 0.25)
    with Ledger(where) as ledger:
        ledger.run(doing(lambda ctx: ctx.call(unreserved, 1), stop.account("team", usd=9, per="day")), id="a")
        assert ledger.erase("a")[0].accounts == {"team": Spend(0.25)}
        ledger.rebuild()
        assert ledger.account("team") == Spend(0.25)


@on_sqlite
def test_the_index_stays_trusted_when_a_new_memory_gets_the_id_of_an_erased_one(where):
    loop = doing(lambda ctx: ctx.remember("it worked", strategy="ask", success=True) and None)
    with Ledger(where) as ledger:
        ledger.run(loop)
        ledger.erase(ledger.run(loop).id)
        ledger.run(loop)
        assert sql(where, "SELECT * FROM index_seal") == [(1,)]


def test_an_imported_run_is_charged_to_no_account_by_its_tombstone(ledger, tmp_path):
    export_run(ledger, "a", tmp_path / "a.jsonl")
    with Ledger(":memory:") as other:
        import_run(other, tmp_path / "a.jsonl")
        assert [each.accounts for each in other.erase("a")] == [{}, {}]
        other.rebuild()
        assert not other.account("team")


@on_sqlite
def test_the_script_in_the_format_still_passes(ledger, where):
    ledger.erase("a")
    page = (Path(__file__).parents[3] / "docs" / "format.md").read_text()
    script = re.search(r"# check_chain.py\n(.*?)```", page, re.S)[1]
    done = subprocess.run([sys.executable, "-c", script, where], capture_output=True, text=True, check=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["a", "a/helper-1", "b", "b/helper-1"]


def test_an_erased_id_is_not_read_run_forked_or_imported(ledger, where, tmp_path):
    ledger.fork("a", "fork")
    for id in ("a", "fork"):
        export_run(ledger, id, tmp_path / id)
    ledger.erase("a", by="dana", why="asked", forks=True, cancel=True)
    before = tables(where)
    for attempt in (
        *(lambda use=use: use("a") for use in (ledger.get, ledger.verify, ledger.calls, ledger.events, ledger.cancel)),
        lambda: ledger.run(support, {"name": GONE}, id="a"),
        lambda: ledger.start(support, {"name": GONE}, id="fork"),
        lambda: ledger.resume(support, "a"),
        lambda: ledger.replay(support, "a"),
        lambda: ledger.send("a", "notes", GONE),
        lambda: ledger.fork("a", "new"),
        lambda: ledger.fork("b", "a"),
        lambda: export_run(ledger, "a", tmp_path / "again"),
        lambda: import_run(ledger, tmp_path / "a"),
        lambda: import_run(ledger, tmp_path / "fork"),
    ):
        with pytest.raises(BadInput, match=r"run '(a|fork)' was erased on [\d-]+ at [\d:]+ UTC by dana \(asked\)"):
            attempt()
    assert tables(where) == before
    assert {call["run_id"] for call in ledger.calls()} <= set(ids(ledger.list())) == {"b", "b/helper-1"}


def test_what_would_harm_another_run_is_refused_by_name_before_anything_changes(ledger, where):
    ledger.start(support, {"name": GONE}, id="waiting", tags={"customer": GONE})
    ledger.fork("a", "fork", tags={"customer": "test"})
    ledger.fork("fork", "served", at=1, redo="look_up")  # parts from `a`, and is served from `fork`
    before = tables(where)
    for options, message in [
        ({}, "say which runs"),
        ({"tags": {}}, "say which runs"),
        ({"id": ["b", "c"]}, "there is no run 'c'"),
        ({"id": "b", "why": None}, "why must be text"),
        ({"before": "last year"}, "before must be a date"),
        ({"id": "b/helper-1"}, "is a child of 'b'"),
        ({"id": ["b", "waiting"]}, "leaves out 'waiting'"),
        ({"tags": {"customer": GONE}, "cancel": True}, r"past: 'fork' \(of 'a'\), 'served' \(of 'a'\)"),
        ({"id": "fork", "cancel": True}, r"past: 'served' \(of 'fork'\)"),
        ({"id": "a", "forks": True}, "leaves out 'fork', 'served'"),
    ]:
        with pytest.raises(BadInput, match=message):
            ledger.erase(**options)
    with Ledger(where, readonly=True) as reader, pytest.raises(BadInput, match="read-only"):
        reader.erase("b")
    assert ledger.erase([]) == ledger.erase("b", tags={"customer": GONE}) == [] and tables(where) == before
    ledger.resume(support, "served")
    assert "served" in ids(ledger.erase(tags={"customer": GONE}, forks=True, cancel=True))
    assert holding(where, GONE) == set()
    assert_sound(ledger)


def test_a_fork_goes_alone_and_age_is_that_of_the_last_event_of_the_run_at_the_top(ledger):
    ledger.start(support, {"name": KEPT}, id="late")
    ledger.fork("b", "fork")
    assert ids(ledger.erase("fork", cancel=True)) == ["fork"]
    between = datetime.fromtimestamp(list(ledger.events("b"))[-1].at / 1e6 - 2e-6, UTC)  # its child ended earlier
    assert ids(ledger.erase(before=between)) == ["a", "a/helper-1"]
    assert_sound(ledger)


def test_a_failed_child_and_a_damaged_run_can_be_erased(ledger, where):
    def call_a_failing_child(ctx):
        with pytest.raises(Exception, match=GONE):
            ctx.child(doing(lambda _: int(GONE)))

    ledger.run(doing(call_a_failing_child), id="caller")
    assert len(ledger.erase("caller")) == 2
    sql(where, "DROP TRIGGER events_append_only ON events" if is_postgres(where) else "DROP TRIGGER events_no_update")
    sql(where, "UPDATE events SET payload = '[' || payload, kind = 'step' WHERE run_id = 'a' AND seq > 3")
    Ledger(where).close()
    assert ids(ledger.erase("a", cancel=True)) == ["a", "a/helper-1"] and holding(where, GONE) == set()


def test_cancel_waits_for_a_run_that_is_going_and_gives_up_on_one_that_hangs(ledger, where, monkeypatch):
    entered, free = threading.Event(), threading.Event()
    loop = doing(
        lambda ctx: ctx.call(effect(lambda _: entered.set() or free.wait(30), name="slow"), GONE), iterations=99
    )
    with ThreadPoolExecutor() as pool, Ledger(where) as other:
        going = pool.submit(other.run, loop, id="going")
        entered.wait(30)
        with monkeypatch.context() as patch, pytest.raises(RunHeld, match="still going in 'going'"):
            patch.setattr(erasure, "BUSY_TIMEOUT", 0)
            ledger.erase(["a", "going"], cancel=True)
        assert ledger.tombstones() == []
        threading.Timer(0.1, free.set).start()
        assert len(ledger.erase(["a", "going"], cancel=True)) == 3
        assert going.result().reason == "cancelled"
    assert holding(where, GONE) == set()


def test_other_runs_go_on_and_the_space_is_used_again(ledger, where):
    for id in "cde":
        serve(ledger, id, GONE)
    done = threading.Event()

    def keep_busy():
        with Ledger(where) as other:
            return [serve(other, f"busy-{n}", KEPT) for n, _ in enumerate(iter(done.is_set, True))]

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            for id in "acde":
                ledger.erase(id)
        finally:
            done.set()
    assert {run.reason for run in busy.result()} == {"max_iterations"} and holding(where, GONE) == set()
    assert_sound(ledger)
    assert ledger.bank().success_rates()["refund"] == (1 + len(busy.result()),) * 2
    if not is_postgres(where):
        size = os.path.getsize(where)
        ledger.erase(tags={"customer": KEPT})
        assert os.path.getsize(where) < size


def test_a_fork_that_races_with_an_erasure_never_loses_its_past(ledger, monkeypatch):
    drafts = erasure.drafts
    with monkeypatch.context() as patch, pytest.raises(BadInput, match="'a' has just been forked as 'early'"):
        patch.setattr(erasure, "drafts", lambda *given: ledger.fork("a", "early") and drafts(*given))
        ledger.erase("a")
    assert ledger.verify("early").ok
    monkeypatch.setattr(forks, "Journal", lambda *given: ledger.erase("b") and Journal(*given))
    with pytest.raises(BadInput, match="'b' has just been erased"):
        ledger.fork("b", "late")
    assert "late" not in ids(ledger.list())


def test_a_reader_is_told_of_an_erasure_that_cuts_it_short(ledger, monkeypatch):
    monkeypatch.setattr("loopledger.events.reader._PAGE", 4)
    events = ledger.events("a")
    next(events)
    ledger.erase("a")
    with pytest.raises(BadInput, match="run 'a' was erased"):
        list(events)


def test_nothing_that_comes_late_is_stored(ledger, where):
    log = reader_of(ledger).log
    ledger.erase("a")
    log.snapshots.put("a", GONE.encode())
    log.chunks.write([Batch(Source(["a"], 0, "call", "name", 1), 1, [GONE])])
    with pytest.raises(BadInput, match="just been erased"):
        log.inbox.put("a", [Message("key", "topic", 1, GONE)], "a")
    assert holding(where, GONE) == set()


def test_a_watcher_misses_no_chunk_when_the_newest_are_erased(ledger, where):
    (newest,) = sql(where, "SELECT max(number) FROM chunks")
    ledger.erase("b")
    ledger.run(doing(lambda ctx: ctx.call(effect(lambda: emit("x"), name="say"))), id="c")
    assert sql(where, "SELECT min(number) FROM chunks WHERE run_id = 'c'")[0] > newest


def test_a_plain_delete_is_refused_before_during_and_after(ledger, where, monkeypatch):
    def refused():
        with pytest.raises((sqlite3.IntegrityError, psycopg.errors.RaiseException), match="append-only"):
            sql(where, "DELETE FROM events")

    with_periods, tries = erasing.with_periods, []
    with ThreadPoolExecutor() as pool:

        def meanwhile(*given):
            tries.append(pool.submit(refused))
            threading.Event().wait(0.05)
            return with_periods(*given)

        monkeypatch.setattr(erasing, "with_periods", meanwhile)
        refused()
        ledger.erase("a")
    assert [each.result() for each in tries] == [None, None]
    refused()
    assert_sound(ledger)


def killed(where, owner, name):
    """Erases `a` in a process that is killed when it comes to this function."""

    def erase():
        setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        Ledger(where).erase("a")

    with Child().start(erase) as child:
        assert child.wait() == -signal.SIGKILL


def test_a_kill_leaves_all_or_nothing_and_the_next_writer_removes_the_bytes(ledger, where):
    before = tables(where)
    killed(where, erasing, "with_periods")  # the copies are deleted, and on SQLite the events too
    assert tables(where) == before
    killed(
        where, postgres_erasing.PostgresErasures if is_postgres(where) else sqlite_erasing.SqliteErasures, "clean_up"
    )
    assert ids(ledger.tombstones()) == ["a", "a/helper-1"]
    assert is_postgres(where) or "runs.db" in holding(where, GONE)
    Ledger(where).close()
    assert holding(where, GONE) == set() and tables(where).keys() == before.keys()
    assert_sound(ledger)


@on_sqlite
def test_a_kill_at_any_statement_of_the_clean_up_is_made_good(ledger, where):
    killed(where, sqlite_erasing.SqliteErasures, "clean_up")
    remove = leftovers.remove
    for word in ("VACUUM", "UPDATE", "wal_checkpoint", "DROP"):

        def open_until(word=word):
            def traced(db):
                db.set_trace_callback(lambda statement: word in statement and os.kill(os.getpid(), signal.SIGKILL))
                remove(db)

            leftovers.remove = traced
            Ledger(where)

        with Child().start(open_until) as child:
            assert child.wait() == -signal.SIGKILL and "leftovers" in tables(where)
    assert ledger.erase("a") == [] and holding(where, GONE) == set()
    assert_sound(ledger)


@on_sqlite
def test_a_reader_that_keeps_the_old_pages_is_reported_and_erasing_again_finishes(ledger, where, monkeypatch):
    monkeypatch.setattr(sqlite_erasing, "BUSY_TIMEOUT", 0)
    with closing(sqlite3.connect(where, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM events").fetchall()
        with pytest.raises(StorageFailed, match=r"bytes are still in the files .* kept a transaction open"):
            ledger.erase("a")
        with Ledger(where) as other:
            assert other.run(helper, {"name": KEPT}).status == "finished"
        reader.execute("COMMIT")
        assert ledger.erase("a") == [] and holding(where, GONE) == set()


@on_sqlite
def test_a_backup_has_none_of_the_bytes_that_still_wait_to_be_removed(ledger, where, tmp_path):
    killed(where, sqlite_erasing.SqliteErasures, "clean_up")
    ledger.backup(copy := str(tmp_path / "copy.db"))
    assert "runs.db" in holding(where, GONE) and holding(copy, GONE) == set()
    with Ledger(copy, readonly=True) as restored:
        assert_sound(restored)


@on_sqlite
def test_a_disk_that_is_too_small_for_the_clean_up_is_not_left_full(ledger, where, monkeypatch):
    killed(where, sqlite_erasing.SqliteErasures, "clean_up")
    size = os.path.getsize(where)

    def erase():
        shutil.disk_usage = lambda _: SimpleNamespace(free=size)
        with Ledger(where) as other:
            assert "leftovers" in tables(where)  # opening does not try what cannot fit
            sql(where, "PRAGMA wal_checkpoint(TRUNCATE)")
            resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, size // 2))
            with pytest.raises(StorageFailed, match=r"bytes are still .* SQLITE_TMPDIR"):
                other.erase("a")
            return os.path.getsize(where + "-wal")

    assert in_child(erase) == 0
    assert ledger.erase("a") == [] and holding(where, GONE) == set()


@on_postgres
@pytest.mark.parametrize("restored_without_grants", [False, True])
def test_erasing_needs_a_grant_of_its_own(where, postgres_server, restored_without_grants):
    role = f"runner_{os.urandom(4).hex()}"
    sql(where, f"CREATE ROLE {role} LOGIN PASSWORD 'runner'")
    for what in ("TABLES", "FUNCTIONS"):
        sql(where, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {what} TO {role}")
    with Ledger(where) as owner:
        serve(owner, "a", GONE)
        if restored_without_grants:
            sql(where, "GRANT EXECUTE ON FUNCTION erase_runs TO PUBLIC")
        assert owner.erase(owner.run(helper, {"name": GONE}).id)
    as_runner = where.replace(f"tests:{postgres_server.password}", f"{role}:runner")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(as_runner, "SELECT erase_runs('{a}', '{1}', '{1}', '{x}', '{x}')")
    with Ledger(as_runner) as runner:
        runner.start(support, {"name": GONE}, id="waiting")
        with pytest.raises(BadInput, match="may not erase") as refusal:
            runner.erase("waiting", cancel=True)
        assert runner.get("waiting").status == "ready"
        sql(where, str(refusal.value).rpartition(": ")[2])
        sql(where, f"REVOKE UPDATE, DELETE, TRUNCATE ON events FROM {role}")
        assert len(runner.erase(["a", "waiting"], cancel=True)) == 3
    assert holding(where, GONE) == set()


@on_postgres
def test_a_ledger_whose_schema_was_renamed_erases_from_itself(ledger, where):
    sql(where, "ALTER SCHEMA public RENAME TO last_year; CREATE SCHEMA public")
    with Ledger(where) as new, Ledger(f"{where}?options=-csearch_path%3Dlast_year") as old:
        serve(new, "a", KEPT)
        old.erase("a")
        assert new.verify("a").ok and ids(old.list()) == ["b/helper-1", "b"]
