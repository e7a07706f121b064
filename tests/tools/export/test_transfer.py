import io
import json
import os
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import orjson
import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.ledger import reader_of
from loopledger.events.chain import GENESIS, link
from loopledger.events.errors import BadInput, RunHeld
from loopledger.events.export_file import line_of
from loopledger.tools import export_run, import_run


@pytest.fixture
def other(tmp_path):
    with Ledger(tmp_path / "other.db") as opened:
        yield opened


def exported(ledger, run_id):
    stream = io.BytesIO()
    export_run(ledger, run_id, stream)
    return stream.getvalue()


def load(where, data, **options):
    return import_run(where, io.BytesIO(data), **options)


def stored(ledger):
    with closing(sqlite3.connect(reader_of(ledger).log.location)) as db:
        return db.execute("SELECT run_id, seq, kind, version, at, active, payload, hash FROM events").fetchall()


def rewritten(ledger, run_id, edit):
    """An export in which `edit(row, fields)` has changed rows, and whose whole chain was then hashed again."""
    previous, lines = GENESIS, []
    for row, _ in reader_of(ledger).rows(run_id):
        fields = orjson.loads(row.payload)
        row = row._replace(**{"payload": None} | (edit(row, fields) or {}))
        row = row._replace(payload=row.payload or orjson.dumps(fields))
        previous = link(previous, row)
        lines.append(line_of(row._replace(hash=previous)))
    header = json.loads(exported(ledger, run_id).splitlines()[0]) | {"head": previous.hex(), "id": row.run_id}
    return json.dumps(header).encode() + b"\n" + b"".join(lines)


def test_an_imported_run_is_the_same_rows_with_its_memories_and_can_go_on(ledger, other, climb):
    run = ledger.run(climb, {"note": 'é\u2028\n,"payload":{}'}, id="a", steps=5)
    imported = load(other, exported(ledger, "a"))
    assert (imported.id, imported.events, imported.added, imported.head) == ("a", run.seq, run.seq, run.head)
    assert stored(other) == stored(ledger)
    assert other.bank().list() == ledger.bank().list() != []
    assert other.verify("a").ok
    assert other.resume(climb, "a").best.score == 0.9


def test_payload_bytes_are_kept_even_if_this_version_would_spell_them_otherwise(ledger, other, climb):
    ledger.run(climb, id="a")
    data = rewritten(ledger, "a", lambda row, _: {"payload": row.payload.replace(b"0.5", b"5.0e-1")})
    load(other, data)
    assert b"5.0e-1" in data
    assert exported(other, "a").splitlines()[1:] == data.splitlines()[1:]


def test_importing_again_or_a_shorter_export_adds_nothing_and_a_longer_one_extends(ledger, other, climb):
    short = ledger.run(climb, id="a", steps=3).seq
    early = exported(ledger, "a")
    whole = ledger.resume(climb, "a").seq
    late = exported(ledger, "a")
    assert [load(other, data).added for data in (early, early, late, late, early)] == [short, 0, whole - short, 0, 0]
    assert stored(other) == stored(ledger)
    assert other.verify("a").ok


def test_a_fork_of_a_fork_brings_its_past_and_nothing_later(ledger, other, climb):
    ledger.run(climb, id="a")
    ledger.fork("a", "b", at=9)
    ledger.resume(climb, "b")
    ledger.fork("b", "c", at=15)
    head = ledger.resume(climb, "c").head
    load(other, exported(ledger, "c"))
    assert {run.id: run.seq for run in other.list()} == {"a": 9, "b": 15, "c": ledger.get("c").seq}
    assert load(other, exported(ledger, "a")).added == ledger.get("a").seq - 9
    assert all(other.verify(run_id).ok for run_id in "abc")
    assert other.get("c").head == head


@pytest.mark.parametrize("taken", ["a", "b"])
def test_an_id_that_belongs_to_another_run_is_refused(ledger, other, climb, taken):
    ledger.run(climb, id="a")
    ledger.fork("a", "b")
    other.run(climb, id=taken)
    before = stored(other)
    with pytest.raises(BadInput, match=f"another run with the id '{taken}'"):
        load(other, exported(ledger, "b"))
    assert stored(other) == before


