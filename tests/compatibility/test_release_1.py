"""What the first release stored opens whole, verifies, and goes on without paying again for a finished call.

`release_1/record.py` says what each file there is. They are never made again.
"""

import hashlib
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from pydantic import create_model

from loopledger.engine import Ledger
from loopledger.engine.records import count_embedded
from loopledger.loops.grasp import metrics
from loopledger.loops.spearpoint import spearpoint_report
from loopledger.tools import export_run, import_run, report
from loopledger.tools.cli import main

from ..chat_server import chat_server, completion
from ..engine.history.customers import holding, is_postgres
from .release_1 import programs, tenants

FILES = Path(__file__).parent / "release_1"
DIGESTS = {
    "errand-forked.jsonl": "80ecd34b487baed3769dbf22ce6319d6552339b6577ee456fc656734bd324116",
    "gathered-killed.jsonl": "22c70b76357104f743eec6ed4a6e14b3cc87f98f8f752ba1fb3a72a8802f62f8",
    "ledger.db": "9d130bc7e52f7410dcebe8b762f9b2325d914b3bf56e0368408689229275943b",
    "postgres-memories.tsv": "be2eb59c733f51d84e4f3669f2c9fc54332e67143fd189a6f333aa0d7a8814d6",
    "postgres-tallies.tsv": "852192d27523e7d5859613a2817f6b2ee148b19779d4a272c508d616fb8ad6b8",
    "postgres.sql": "5926d2a8adc72a5d961281406cf7c1a1421c4d2452f2a3b218b029d377282086",
    "recorded.json": "faff5684421b4151657a1e67697784847b9ca5ab66af4fd9aed6a5d955479b3e",
    "repository.bundle": "e47151b8720c7905f7beb3831fb5188dff0ad6f96498ef03d50938c8b94128e2",
    "tenants.jsonl": "d0a30de9201e16026f837e9382dcdda10b81ab96d1e00c1b13c2c891ae2e9b14",
}
RUNS = json.loads((FILES / "recorded.json").read_text())
EXPORTED = ["errand-forked", "gathered-killed"]
OF_USERS = [name for name, run in RUNS.items() if run["loop"] not in ("grasp", "refine", "spearpoint", "improve")]
UNFINISHED = [name for name in OF_USERS if RUNS[name]["status"] != "finished"]
IN_FLIGHT = {"gathered-killed": "fetch 2 slow", "paying-killed": "transfer 2"}  # at the kill, and so made again


