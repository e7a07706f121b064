"""What the engine may rely on, whichever database holds the log."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import orjson
import pytest

from loopledger.events.chain import Row
from loopledger.events.errors import BadInput, RunHeld
from loopledger.events.storage.connect import open_log
from loopledger.events.storage.earlier_snapshots import Snapshot
from loopledger.events.storage.indexing import SIZES
from loopledger.events.storage.words import terms_of

ODD = '\'; DROP TABLE events; -- %s ? \\ "é" 雪 🙂 \n\t'


def row(run_id="a", seq=1, kind="step", payload=b'{"n":1}', **memories):
    payload = orjson.dumps(memories) if memories else payload
    return Row(run_id, seq, kind, 1, 1_700_000_000_000_000 + seq, seq, 1, "act", payload, os.urandom(32))


def remembering(run_id, seq, *memories, bank="b", first=1):
    memories = [{"text": memory} if isinstance(memory, str) else memory for memory in memories]
    return row(run_id, seq, bank=bank, memories=[m | {"number": n} for n, m in enumerate(memories, first)])


def texts(entries):
    return [orjson.loads(entry.body)["text"] for entry in entries]


def search(log, words=(), before=None, limit=999, bank="b", kind="experience"):
    terms = terms_of(" ".join(words), query=True)
    holders = log.bank.holders(bank, kind, terms, before, limit) if terms or not words else []
    return log.bank.read(bank, kind, [each // SIZES for each in holders])


def found(log, *words, **where):
    return texts(search(log, words, **where))


def sql(where, statement):
    """As another program would, with no loopledger in between."""
    if where.startswith("postgresql://"):
        import psycopg

        connection = psycopg.connect(where, autocommit=True)
    else:
        connection = sqlite3.connect(where, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def process(code, where):
    head = "import os, sys\nfrom loopledger.events.storage.connect import open_log\nwhere = sys.argv[1]\n"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", head + code, where], **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until_free(log, run_id):
    for _ in range(20_000):  # a server needs a moment to see that a connection has closed
        if not log.holds.held(run_id):
            return
    pytest.fail("the run is still held")


@pytest.fixture(params=["sqlite", "memory", "postgres"])
def log(request, tmp_path):
    places = {"sqlite": tmp_path / "runs.db", "memory": ":memory:"}
    with closing(open_log(places.get(request.param) or request.getfixturevalue("postgres_url"))) as opened:
        yield opened


@pytest.fixture
def shared(where):
    """A log that others can open too."""
    with closing(open_log(where)) as opened:
        yield opened


def test_rows_come_back_byte_for_byte_in_order_and_by_page(log):
    payloads = [b'{ "b":1.50,  "a":1e3, "a":2 }', orjson.dumps({"text": ODD + "\0"}), b'"\\ud800"', b"{}"]
    rows = [row(ODD, seq, payload=payload) for seq, payload in enumerate(payloads, 1)]
    rows.append(Row(ODD, 2**40, "of the future", 2**33, -1, 2**62, 2**35, ODD, b"{}", bytes(32)))
    log.events.append(rows[:1])
    log.events.append([row("other"), *rows[1:]])
    assert log.events.read(ODD, -(2**62), 100) == rows
    assert log.events.read(ODD, 1, 2) == rows[1:3]
    assert log.events.last(ODD) == rows[-1]
    assert (log.events.read(ODD, 2**40, 1), log.events.read("nobody", 0, 1), log.events.last("nobody")) == (
        [],
        [],
        None,
    )


def test_large_rows_come_a_few_at_a_time(log):
    rows = [row(seq=seq, payload=b'"' + b"x" * 9 * 2**20 + b'"') for seq in (1, 2, 3)]
    log.events.append(rows)
    assert log.events.read("a", 0, 100) == rows[:2]
    assert log.events.read("a", 2, 100) == rows[2:]


def test_a_taken_seq_is_refused_and_nothing_of_that_commit_is_kept(log):
    first = row()
    log.events.append([first])
    for batch in ([first], [row()], [remembering("b", 1, {"text": "x", "strategy": "s", "success": True}), row()]):
        with pytest.raises(RunHeld, match="event 1 of run 'a'"):
            log.events.append(batch, Snapshot("b", 1, b"snapshot") if len(batch) > 1 else None)
    assert (log.events.read("a", 0, 9), log.events.run_ids(), log.snapshots.get("b")) == ([first], ["a"], None)
    assert (found(log), log.bank.tallies("b")) == ([], {})


def test_a_stream_of_rows_is_one_commit(log):
    def stream(broken):
        yield from (remembering("a", seq, f"m{seq}", first=seq) for seq in range(1, 51))
        if broken:
            raise BadInput("line 51 is not an event")

    with pytest.raises(BadInput, match="line 51"):
        log.events.append(stream(broken=True))
    assert log.events.run_ids() == []
    log.events.append(stream(broken=False))
    assert [stored.seq for stored in log.events.read("a", 0, 99)] == list(range(1, 51))
    assert len(found(log)) == 50


def test_runs_are_listed_newest_first_and_their_ids_by_code_point(log):
    ids = ["b", "a", "B", "é", "a b", "🙂" * 200]
    for run_id in ids:
        log.events.append([row(run_id, 5, "forked") if run_id == "B" else row(run_id, 1, "started"), row(run_id, 6)])
    assert log.events.run_ids() == sorted(ids)
    assert list(log.runs.ids(newest_first=True)) == ids[::-1]
    assert list(log.runs.ids(statuses=["running", "paused"], newest_first=False)) == ids


def test_a_run_keeps_its_latest_snapshot(log):
    log.events.append([row(seq=1)], Snapshot("a", 1, b"first"))
    log.events.append([row(seq=2)], Snapshot("a", 1, b"\0\xff second"))
    log.events.append([row(seq=3)])
    assert (log.snapshots.get("a"), log.snapshots.get("b")) == (b"\0\xff second", None)
    assert log.snapshots.run_ids() == ["a"]


def test_a_run_has_one_holder(log):
    assert not log.holds.held(ODD)
    assert log.holds.take(ODD)
    assert (log.holds.held(ODD), log.holds.take(ODD), log.holds.held("b"), log.holds.take("b")) == (
        True,
        False,
        False,
        True,
    )
    log.holds.release(ODD)
    log.holds.release("never held")
    assert (log.holds.held(ODD), log.holds.held("b"), log.holds.take(ODD)) == (False, True, True)


def test_a_pause_can_be_withdrawn_but_a_cancel_stands(log):
    seen = [log.holds.requested("a")]
    for action in ("pause", "pause", None, "pause", "cancel", "pause", None):
        log.holds.request("a", action)
        seen.append(log.holds.requested("a"))
    assert seen == [None, "pause", "pause", None, "pause", "cancel", "cancel", "cancel"]
    assert log.holds.requested("b") is None


def test_memories_are_kept_apart_by_bank_and_kind_and_come_newest_first(log):
    log.events.append([remembering("a", 1, "one", {"text": "rule", "kind": "lesson"}, "two")])
    log.events.append([remembering("z", 1, "elsewhere", bank=ODD), remembering("a", 2, "three", first=4)])
    assert found(log) == ["three", "two", "one"]
    assert (found(log, kind="lesson"), found(log, bank=ODD), found(log, bank="none")) == (["rule"], ["elsewhere"], [])
    page = search(log, (), None, 2)
    assert [(entry.run_id, entry.seq) for entry in page] == [("a", 2), ("a", 1)]
    assert texts(search(log, (), page[-1].id, 2)) == ["one"]
    assert texts(log.bank.of_run("a", 0, 9)) == ["one", "rule", "two", "three"]
    assert texts(log.bank.of_run("a", 1, 2)) == ["rule", "two"]


def test_a_search_finds_the_memories_that_hold_every_word_however_inflected(log):
    guess, cafe, code = "The guesses were running out", "Café ÜBER naïve 雪", "see x-wing at a.example/b_c, 3.14"
    odd, long = "nul\0byte " + ODD, " ".join(f"w{n}" for n in range(20_000)) + " " + "y" * 5000
    log.events.append(
        [remembering("a", 1, guess, cafe, code, odd, long, {"text": "t", "title": "Head", "strategy": "pairs"})]
    )
    expected = {
        guess: ["guess", "RUN", "the", "were", "guessing runs"],
        cafe: ["cafe", "über", "naive", "雪 café"],
        code: ["wing", "x", "example", "c", "14"],
        odd: ["nul", "byte", "drop table"],
        long: ["w19999 w0", "y" * 5000],
        "t": ["head", "pair"],
    }
    for text, queries in expected.items():
        for query in queries:
            assert found(log, *query.split()) == [text], query
    for query in ("gues", "guess cafe", "OR", "NEAR(guess", 'guess"wing', "guess|cafe", "gu*", "!", "%", "\0"):
        assert found(log, *query.split()) == [], query


def test_tallies_count_the_experiences_that_have_a_strategy_and_an_outcome(log):
    strange = "\0" + ODD + os.urandom(3000).hex()
    outcomes = [("s", True), ("s", False), ("s", True), ("s", None), ("", True), (strange, False)]
    tried = [{"text": "", "strategy": strategy, "success": success} for strategy, success in outcomes]
    log.events.append(
        [remembering("a", 1, *tried, tried[0] | {"kind": "lesson"}), remembering("c", 1, tried[0], bank="c")]
    )
    log.events.append([remembering("b", 1, tried[0])])
    assert list(log.bank.tallies("b").items()) == [(strange, (1, 0)), ("s", (4, 3))]
    assert log.bank.tallies("none") == {}


def test_indexing_again_changes_nothing(log):
    damaged = row("d", payload=b'{"memories": [not JSON')
    log.events.append(
        [damaged, remembering("a", 1, {"text": "one", "strategy": "s", "success": True}, "two")],
        Snapshot("a", 1, b"old"),
    )
    log.holds.request("a", "cancel")
    before = search(log, (), None, 9)
    log.reindex()
    assert search(log, (), None, 9) == before
    assert (found(log, "one"), log.bank.tallies("b"), log.snapshots.get("a")) == (["one"], {"s": (1, 1)}, b"old")
    assert (log.holds.requested("a"), log.events.last("d")) == ("cancel", damaged)


def test_a_backup_is_a_whole_sqlite_ledger_with_an_identity_of_its_own(log, tmp_path):
    rows = [row(kind="started"), remembering("a", 2, {"text": "one", "strategy": "s", "success": True})]
    log.events.append(rows, Snapshot("a", 1, b"snapshot"))
    log.holds.request("a", "cancel")
    (tmp_path / "copies").mkdir()
    log.backup(str(tmp_path / "copies" / "copy.db"))
    assert os.listdir(tmp_path / "copies") == ["copy.db"]
    with closing(open_log(tmp_path / "copies" / "copy.db", readonly=True)) as copy:
        assert (copy.events.read("a", 0, 9), copy.snapshots.get("a"), copy.holds.requested("a")) == (
            rows,
            b"snapshot",
            "cancel",
        )
        assert (found(copy, "one"), copy.bank.tallies("b")) == (["one"], {"s": (1, 1)})
        assert copy.identity() != log.identity()


def test_many_threads_share_one_log(log):
    def runner(number):
        run_id = f"run-{number}"
        assert log.holds.take(run_id)
        for seq in range(1, 6):
            both = [{"text": "shared", "strategy": name, "success": True} for name in ("xy", "yx")[number % 2]]
            log.events.append([remembering(run_id, seq, *both, first=2 * seq - 1)], Snapshot(run_id, seq, b"%d" % seq))
            assert (log.events.last(run_id).seq, log.holds.requested(run_id), log.holds.held(run_id)) == (
                seq,
                None,
                True,
            )
        log.holds.release(run_id)

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(runner, range(20)))
        assert sum(pool.map(log.holds.take, ["contested"] * 20)) == 1
    assert log.bank.tallies("b") == {"x": (100, 100), "y": (100, 100)}
    assert len(search(log, ["shared"], None, 999)) == 200


def test_a_closed_log_says_so(log):
    log.close()
    for use in (log.events.run_ids, lambda: log.holds.take("a"), lambda: log.events.append([row()])):
        with pytest.raises(BadInput, match="is closed"):
            use()


def test_the_database_itself_refuses_to_change_an_event(shared, where):
    shared.events.append([first := row()])
    values = f"({', '.join(Row._fields)}) VALUES ('a', 1, 'step', 1, 0, 0, 1, 'act', '{{}}', '')"
    statements = ["UPDATE events SET payload = '{}'", "DELETE FROM events"]
    if where.startswith("postgresql://"):
        statements += ["TRUNCATE events", f"INSERT INTO events {values} ON CONFLICT (run_id, seq) DO UPDATE SET at = 0"]
        statements += ["SET session_replication_role = replica; DELETE FROM events"]
    else:
        statements += [f"INSERT OR REPLACE INTO events {values}"]
    for statement in statements:
        with pytest.raises(Exception, match="append-only"):
            sql(where, statement)
    assert shared.events.read("a", 0, 9) == [first]
    assert sql(where, "SELECT run_id, seq, payload FROM events") == [("a", 1, '{"n":1}')]


def test_a_second_opening_sees_the_same_ledger_and_its_holds(shared, where):
    shared.events.append([first := row()])
    assert shared.holds.take("a")
    with closing(open_log(where, create=False)) as other:
        assert (other.identity(), other.events.last("a")) == (shared.identity(), first)
        assert (other.holds.held("a"), other.holds.take("a")) == (True, False)
        other.holds.release("a")
        assert other.holds.held("a")
        shared.close()
        assert other.holds.take("a")


def test_a_reader_changes_nothing_and_creates_nothing(where):
    for options in ({"readonly": True}, {"create": False}):
        with pytest.raises(BadInput, match="there is no ledger"):
            open_log(where, **options)
    open_log(where).close()
    with closing(open_log(where, readonly=True)) as reader:
        for change in (lambda: reader.holds.take("a"), lambda: reader.holds.request("a", "pause"), reader.reindex):
            with pytest.raises(BadInput, match="read-only"):
                change()
        with pytest.raises(Exception, match=r"read-?only"):
            reader.events.append([row()])
        assert reader.events.run_ids() == []


def test_another_programs_tables_are_left_alone(where):
    sql(where, "CREATE TABLE memories (mine text)")
    sql(where, "INSERT INTO memories VALUES ('kept')")
    with pytest.raises(BadInput, match="not a ledger"):
        open_log(where)
    assert sql(where, "SELECT * FROM memories") == [("kept",)]


@pytest.mark.parametrize("tables", [["memories"], ["snapshots", "tallies", "requests"]])
def test_dropped_caches_change_no_answer(shared, where, tables):
    def drop():
        for table in tables:
            sql(where, f"DROP TABLE {table}")

    def answers(log):
        return found(log, "one"), texts(log.bank.of_run("a", 0, 9)), log.bank.tallies("b"), log.holds.requested("a")

    shared.events.append([remembering("a", 1, {"text": "one", "strategy": "s", "success": True})])
    expected = answers(shared)
    drop()
    with closing(open_log(where, readonly=True)) as reader:
        assert (reader.holds.requested("a"), reader.snapshots.get("a")) == (None, None)
        if where.startswith("postgresql://"):
            with pytest.raises(BadInput, match="verify --rebuild"):
                answers(reader)
        else:
            assert answers(reader) == expected
    assert answers(shared) == expected
    drop()
    shared.events.append([remembering("b", 1, "two")], Snapshot("b", 1, b"snapshot"))
    assert (found(shared), shared.snapshots.get("b")) == (["two", "one"], b"snapshot")


def test_a_hold_ends_with_its_process_though_a_forked_child_lives_on(shared, where):
    code = """
