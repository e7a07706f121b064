"""The disk, the file and the process go wrong. Each gives a clear error or the right result, and loses no commit."""

import multiprocessing
import os
import random
import resource
import subprocess
import tempfile
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import pytest

from loopledger.engine import Ledger, LedgerError, Loop, stop
from loopledger.engine.ledger import reader_of
from loopledger.events.errors import BadInput, RunHeld, StorageFailed

from .counting import Count, counting, uninterrupted
from .processes import Child, in_child


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def ends_well(path, upto=4):
    with Ledger(path) as ledger:
        assert ledger.run(counting(upto), id="a").state == uninterrupted(upto)
        assert ledger.verify("a").problem is None


def crashed(path, at=2):
    """Leave run `a` as a process that died does, with its commits in the `-wal` file."""
    with Child().start(lambda: Ledger(path).run(counting(during=lambda n: n == at and os._exit(9)), id="a")) as child:
        assert child.wait() == 9


@pytest.mark.parametrize("pages", [0, 2, 5, 9])
def test_a_full_disk_stops_the_run_and_it_resumes_when_there_is_room(ledger, path, pages):
    ledger.start(counting(), id="a")
    db, steps = reader_of(ledger).log._database.connection(), []
    db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0] + pages}")
    with pytest.raises(StorageFailed, match=r"disk is full\. All that was committed is safe"):
        ledger.resume(counting(size=12_000), "a", on_step=lambda run: steps.append(run.head))
    assert (ledger.get("a").status, ledger.get("a").iterations) == ("interrupted", len(steps))
    assert ledger.verify("a", *steps[-1:]).ok
    db.execute("PRAGMA max_page_count = 100000")
    assert ledger.resume(counting(), "a").state == uninterrupted()


@pytest.mark.parametrize("limit", [0, 3_000, 40_000, 70_000, 130_000, 190_000])
def test_a_write_that_fails_halfway_loses_nothing_that_was_committed(path, limit):
    def run():
        steps = []
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(StorageFailed, match="All that was committed is safe"), Ledger(path) as ledger:
            ledger.run(counting(12), id="a", on_step=lambda run: steps.append(run.head))
        return steps

    steps = in_child(run)
    with Ledger(path) as ledger:
        assert all(ledger.verify("a", head).ok for head in steps)
    ends_well(path, 12)


def test_a_phase_cannot_swallow_a_failed_write_and_go_on_paying(ledger):
    db, made = reader_of(ledger).log._database.connection(), []
    loop = Loop("stubborn", state=Count, stop=[stop.max_iterations(1)])

    def pay(n):
        made.append(n)
        db.execute("PRAGMA max_page_count = 1")
        return "x" * 100_000

    @loop.phase
    def insist(state, ctx):
        for n in range(3):
            with suppress(Exception):
                ctx.call(pay, n)

    with pytest.raises(StorageFailed, match="disk is full"):
        ledger.run(loop, id="a")
    assert (made, ledger.get("a").iterations) == ([0], 0)


@pytest.mark.parametrize("wal", [False, True], ids=["closed", "crashed"])
@pytest.mark.parametrize("protected", ["file", "folder", "both"])
def test_a_read_only_ledger_can_be_read_and_refuses_a_run_by_name(protected, wal):
    def as_an_ordinary_user():
        if os.geteuid() == 0:  # whom no permission stops
            os.setuid(65534)
        with pytest.raises(BadInput, match="read-only"):
            Ledger(path)
        with Ledger(path, readonly=True) as ledger:
            return ledger.get("a").status, ledger.verify("a").ok, len(ledger.bank().recall("counted"))

    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        path = Path(folder, "runs.db")
        with Ledger(path) as ledger:
            ledger.run(counting(), id="a", steps=1 if wal else 2)
            ledger.verify("a")  # which imports, while that is still allowed, all that the child needs
        if wal:
            crashed(path)
        for file in path.parent.iterdir():
            file.chmod(0o666 if protected == "folder" else 0o444)
        path.parent.chmod(0o777 if protected == "file" else 0o555)
        assert in_child(as_an_ordinary_user) == ["interrupted" if wal else "paused", True, 2]
        path.parent.chmod(0o700)
        for file in path.parent.iterdir():
            file.chmod(0o644)
        ends_well(path)


def test_a_wal_that_cannot_be_read_in_a_read_only_folder_is_not_passed_over():
    def read():
        if os.geteuid() == 0:
            os.setuid(65534)
        with pytest.raises(StorageFailed, match="copy it and its -wal file"):
            Ledger(path, readonly=True)

    with tempfile.TemporaryDirectory() as folder:
        crashed(path := Path(folder, "runs.db"))
        os.unlink(f"{path}-shm")
        os.chmod(folder, 0o555)
        in_child(read)


def damaged_copies(whole, count, seed=0):
    chance = random.Random(seed)
    for _ in range(count):
        at = chance.randrange(len(whole))
        page, byte = at - at % 4096, chance.choice([at, at - at % 4096 + chance.randrange(40)])
        yield chance.choice(
            [
                whole[: max(at, 2)],
                whole[:page] + bytes(4096) + whole[page + 4096 :],
                whole[:at] + chance.randbytes(64) + whole[at + 64 :],
                whole[:byte] + bytes([whole[byte] ^ 1 << chance.randrange(8)]) + whole[byte + 1 :],
            ]
        )


