"""What only a server brings: broken connections, commits out of order, roles and passwords."""

import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, LedgerError, Loop, effect, stop
from loopledger.events.errors import BadInput, RunHeld, StorageFailed

psycopg = pytest.importorskip("psycopg")


class Count(BaseModel):
    n: int = 0


def counting(limit=3, note=None):
    """Each step calls `ctx.deps` with the count, if there is one."""
    loop = Loop("counting", state=Count, stop=[stop.max_iterations(limit)])

    @loop.phase
    def add(state, ctx):
        if ctx.deps:
            ctx.deps(state.n)
        if note:
            ctx.remember(f"{note} {ctx.run_id} {state.n}", strategy=ctx.run_id, success=True)
        return {"n": state.n + 1}

    return loop


def at(count, action):
    return lambda n: n == count and action()


def kinds(ledger, run_id):
    return " ".join(event.kind for event in ledger.events(run_id))


class Wire:
    """A relay to the server that can break at a chosen moment. The server's side stays open, as if a cable were cut."""

    def __init__(self, server, url):
        self.listener, self.port = socket.create_server(("127.0.0.1", 0)), server.port
        self.url = url.replace(f":{server.port}/", f":{self.listener.getsockname()[1]}/") + "?sslmode=disable"
        self.sockets, self.plan = [self.listener], None
        threading.Thread(target=self.serve, daemon=True).start()

    def cut(self, marker, *, delivered, meanwhile=bool):
        """Break when `marker` is next sent: before the server has it, or once the server has answered."""
        self.plan = marker, delivered, meanwhile

    def serve(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [client, server]
                fate = []
                for work in (self.upward, self.downward):
                    threading.Thread(target=work, args=(client, server, fate), daemon=True).start()

    def upward(self, client, server, fate):
        with suppress(OSError):
            while data := client.recv(65536):
                if self.plan and self.plan[0] in data:
                    (_, delivered, meanwhile), self.plan = self.plan, None
                    fate.append(delivered and meanwhile)
                    if delivered:
                        return server.sendall(data)
                    meanwhile()
                    return client.shutdown(socket.SHUT_RDWR)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)
        return None

    def downward(self, client, server, fate):
        with suppress(OSError):
            while (data := server.recv(65536)) and not fate:
                client.sendall(data)
            if all(fate):
                for meanwhile in fate:
                    meanwhile()
                client.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def wire(postgres_server, postgres_url):
    relay = Wire(postgres_server, postgres_url)
    yield relay
    for each in relay.sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