log = open_log(where)
log.holds.take("a")
if os.fork() == 0:
    print("child", log.holds.take("a"), log.events.run_ids(), flush=True)
    sys.stdin.readline()
    print("child", log.holds.take("a"), flush=True)
    os._exit(0)
os.wait()
"""
    with process(code, where) as parent:
        assert parent.stdout.readline() == "child False []\n"
        assert (shared.holds.held("a"), shared.holds.take("a")) == (True, False)
        parent.send_signal(signal.SIGKILL)
        parent.wait()
        wait_until_free(shared, "a")
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "child True\n"


def test_a_forked_child_that_closes_the_log_leaves_its_parents_hold(shared, where):
    code = """
log = open_log(where)
log.holds.take("a")
if os.fork() == 0:
    log.holds.release("a")
    sys.exit(log.close())
print(os.wait()[1], flush=True)
sys.stdin.readline()
"""
    with process(code, where) as parent:
        assert parent.stdout.readline() == "0\n"
        assert shared.holds.held("a")


def test_many_processes_can_create_one_ledger_at_once(where):
    code = """
from loopledger.events.chain import Row
if "://" in where:
    import loopledger.events.storage.postgres.log
else:
    import loopledger.events.storage.sqlite.log
gate, opening = os.pipe()
for number in range(8):
    if os.fork() == 0:
        os.close(opening)
        os.read(gate, 1)
        open_log(where).events.append([Row(str(number), 1, "started", 1, 0, 0, 1, "act", b"{}", b"")])
        os._exit(0)
os.close(opening)
print([os.wait()[1] for _ in range(8)], open_log(where).events.run_ids())
"""
    with process(code, where) as parent:
        assert parent.stdout.read() == f"{[0] * 8} {list('01234567')}\n"