def test_a_truncated_or_garbled_file_gives_a_clear_error_or_the_right_result(path):
    with Ledger(path) as ledger:
        ledger.run(counting(12), id="a", steps=10)
        before = ledger.get("a")
    end, refused = uninterrupted(12), 0
    for number, content in enumerate(damaged_copies(path.read_bytes(), 120)):
        (copy := path.with_name(f"{number}.db")).write_bytes(content)
        try:
            with Ledger(copy) as ledger:
                report = ledger.verify("a")
                assert not report.ok or report.head == before.head, number
                assert [(run.head, run.state) for run in ledger.list()] in ([], [(before.head, before.state)]), number
                ledger.bank().recall("counted")
                if not report.ok:
                    ledger.rebuild()
                assert ledger.resume(counting(12), "a").state.n == end.n, number
        except LedgerError:
            refused += 1
        copy.unlink()
    assert 0 < refused < number


def test_a_file_cut_to_nothing_does_not_take_its_wal_with_it(path):
    crashed(path)
    whole, wal = path.read_bytes(), Path(f"{path}-wal").read_bytes()
    path.write_bytes(b"")
    for readonly in (False, True):
        with pytest.raises(StorageFailed, match="cut to nothing"):
            Ledger(path, readonly=readonly)
    assert Path(f"{path}-wal").read_bytes() == wal
    path.write_bytes(whole)
    ends_well(path)


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_a_torn_wal_gives_an_earlier_commit_that_resumes(path, kept):
    crashed(path, at=3)
    os.truncate(f"{path}-wal", int(os.path.getsize(f"{path}-wal") * kept))
    ends_well(path)


def test_a_copy_without_its_wal_is_a_sound_ledger_with_every_run_that_had_finished(ledger, path):
    def copied(name):
        subprocess.run(["cp", path, path.with_name(name)], check=True)
        return Ledger(path.with_name(name), readonly=True)

    with copied("new.db") as copy:
        assert copy.list() == []
    done = ledger.run(counting(), id="done", bank="another")
    head = ledger.run(counting(), id="a", steps=1).head
    with copied("later.db") as copy:
        assert copy.verify("done", done.head).ok
        with pytest.raises(BadInput, match="no run 'a'"):
            copy.verify("a", head)
    ends_well(path.with_name("later.db"))


def test_a_ledger_deleted_while_open_takes_no_more_runs(ledger, path):
    path.unlink()
    with pytest.raises(StorageFailed, match="moved, replaced or deleted"):
        ledger.run(counting(), id="a")


@pytest.mark.parametrize("jump", [-86_400 * 365 * 70, -3600, 86_400])
def test_a_clock_that_jumps_changes_neither_the_order_nor_the_timeout(ledger, monkeypatch, jump):
    def during(n, real=time.time_ns):
        monkeypatch.setattr(time, "time_ns", lambda: real() + n % 2 * jump * 10**9)

    ledger.run(counting(during=during), id="a", stop=[stop.timeout(1800)], steps=2)
    ledger.start(counting(), id="later")
    run = ledger.resume(counting(during=during), "a")
    assert (run.reason, run.state, ledger.verify("a").ok) == ("max_iterations", uninterrupted(), True)
    active = [event.active for event in ledger.events("a")]
    assert active == sorted(active) and 0 < run.seconds < 1800
    assert [run.id for run in ledger.list()] == ["later", "a"]


@pytest.mark.parametrize("alias", ["link.db", "linked/runs.db", "./real/runs.db", "linked/../real/runs.db"])
def test_every_path_to_a_ledger_shares_its_holds_and_its_commits(tmp_path, alias):
    def intrude():
        with chdir(tmp_path), Ledger(alias) as other:
            with pytest.raises(RunHeld):
                other.resume(loop, "a")
            seen.append((other.get("a").status, other.get("a").iterations))

    (tmp_path / "real").mkdir()
    (tmp_path / "linked").symlink_to("real")
    (tmp_path / "link.db").symlink_to("real/runs.db")
    seen, loop = [], counting(2, lambda n: (intrude(), in_child(intrude)))
    with Ledger(tmp_path / "real/runs.db") as ledger:
        ledger.run(loop, id="a")
    assert seen == [("running", 0), ("running", 1)]
    assert sorted(os.listdir(tmp_path)) == ["link.db", "linked", "real"]


def test_a_relative_path_outlives_a_change_of_folder_and_a_fork(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with Ledger("runs.db") as ledger:
        run = ledger.run(counting(during=lambda n: (os.chdir(tmp_path / "elsewhere"), in_child(int))), id="a")
    assert (len(run.history), os.listdir()) == (4, [])
    ends_well(tmp_path / "runs.db")


def test_a_forked_child_can_use_its_parents_ledger_for_runs_of_its_own(ledger, path):
    def child(n):
        ledger.run(counting(), id=f"child-{n}", bank=f"bank-{n}")
        ledger.close()

    def during(n):
        process = multiprocessing.get_context("fork").Process(target=child, args=(n,))
        process.start()
        process.join()

    assert ledger.run(counting(during=during), id="a").state == uninterrupted()
    assert [ledger.verify(run.id).ok for run in ledger.list("finished")] == [True] * 5


@pytest.mark.parametrize("child_fails", [False, True])
def test_a_forked_child_that_strays_back_into_the_runner_writes_nothing(path, child_fails):
    def during(n):
        if n == 1 and (pid := os.fork()):
            os.waitpid(pid, 0)
        elif n == 1 and child_fails:
            raise OSError("exec failed")

    def run():
        parent = os.getpid()
        try:
            return Ledger(path).run(counting(during=during), id="a").reason
        except RunHeld:
            assert os.getpid() != parent
            os._exit(0)

    assert in_child(run) == "max_iterations"
    ends_well(path)


def test_ledgers_open_in_one_thread_while_another_forks(tmp_path):
    errors = []

    def opening():
        try:
            for n in range(40):
                with Ledger(tmp_path / f"{n % 2}.db") as ledger:
                    ledger.list()
        except Exception as error:
            errors.append(error)

    (thread := threading.Thread(target=opening)).start()
    while thread.is_alive():
        in_child(int)
    assert errors == []