@pytest.fixture
def db(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


def drop_holders(db):
    db.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE locktype = 'advisory'")


@pytest.mark.parametrize("delivered", [True, False])
@pytest.mark.parametrize(("marker", "note"), [(b'"next":"add"', None), (b"COMMIT", "seen")])
def test_a_step_is_written_once_whether_or_not_its_commit_outlived_the_connection(wire, delivered, marker, note):
    seen = []

    def step(n):
        seen.append((n, other.get("r").status))
        if n == 1:
            wire.cut(marker, delivered=delivered)

    with Ledger(wire.url) as ledger, Ledger(wire.url) as other:
        assert ledger.run(counting(note=note), id="r", deps=step).state.n == 3
        assert (wire.plan, seen) == (None, [(0, "running"), (1, "running"), (2, "running")])
        assert kinds(other, "r") == "started step step step finished"
        assert other.verify("r").ok
        assert other.bank().success_rates() == ({"r": (3, 3)} if note else {})


@pytest.mark.parametrize(("delivered", "fate"), [(True, "landed"), (False, "did not land")])
def test_a_runner_that_was_taken_over_learns_the_fate_of_its_commit_and_stops(wire, postgres_url, db, delivered, fate):
    def take_over():
        drop_holders(db)
        successor.resume(counting(9), "r", steps=1)

    def cut():
        wire.cut(b'"next":"add"', delivered=delivered, meanwhile=take_over)

    with Ledger(wire.url) as ledger, Ledger(postgres_url) as successor:
        with pytest.raises(RunHeld, match=f"another took over run 'r'.*last commit {fate}"):
            ledger.run(counting(9), id="r", deps=at(1, cut))
        assert kinds(ledger, "r") == "started step " + "step " * delivered + "resumed step paused"
        assert ledger.resume(counting(9), "r").state.n == 9
        assert ledger.verify("r").ok


def test_a_runner_makes_no_call_once_another_holds_its_run(postgres_url, db):
    from loopledger.events.storage.connect import open_log

    loop, made = Loop("calling", state=Count), []

    @loop.phase
    def call(state, ctx):
        drop_holders(db)
        assert successor.holds.take("r")
        with suppress(Exception):
            ctx.call(made.append, "unreserved")
        ctx.call(effect(made.append, reserve=1), "reserved")

    with Ledger(postgres_url) as ledger:
        successor = open_log(postgres_url)
        with pytest.raises(RunHeld, match="another took over"):
            ledger.run(loop, id="r")
        assert (made, kinds(ledger, "r"), ledger.get("r").status) == ([], "started", "running")
        successor.close()


def test_a_runner_stops_if_the_server_comes_back_without_its_commits(postgres_url, db):
    def forget():
        db.execute("ALTER TABLE events DISABLE TRIGGER events_append_only; DELETE FROM events WHERE seq = 3")
        drop_holders(db)

    with Ledger(postgres_url) as ledger:
        with pytest.raises(StorageFailed, match="came back without events"):
            ledger.run(counting(), id="r", deps=at(2, forget))
        assert ledger.resume(counting(), "r").state.n == 3
        assert ledger.verify("r").ok


def test_a_runner_and_a_follower_ride_out_a_restart(postgres_server, postgres_url):
    with Ledger(postgres_url) as ledger, Ledger(postgres_url, readonly=True) as reader, ThreadPoolExecutor() as pool:
        ledger.start(counting(), id="r")
        followed = pool.submit(list, reader.events("r", follow=True))

        def outage():
            postgres_server.stop()
            pool.submit(postgres_server.start)

        assert ledger.resume(counting(), "r", deps=at(1, outage)).state.n == 3
        assert followed.result(60) == list(ledger.events("r"))


def test_a_runner_gives_up_on_a_server_that_stays_away(postgres_server, postgres_url, monkeypatch):
    monkeypatch.setattr("loopledger.events.storage.postgres.session.BUSY_TIMEOUT", 0.1)
    with Ledger(postgres_url) as ledger:
        try:
            with pytest.raises(StorageFailed, match="that the server is running"):
                ledger.run(counting(), id="r", deps=at(1, postgres_server.stop))
        finally:
            postgres_server.start()
        assert ledger.get("r").status == "interrupted"
        assert ledger.resume(counting(), "r").state.n == 3


@pytest.mark.parametrize("rebuilt", [False, True])
def test_the_bank_and_a_follower_miss_nothing_when_commits_land_out_of_order(postgres_url, db, rebuilt):
    def texts():
        return [memory.text for memory in ledger.bank().recall("seen")]

    def wait_for_blocked(count):
        while db.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0] < count:
            pass

    loop = counting(1, "seen")
    with Ledger(postgres_url) as ledger, Ledger(postgres_url) as slow, ThreadPoolExecutor() as pool:
        db.execute("""CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW
                WHEN (NEW.run_id = 'early' AND NEW.kind = 'step') EXECUTE FUNCTION linger();
            SELECT pg_advisory_lock(1)""")
        try:
            running = pool.submit(slow.run, loop, id="early")
            wait_for_blocked(1)
            following = ledger.events("early", follow=True)
            assert next(following).kind == "started"
            ledger.run(loop, id="late")
            assert texts() == ["seen late 0"]
            if rebuilt:
                rebuilding = pool.submit(ledger.rebuild)
                wait_for_blocked(2)
        finally:
            db.execute("SELECT pg_advisory_unlock(1)")
        running.result(60), rebuilt and rebuilding.result(60)
        assert db.execute("SELECT run_id FROM events WHERE kind = 'step' ORDER BY pos").fetchall()[0] == ("early",)
        assert texts() == ["seen late 0", "seen early 0"]
        assert [event.kind for event in following] == ["step", "finished"]
        assert ledger.verify("early").ok