def test_a_run_that_went_on_differently_in_the_two_places_is_refused(ledger, other, climb):
    seq = ledger.run(climb, id="a", steps=2).seq
    load(other, exported(ledger, "a"))
    other.resume(climb, "a", steps=1)
    ledger.resume(climb, "a")
    before = stored(other)
    with pytest.raises(BadInput, match=f"line {seq + 2}: run 'a' has another event {seq + 1}"):
        load(other, exported(ledger, "a"))
    assert stored(other) == before


def test_an_import_needs_the_runs_that_it_writes_and_no_others(ledger, other, climb):
    ledger.run(climb, id="a", steps=2)
    ledger.fork("a", "b")
    load(other, exported(ledger, "a"))
    ledger.resume(climb, "a")
    assert reader_of(other).log.holds.take("a")
    assert load(other, exported(ledger, "b")).added == 1
    with pytest.raises(RunHeld):
        load(other, exported(ledger, "a"))
    assert not reader_of(other).log.holds.held("b")


def changed(number, old, new):
    return lambda lines: [line.replace(old, new) if at == number else line for at, line in enumerate(lines, 1)]


DAMAGE = {
    "a score": (changed(6, b'"score":0.2', b'"score":0.3'), "line 6: the hash of event 5"),
    "a column": (changed(4, b'"active":', b'"active":1'), "line 4: the hash of event 3"),
    "an added key": (changed(3, b'"seq"', b'"x":1,"seq"'), "line 3: it is not an event at 'x'"),
    "a type": (changed(2, b'"seq":1', b'"seq":true'), "line 2: it is not an event at 'seq'"),
    "the header's id": (changed(1, b'"a"', b'"b"'), "line 1: the header's run and head"),
    "a newer format": (changed(1, b'"version":1', b'"version":3'), "line 1: a newer loopledger"),
    "a lost line": (lambda lines: lines[:4] + lines[5:], "line 5: it holds event 5 where event 4 belongs"),
    "a doubled line": (lambda lines: lines[:5] + lines[4:], "line 6: it holds event 4 where event 5 belongs"),
    "a lost end": (lambda lines: lines[:-1], "line 27: the export is cut short: it ends after 25 of its 26"),
    "half a line": (lambda lines: [*lines[:7], lines[7][:50]], "line 8: it is not whole JSON"),
    "one more line": (lambda lines: [*lines, b"{}"], "line 28: the header promises 26 events"),
    "no header": (lambda lines: lines[1:], "line 1: this is not the header"),
    "nothing": (lambda lines: [], "line 1: this is not the header"),
    "a huge line": (lambda lines: [lines[0], b"x" * (65 * 2**20)], "line 2: it is longer than .* 64 MB"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_an_edited_or_cut_export_is_refused_by_line_and_leaves_nothing(ledger, climb, tmp_path, damage, message):
    ledger.run(climb, id="a")
    data = b"".join(damage(exported(ledger, "a").splitlines(keepends=True)))
    rows, files = stored(ledger), sorted(os.listdir(tmp_path))
    for where in (ledger, tmp_path / "new.db"):
        with pytest.raises(BadInput, match=message):
            load(where, data)
    assert (stored(ledger), sorted(os.listdir(tmp_path))) == (rows, files)


def test_no_changed_byte_and_no_cut_gets_through(ledger, other, climb):
    ledger.run(climb, id="a", steps=1)
    data = exported(ledger, "a")
    for at in range(0, len(data) - 1, 3):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(BadInput, match=r"line \d"):
                load(other, damaged)
    assert stored(other) == []


FORGERIES = {
    "a wrong end": (lambda row, fields: fields.update(reason="cancelled") if row.kind == "finished" else None, "stop"),
    "a stranger's row": (lambda row, _: {"run_id": "z"} if row.seq == 3 else None, "line 4: .* belongs to run 'z'"),
    "another parent": (lambda row, fields: fields.get("parent", {}).update(uid="0"), "line 11: .* another parent"),
    "its parent's id": (lambda row, _: {"run_id": "a"}, "line 11: .* id of one of its ancestors"),
    "a long id": (lambda row, _: {"run_id": "x" * 201}, "line 2: .* 200 characters"),
    "an unknown kind": (lambda row, _: {"kind": "dreamt"} if row.seq == 2 else None, "line 3: .* kind 'dreamt'"),
    "a memory": (lambda row, fields: fields.update(memories=[{"text": ""}]) if row.seq == 5 else None, "numbered"),
}


@pytest.mark.parametrize(("edit", "message"), FORGERIES.values(), ids=FORGERIES)
def test_a_rewritten_chain_must_still_be_a_possible_history(ledger, other, climb, edit, message):
    ledger.run(climb, id="a")
    ledger.fork("a", "b", at=9)
    ledger.resume(climb, "b")
    with pytest.raises(BadInput, match=message):
        load(other, rewritten(ledger, "b", edit))
    assert stored(other) == []


def test_a_head_kept_elsewhere_shows_a_rewritten_chain(ledger, other, climb):
    head = ledger.run(climb, id="a").head
    forged = rewritten(ledger, "a", lambda row, _: {"payload": row.payload.replace(b"0.9", b"1.0")})
    with pytest.raises(BadInput, match="no event has the hash"):
        load(other, forged, head=head)
    assert load(other, exported(ledger, "a"), head=head).head == head


def test_a_file_that_changes_after_it_was_verified_adds_nothing(ledger, other, climb):
    ledger.run(climb, id="a")

    class Shrinking(io.BytesIO):
        def readline(self, size):
            line = super().readline(size)
            if not line:
                self.truncate(self.tell() - 400)
            return line

    with pytest.raises(BadInput, match="cut short"):
        import_run(other, Shrinking(exported(ledger, "a")))
    assert (stored(other), other.bank().list()) == ([], [])


RESAVED = {
    "by Windows": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "with blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "with no last newline": bytes.rstrip,
    "by another JSON tool": lambda data: "\n".join(json.dumps(json.loads(line)) for line in data.splitlines()).encode(),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_an_export_that_was_only_saved_again_gives_the_same_rows(ledger, other, climb, resave):
    ledger.run(climb, {"note": "é"}, id="a")
    load(other, resave(exported(ledger, "a")))
    assert stored(other) == stored(ledger)


@pytest.mark.parametrize("name", ["runs.db", "runs.db-wal", "copy.db", "missing/a.jsonl", "."])
def test_an_export_never_takes_the_place_of_a_ledger_or_leaves_a_part(ledger, climb, tmp_path, name):
    ledger.run(climb, id="a")
    ledger.backup(tmp_path / "copy.db")
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(BadInput, match=r"would be lost|cannot write"):
        export_run(ledger, "a", tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == before
    assert ledger.verify("a").ok


class Page(BaseModel):
    text: str = ""


def test_memory_does_not_grow_with_the_length_of_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("loopledger.events.reader._PAGE", 5)
    loop = Loop("long", state=Page, stop=[stop.max_iterations(200)])

    @loop.phase
    def write(state, ctx):
        return {"text": ctx.random.randbytes(25_000).hex()}

    path = Path(tmp_path, "a.jsonl")
    with Ledger(":memory:") as ledger, Ledger(":memory:") as other:
        ledger.run(loop, id="a")
        import_run(other, io.BytesIO(exported(ledger, ledger.start(loop).id)))  # what is set up once is not counted
        tracemalloc.start()
        export_run(ledger, "a", path)
        import_run(other, path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert other.get("a").iterations == 200
    assert peak < path.stat().st_size / 5


def test_a_fork_moves_through_postgresql_unchanged(ledger, climb, postgres_url):
    ledger.run(climb, {"note": "é\0"}, id="a")
    ledger.fork("a", "b", at=9)
    ledger.resume(climb, "b")
    assert [load(postgres_url, exported(ledger, run_id)).added for run_id in "bab"] == [28, 17, 0]
    with Ledger(postgres_url, readonly=True) as there:
        for run_id in "ab":
            assert exported(there, run_id) == exported(ledger, run_id)
            assert there.verify(run_id).ok