def old_rows(query):
    with closing(sqlite3.connect(f"{(FILES / 'ledger.db').as_uri()}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def load_into_postgres(url):
    """With no help from today's code, which then meets the tables as the release left them."""
    import psycopg

    with psycopg.connect(url) as db, db.cursor() as cursor:
        cursor.execute((FILES / "postgres.sql").read_text())
        for table in ("events", "snapshots"):
            with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                for row in old_rows(f"SELECT * FROM {table}"):
                    copy.write_row(row)
        for table in ("memories", "tallies"):
            with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                copy.write((FILES / f"postgres-{table}.tsv").read_bytes())
        cursor.execute("SELECT setval(pg_get_serial_sequence('events', 'pos'), max(pos)) FROM events")


@contextmanager
def old_ledger(request):
    """Where a new copy of the ledger is, on the database that the fixture's parameter names."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("release")
    if request.param == "sqlite":
        yield str(shutil.copy(FILES / "ledger.db", folder))
        return
    server = request.getfixturevalue("postgres_server")
    server.sql(f"CREATE DATABASE {folder.name}")
    load_into_postgres(server.url(folder.name))
    yield server.url(folder.name)
    server.sql(f"DROP DATABASE {folder.name} WITH (FORCE)")


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def to_read(request):
    with old_ledger(request) as where:
        Ledger(where).close()  # migrates it, as the first writer after an upgrade would
        yield where


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def to_resume(request):
    """Shared, so only one test may take up each run."""
    with old_ledger(request) as where:
        yield where


@pytest.fixture(params=["sqlite", "postgres"])
def untouched(request):
    with old_ledger(request) as where:
        yield where


@pytest.fixture(scope="module")
def chat_url():
    with chat_server(answer=lambda request: completion(programs.reply_to(request))) as server:
        yield server.url


@pytest.fixture(autouse=True)
def service(monkeypatch):
    for name, value in programs.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(programs, "service", programs.Service())
    return programs.service


@pytest.fixture
def loop_of(chat_url, tmp_path):
    return lambda name: programs.loop_of(name, chat_url, tmp_path / "repository")


def assert_as_recorded(run):
    recorded = RUNS[run.id]
    for field in ("loop", "head", "seq", "status", "reason", "iterations"):
        assert getattr(run, field) == recorded[field], (run.id, field)
    assert (run.spent.usd, run.spent.tokens) == (recorded["usd"], recorded["tokens"])
    assert (run.best and run.best.score) == recorded["best"]
    if run.id in OF_USERS:
        assert run.state["results"] == recorded["results"]


def go_on(ledger, loop, name):
    """Take the run to its end, and check that the record holds and begins as the release left it."""
    run = programs.go_on(ledger, loop, name)
    assert run.status == "finished"
    verification = ledger.verify(name, head=RUNS[name]["head"])
    assert verification.ok, verification
    return run


def made_again(name, calls):
    return [(call, key) for call, key in calls if call in {call for call, _ in RUNS[name]["calls"]}]


def assert_goes_on_as_the_release_did(ledger, loop, name, service):
    run, rest = go_on(ledger, loop, name), RUNS[name]["rest"]
    interrupted = [(call, key) for call, key in RUNS[name]["calls"] if call == IN_FLIGHT.get(name)]
    assert sorted(made_again(name, service.calls)) == sorted(interrupted)
    assert run.reason == rest["reason"]
    if run.reason != "timeout":  # an overdue run may be stopped sooner than the release stopped it
        assert sorted(call for call, _ in service.calls) == rest["calls"]
        assert (run.state.results, run.spent.usd) == (rest["results"], rest["usd"])
    replay = ledger.replay(loop, name)
    assert replay.ok, replay


def test_the_files_are_those_that_the_release_wrote():
    assert {name: hashlib.sha256((FILES / name).read_bytes()).hexdigest() for name in DIGESTS} == DIGESTS


def test_it_opens_whole(to_read):
    with Ledger(to_read) as ledger:
        runs = ledger.list()
        assert [run.id for run in runs] == list(reversed(RUNS))
        for run in runs:
            assert_as_recorded(run)
        for status in ("paused", "waiting", "failed", "interrupted", "finished"):
            expected = {name for name, run in RUNS.items() if run["status"] == status}
            assert {run.id for run in ledger.list(status=status)} == expected
        assert [run.id for run in ledger.list(tags={"kind": "sample"})] == ["errand-forked", "errand-finished"]
        assert ledger.get("errand-waiting").question.text == "Buy it?"
        assert ledger.get("errand-forked").inherited.usd == RUNS["errand-forked"]["usd"]
        assert ledger.bank().success_rates()["shop"] == (8, 8)
        assert ledger.bank().recall("618")[0].text == "The shop gave quote 1 618."


def test_its_calls_add_up_and_are_found_by_tag_before_it_is_migrated(untouched):
    with Ledger(untouched, readonly=True) as ledger:
        calls = list(ledger.calls())
        for run in ledger.list():
            assert sum(round(call["usd"] * 1e9) for call in calls if call["run_id"] == run.id) == run.paid.nanos
        sampled = [call for call in calls if call["tags"].get("kind") == "sample"]
        assert list(ledger.calls(tags={"kind": "sample"})) == sampled != []


def test_a_fork_of_its_run_is_served_from_its_record(untouched, service):
    with Ledger(untouched) as ledger:
        ledger.fork("errand-finished", "again", redo="inspect")
        ledger.resume(programs.errand, "again")
        ledger.answer("again", True)
        run = ledger.resume(programs.errand, "again")
        assert [call for call, _ in service.calls] == ["inspect 1", "inspect 2", "inspect 3"]
        assert run.state.results == RUNS["errand-finished"]["results"]
        assert ledger.verify("again") and ledger.replay(programs.errand, "again")


def test_it_opens_whole_from_its_events_alone(untouched):
    with Ledger(untouched) as ledger:
        ledger.rebuild()
        for name in RUNS:
            assert_as_recorded(ledger.get(name))


def test_a_reader_sees_it_whole_and_leaves_the_file_as_it_was(tmp_path):
    path = Path(shutil.copy(FILES / "ledger.db", tmp_path))
    with Ledger(path, readonly=True) as ledger:
        for name in RUNS:
            assert_as_recorded(ledger.get(name))
    assert hashlib.sha256(path.read_bytes()).hexdigest() == DIGESTS["ledger.db"]


def test_a_reader_recalls_the_same_before_and_after_it_is_migrated(untouched):
    def recalled():
        with Ledger(untouched, readonly=True) as ledger:
            bank = ledger.bank(embed=lambda texts: [[1.0]] * len(texts))
            return bank.recall("quotes 618", 1), bank.list(), count_embedded(bank), ledger.verify("errand-finished").ok

    before = recalled()
    Ledger(untouched).close()
    assert before == recalled() and before[0][0].text == "The shop gave quote 1 618." and before[3]


def test_its_snapshots_still_show_that_a_run_was_cut_short(untouched):
    cut = "DELETE FROM events WHERE run_id = 'errand-paused' AND seq > 12"
    if untouched.startswith("postgresql://"):
        import psycopg

        with psycopg.connect(untouched) as db:
            db.execute(f"ALTER TABLE events DISABLE TRIGGER USER; {cut}")
            db.execute("ALTER TABLE events ENABLE ALWAYS TRIGGER events_append_only")
    else:
        with closing(sqlite3.connect(untouched)) as db:
            db.executescript(f"DROP TRIGGER events_no_delete; {cut}")
    with Ledger(untouched) as ledger:
        assert not ledger.verify("errand-paused").ok
        assert ledger.verify("errand-waiting").ok


@pytest.mark.parametrize("name", RUNS)
def test_each_run_verifies_and_is_shown(to_read, name, capsys):
    with Ledger(to_read, readonly=True) as ledger:
        verification = ledger.verify(name, head=RUNS[name]["head"])
        assert verification.ok, verification
        page = report(ledger, name)
    assert name in page and RUNS[name]["head"][:8] in page
    assert main(["show", name, "--db", to_read]) == 0
    shown = capsys.readouterr().out
    assert name in shown and (RUNS[name]["reason"] or RUNS[name]["status"]) in shown
    assert main(["log", name, "--db", to_read]) == 0
    assert len(capsys.readouterr().out.splitlines()) >= RUNS[name]["seq"]


def test_the_shipped_loops_read_their_old_runs(to_read, loop_of):
    with Ledger(to_read, readonly=True) as ledger:
        for name, recorded in RUNS.items():
            if recorded["loop"] == "grasp":
                found = metrics(ledger.get(name))
                assert {field: getattr(found, field) for field in recorded["metrics"]} == recorded["metrics"]
            if recorded["loop"] == "spearpoint":
                found = spearpoint_report(ledger, name)
                assert (found.best_candidate, found.total_cost_usd) == (recorded["best_candidate"], recorded["usd"])
                assert found.iterations_completed == recorded["iterations"] and "fix_case" in str(found)

        def finished(loop):
            return ledger.get(f"{loop}-finished", loop=loop_of(loop))

        assert finished("grasp").state.grid == programs.SOLUTION
        assert finished("refine").best.state.draft == "Flyer: price address hours phone"
        assert [attempt.confidence for attempt in finished("refine").state.history] == [0.25, 0.5, 0.75, 1]
        assert finished("spearpoint").best.state.candidate == RUNS["spearpoint-finished"]["best_candidate"]
        history = [(attempt.outcome, attempt.score) for attempt in finished("improve").state.history]
        assert history == [("baseline", 9), ("kept", 8), ("kept", 7)]


@pytest.mark.parametrize("name", OF_USERS)
def test_a_users_run_replays(to_read, name, loop_of, service):
    with Ledger(to_read, readonly=True) as ledger:
        replay = ledger.replay(loop_of(name), name)
    assert replay.ok, replay
    assert not service.calls


@pytest.mark.parametrize("name", UNFINISHED)
def test_a_users_run_goes_on_without_paying_again(to_resume, name, loop_of, service):
    with Ledger(to_resume) as ledger:
        assert_goes_on_as_the_release_did(ledger, loop_of(name), name, service)


def test_a_masked_key_still_matches_after_it_is_rotated(tmp_path, service, monkeypatch):
    monkeypatch.setenv("SAMPLE_API_KEY", "sk-dummy-3Lw6Ed9Ou2Sj5Xb8Gn1z")
    with Ledger(shutil.copy(FILES / "ledger.db", tmp_path)) as ledger:
        assert_goes_on_as_the_release_did(ledger, programs.masked_keys, "masked_keys-killed", service)


@pytest.mark.parametrize("loop", ["errand", "unreserved", "overdue", "grasp", "refine", "spearpoint"])
def test_a_finished_run_is_returned_as_it_is(to_resume, loop, loop_of, service):
    name = f"{loop}-finished"
    with Ledger(to_resume) as ledger:
        assert ledger.resume(loop_of(name), name).head == RUNS[name]["head"]
    assert not service.calls


def test_grasp_goes_on_from_its_recorded_settings(to_resume, capsys):
    assert main(["resume", "grasp-paused", "--db", to_resume, "--yes", "--json"]) == 0
    run = json.loads(capsys.readouterr().out)
    assert (run["reason"], run["state"]["grid"]) == ("solved", programs.SOLUTION)
    assert main(["verify", "grasp-paused", "--db", to_resume, "--head", RUNS["grasp-paused"]["head"]]) == 0


def go_on_with_shipped(where, loop, name, service):
    """Its method may have changed, and with it the calls that are still to come. But none may be an old one."""
    with Ledger(where) as ledger:
        run = go_on(ledger, loop, name)
    assert not made_again(name, service.calls)
    return run


def test_grasp_goes_on_with_the_advice_that_it_paid_for(to_resume, loop_of, service):
    name = "advised_grasp-killed"
    run = go_on_with_shipped(to_resume, loop_of(name), name, service)
    assert (run.reason, run.state.grid) == ("solved", programs.SOLUTION)
    assert run.spent.usd == pytest.approx(RUNS[name]["usd"] + 0.01 * len(service.calls))


@pytest.mark.parametrize("name", ["refine-killed", "refine_by_chat-killed"])
def test_refine_goes_on_with_the_draft_that_it_paid_for(to_resume, name, loop_of, service):
    run = go_on_with_shipped(to_resume, loop_of(name), name, service)
    assert run.reason == "threshold_met"
    assert [attempt.confidence for attempt in run.state.history] == [0.25, 0.5, 0.75, 1]
    assert [call.split()[0] for call, _ in service.calls].count("validate") == 2 and len(service.calls) == 3


@pytest.mark.parametrize("name", ["spearpoint-killed", "spearpoint-killed-later"])
def test_spearpoint_goes_on_with_the_attempts_that_it_paid_for(to_resume, name, loop_of, service):
    run = go_on_with_shipped(to_resume, loop_of(name), name, service)
    assert run.spent.usd == pytest.approx(RUNS[name]["usd"] + 0.01 * len(service.calls)) and run.spent.usd <= 2
    assert run.best.state.candidate["shorten"] is None  # no task passes otherwise
    with Ledger(to_resume, readonly=True) as ledger:
        found = spearpoint_report(ledger, name)
    assert found.best_candidate == run.best.state.candidate
    assert sum(row["attempts"] for row in found.trials) == len(RUNS[name]["calls"]) + len(service.calls)
    assert not any(row["score"] for row in found.trials)  # real passes, and no stand-ins


def test_improve_goes_on_with_the_proposal_that_it_paid_for(to_resume, loop_of, service, tmp_path, monkeypatch):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path / "repository", *arguments], text=True)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # or copies of the run would wait for each other's worktree
    (tmp_path / "repository").mkdir()
    git("init", "-q", "-b", "unborn")
    git("fetch", "-q", FILES / "repository.bundle", "refs/*:refs/*")
    git("switch", "-q", "main")

    run = go_on_with_shipped(to_resume, loop_of("improve"), "improve-killed", service)
    assert (tmp_path / "proposals").read_text() == "propose from 7 lines\n"
    assert (run.reason, run.best.score, run.spent.usd) == ("max_iterations", 6, 0.75)
    assert len(git("show", "loopledger/improve-killed:notes.txt").splitlines()) == 6


@pytest.mark.parametrize("name", EXPORTED)
def test_an_export_is_imported_whole_and_goes_on(where, name, loop_of, service):
    assert import_run(where, FILES / f"{name}.jsonl", head=RUNS[name]["head"]).added == RUNS[name]["seq"]
    with Ledger(where) as ledger:
        assert_as_recorded(ledger.get(name))
        assert name in report(ledger, name)
        assert_goes_on_as_the_release_did(ledger, loop_of(name), name, service)


@pytest.mark.parametrize("name", EXPORTED)
def test_an_old_run_is_exported_with_the_events_that_the_release_exported(to_read, name, tmp_path):
    def events(path):
        return [json.loads(line) for line in path.read_text().splitlines()[1:]]

    with Ledger(to_read, readonly=True) as ledger:
        export_run(ledger, name, tmp_path / "again.jsonl")
    assert events(tmp_path / "again.jsonl") == events(FILES / f"{name}.jsonl")


def test_a_users_run_goes_on_after_its_models_gain_fields(untouched, loop_of, service, monkeypatch):
    item = create_model("Item", name=str, quantity=(int, 1), gift=(bool, False))
    order = create_model("Order", number=int, items=list[item], note=(str | None, None), rush=(bool, False))
    monkeypatch.setattr(programs, "Item", item)
    monkeypatch.setattr(programs, "Order", order)
    with Ledger(untouched) as ledger:
        assert_goes_on_as_the_release_did(ledger, loop_of("ordering-killed"), "ordering-killed", service)


def test_calls_that_differ_only_in_a_credential_keep_their_own_results(where):
    import_run(where, FILES / "tenants.jsonl")
    with Ledger(where) as ledger:
        ledger.answer("tenants", True)
        run = ledger.resume(tenants.loop, "tenants")
    assert run.state.results == ["first", "second"] * 2 + ["second", "first"] * 2
    assert not tenants.made


def test_its_runs_can_be_erased_with_what_it_left_in_free_pages(untouched):
    word = "xq9leftover"
    if not is_postgres(untouched):
        with closing(sqlite3.connect(untouched, isolation_level=None)) as db:
            db.execute("PRAGMA secure_delete = OFF")
            db.execute("INSERT INTO snapshots VALUES ('older', ?)", [word * 5000])
            db.execute("DELETE FROM snapshots WHERE run_id = 'older'")
        assert holding(untouched, word)
    with Ledger(untouched) as ledger:
        erased = ledger.erase([name for name in RUNS if name.startswith("errand")], cancel=True)
        assert erased[0].head == RUNS["errand-finished"]["head"]
        assert ledger.erase("grasp-finished")[0].recalled_by == ["advised_grasp-killed", "grasp-paused"]
        assert holding(untouched, word) == set() and "shop" not in ledger.bank().success_rates()
        assert all(ledger.verify(run.id).ok for run in ledger.list())