def test_a_role_that_may_only_select_reads_everything_and_changes_nothing(postgres_server, postgres_url, db, tmp_path):
    with Ledger(postgres_url) as ledger:
        head = ledger.run(counting(note="seen"), id="r").head
    db.execute("CREATE ROLE auditor LOGIN PASSWORD 'p@ss'; GRANT SELECT ON events TO auditor")
    url = postgres_url.replace(f"tests:{postgres_server.password}", "auditor:p%40ss")
    with Ledger(url, readonly=True) as ledger:
        assert ([run.head for run in ledger.list()], ledger.verify("r").ok) == ([head], True)
        with pytest.raises(BadInput, match=r"permission denied for table bank_counts.*can grant SELECT"):
            ledger.bank().recall("2")
        ledger.backup(tmp_path / "copy.db")
    with Ledger(tmp_path / "copy.db") as copy:
        assert copy.verify("r", head).ok
    db.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor")
    with Ledger(url, readonly=True) as ledger:
        assert [memory.text for memory in ledger.bank().recall("2")] == ["seen r 2"]
    with Ledger(url) as ledger, pytest.raises(BadInput, match="permission denied for table events"):
        ledger.run(counting(), id="new")


def test_two_schemas_are_two_ledgers(postgres_url, db):
    db.execute("CREATE SCHEMA one; CREATE SCHEMA two; CREATE TABLE events (unrelated int)")
    with (
        Ledger(f"{postgres_url}?options=-csearch_path%3Done") as one,
        Ledger(f"{postgres_url}?options=-csearch_path%3Dtwo") as two,
    ):
        one.run(counting(1), id="r", deps=lambda _: two.run(counting(2), id="r"))
        assert (one.get("r").state, two.get("r").state) == ({"n": 1}, {"n": 2})
    with pytest.raises(BadInput, match="no schema"):
        Ledger(f"{postgres_url}?options=-csearch_path%3Dthree")


def test_a_newer_ledger_and_another_encoding_are_refused(postgres_server, postgres_url, db):
    Ledger(postgres_url).close()
    db.execute("COMMENT ON TABLE events IS 'loopledger 3'")
    with pytest.raises(BadInput, match="newer version"):
        Ledger(postgres_url)
    db.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(BadInput, match="encoded in LATIN1"):
        Ledger(postgres_server.url("latin"))


def test_the_password_is_in_no_error_and_no_event(postgres_server, postgres_url, db):
    password, place = postgres_server.password, f"127.0.0.1:{postgres_server.port}"
    for url, advice in (
        (postgres_server.url("missing"), "createdb"),
        (f"postgresql://tests:x{password}@{place}/postgres", "Check the user and the password"),
        (f"postgresql://{place}/missing?password={password}&user=tests", "createdb"),
    ):
        with pytest.raises(LedgerError, match=advice) as failure:
            Ledger(url)
        assert password not in "".join(traceback.format_exception(failure.value))

    loop = Loop("telling", state=Count)

    @loop.phase
    def tell(state, ctx):
        raise RuntimeError(ctx.call(lambda text: text + postgres_url, postgres_url) + postgres_url)

    with Ledger(postgres_url) as ledger, pytest.raises(RuntimeError):
        ledger.run(loop, id="r")
    stored = str(db.execute("SELECT payload FROM events UNION SELECT encode(body, 'escape') FROM snapshots").fetchall())
    assert place in stored and password not in stored
