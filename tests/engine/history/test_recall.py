import asyncio
import csv
import random
import sqlite3
import zlib
from contextlib import closing
from functools import partial

import numpy
import psycopg
import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, CallFailed, Ledger, Loop, effect, stop, try_phase
from loopledger.engine.history import word_search
from loopledger.engine.records import count_embedded
from loopledger.projections import Memory, dream, nearest
from loopledger.tools import export_run, import_run

TOPICS = [("parcel", "shipment"), ("password", "login"), ("invoice", "bill")]


class Notes(BaseModel):
    texts: list[str] = []
    query: str = ""
    found: list[str] = []


def by_topic(texts, shift=0):
    return [numpy.roll([sum(word in text for word in topic) for topic in TOPICS], shift) for text in texts]


def noting(**options):
    loop = Loop("notes", state=Notes, stop=[stop.max_iterations(1)], **options)

    @loop.phase
    def note(state, ctx):
        for text in state.texts:
            ctx.remember(text, strategy="s" if loop.dream else "", success=True)
        return {"found": texts(ctx.recall(state.query))} if state.query else None

    return loop


def texts(memories):
    return [memory.text for memory in memories]


def test_words_match_in_any_script_case_and_width(where):
    queries = {
        "İSTANBUL'da ılık": ["istanbul", "İstanbul", "ISTANBUL", "ILIK"],
        "Große Straße": ["STRASSE", "straße"],
        "ΟΔΟΣ Ёлка": ["οδός", "οδοσ", "ёлка"],
        "连接数据库失败了": ["数据库", "失败", "库", "为什么数据库很慢"],
        "東京でキャッシュを消すAPI": ["東京", "キャッシュ", "ｷｬｯｼｭ", "ａｐｉ"],
        "猫は寝ている": ["猫が好き"],
        "캐시를 지우다": ["캐시"],
        "हिन्दी किताब": ["किताब"],
    }
    with Ledger(where) as ledger:
        ledger.run(noting(), {"texts": list(queries)})
        for text, asked in queries.items():
            assert [texts(ledger.bank().recall(query)) for query in asked] == [[text]] * len(asked)
        for query in ("京都", "क", "?!", '"', "NEAR(a b)", "\0", "\ud800"):
            assert ledger.bank().recall(query) == []


@pytest.mark.parametrize("read", [10_000, 50])
def test_the_best_match_is_found_however_old_and_whatever_other_banks_hold(where, monkeypatch, read):
    monkeypatch.setattr(word_search, "_READ", read)
    later = [f"{word} and much else besides {n}" for n in range(150) for word in ("cache", "stale")]
    with Ledger(where) as ledger:
        ledger.run(noting(), {"texts": ["a stale cache", "cache", "rare cache miss", *later]}, bank="b")
        before = [texts(ledger.bank("b").recall(query)) for query in ("stale caches", "rare stale cache", "cache")]
        assert [found[0] for found in before[:2]] == ["a stale cache", "rare cache miss"]
        assert texts(ledger.bank("b").recall("much cache", 2, newest=True)) == [later[-2], later[-4]]
        assert before[2][0] == "cache" or read == 50
        ledger.run(noting(), {"texts": ["rare"] * 400}, bank="other")
        assert texts(ledger.bank("b").recall("rare stale cache")) == before[1]


def test_a_question_recalls_one_of_its_intent(ledger, public_data):
    train, test = (
        {
            row["text"]: row["category"]
            for row in csv.DictReader((public_data / f"banking77/{name}.csv").read_text().splitlines(True))
        }
        for name in ("train", "test")
    )
    ledger.run(noting(), {"texts": list(train)})
    asked = list(test)[::10]
    assert sum(train[ledger.bank().recall(text, 1)[0].text] == test[text] for text in asked) >= 0.76 * len(asked)


def test_meaning_is_recorded_so_that_a_rebuild_a_replay_and_an_import_need_no_model(where, tmp_path):
    seen = []

    def embed(texts):
        seen.append(texts)
        return by_topic(texts)

    loop = noting(embed=embed)
    with Ledger(where) as ledger:
        old = ledger.run(noting(), {"texts": ["an unembedded shipment"]})
        ledger.run(loop, {"texts": ["lost parcel", "wrong password"]}, id="a")
        run = ledger.run(loop, {"query": "shipment"})
        assert sorted(run.state.found) == ["an unembedded shipment", "lost parcel"]
        ledger.rebuild()
        assert all(ledger.verify(each).ok and ledger.replay(loop, each).ok for each in (old.id, "a", run.id))
        assert try_phase(loop, "note", {"texts": ["x"], "query": "x"}).calls == []
        export_run(ledger, "a", tmp_path / "a.jsonl")
        assert seen == [["lost parcel", "wrong password"], ["shipment"]]
        assert (count_embedded(ledger.bank()), ledger.bank().recall("login")) == (2, [])
        assert ledger.bank("other", embed=embed).recall("login") == []
        stranger = Loop("stranger", state=Notes, stop=loop.stop, embed=embed)
        stranger.phase(loop.phases["note"])
        assert ledger.run(stranger, {"query": "login"}).state.found == []
    with Ledger(":memory:") as other:
        import_run(other, tmp_path / "a.jsonl")
        assert texts(other.bank(embed=embed).recall("login")) == ["wrong password"]


class Client:
    def __init__(self, model):
        self.model, self.calls = model, 0

    def embed(self, texts):
        self.calls += 1
        return by_topic(texts, self.model)


def closure(shift):
    return lambda texts: by_topic(texts, shift)


def holding(shift):
    client = Client(shift)
    return lambda texts: client.embed(texts)


def written(source):
    """As a user's file would have it, before and after an edit."""

    def make(shift):
        names = {"__name__": "theirs", "by_topic": by_topic}
        exec(source.replace("SHIFT", str(shift)), names)
        return names["embed"]

    return make


@pytest.mark.parametrize(
    "make",
    [
        written("class C:\n def embed(self, texts): return by_topic(texts, SHIFT)\nembed = C().embed"),
        written("class C:\n def __call__(self, texts): return by_topic(texts, SHIFT)\nembed = C()"),
        written("set = {'model': 'SHIFT'}\ndef embed(texts): return by_topic(texts, int(set['model']))"),
        written("model = 'SHIFT'\ndef ask(t): return by_topic(t, int(model))\ndef embed(texts): return ask(texts)"),
        closure,
        holding,
        lambda shift: Client(shift).embed,
        lambda shift: partial(by_topic, shift=shift),
        lambda shift: effect(closure(shift), name=f"model {shift}"),
        lambda shift: effect(lambda texts: [[*each, *[0] * shift] for each in by_topic(texts)], name="same"),
    ],
)
def test_vectors_of_two_models_are_never_compared(ledger, make):
    used = make(0)
    for text in ("lost parcel", "wrong password"):
        ledger.run(noting(embed=used), {"texts": [text]})
    same, other = ledger.bank(embed=make(0)), ledger.bank(embed=make(1))
    assert (texts(same.recall("shipment")), count_embedded(same)) == (["lost parcel"], 2)
    assert (other.recall("shipment"), texts(other.recall("parcel"))) == ([], ["lost parcel"])


def test_an_async_phase_embeds_with_an_async_function_that_is_charged(ledger):
    async def embed(texts):
        await asyncio.sleep(0)
        return by_topic(texts)

    loop = Loop("notes", state=Notes, stop=[stop.max_iterations(2)], embed=effect(embed, reserve=0.25))

    @loop.phase
    async def note(state, ctx):
        ctx.remember("lost parcel" if ctx.iteration == 1 else "late invoice")
        found = await asyncio.gather(ctx.arecall("shipment"), ctx.arecall("bill"))
        return {"found": texts(found[0] + found[1])}

    run = asyncio.run(ledger.arun(loop))
    assert (run.state.found, run.spent.usd, ledger.replay(loop, run.id).ok) == (["lost parcel"], 1.5, True)
    assert texts(ledger.bank(embed=embed).recall("bill", 10**30)) == ["late invoice"]


@pytest.mark.parametrize("given", [None, [], [[1.0]], [[1.0], [1.0, 2.0]], [[1.0], [float("nan")]], ["a", "b"], [1, 2]])
def test_a_function_that_gives_no_vectors_fails_the_run_which_can_go_on(ledger, given):
    with pytest.raises(CallFailed, match="a list of finite numbers for each text"):
        ledger.run(noting(embed=lambda texts: given), {"texts": ["lost parcel", "b"]}, id="a")
    ledger.resume(noting(embed=by_topic), "a")
    assert texts(ledger.bank(embed=by_topic).recall("shipment")) == ["lost parcel"]


def test_a_models_name_is_no_function():
    with pytest.raises(BadInput, match="must be a function"):
        noting(embed="all-MiniLM-L6-v2")


def test_dreamt_lessons_are_found_by_meaning_and_cost_nothing_more(ledger):
    free = partial(by_topic)
    free.is_local = True
    ledger.run(noting(embed=free, dream=lambda _: [Memory(kind="lesson", text="Send the invoice")]), bank="free")
    assert texts(ledger.bank("free", embed=free).recall("bill")) == ["Send the invoice"]
    paid = effect(by_topic, reserve=1)
    run = ledger.run(noting(embed=paid, dream=dream), {"texts": ["lost parcel"]}, stop=[stop.budget(usd=1)])
    assert (len(ledger.bank(embed=by_topic).recall("shipment", kind="lesson")), run.spent.usd) == (1, 1)


@pytest.mark.parametrize("terms", [{}, {"reserve": 1}])
def test_a_service_is_not_called_off_the_record(ledger, terms):
    seen = []
    service = effect(lambda texts: seen.append(texts) or by_topic(texts), name="service", **terms)
    run = ledger.run(noting(embed=service, dream=dream), {"texts": ["lost parcel"]})
    if terms:
        with pytest.raises(BadInput, match="has a price"):
            ledger.bank(embed=service).recall("shipment")
    assert len(seen) == len([*ledger.calls(id=run.id)]) == 1
    assert len(ledger.bank(embed=effect(service.fn, name="service")).recall("shipment")) == 2


@pytest.mark.parametrize(("budget", "embedded"), [(1, 0), (1.25, 1)])
def test_a_paid_step_is_kept_though_its_memories_cannot_be_paid_for(ledger, budget, embedded):
    loop = Loop("notes", state=Notes, stop=[stop.max_iterations(1)], embed=effect(by_topic, reserve=0.25))

    @loop.phase
    def note(state, ctx):
        ctx.remember(text := ctx.call(effect(lambda: "lost parcel", reserve=1)))
        return {"texts": [text]}

    run = ledger.run(loop, stop=[stop.budget(usd=budget)])
    assert (run.state.texts, run.spent.usd, count_embedded(ledger.bank())) == (["lost parcel"], budget, embedded)
    assert ledger.replay(loop, run.id).ok and ledger.verify(run.id).ok


@pytest.mark.parametrize(
    "wrong", [{"query": None}, {"k": "3"}, {"k": -1}, {"kind": "lessons"}, {"like": [1]}, {"like": {"a": "b"}}]
)
def test_a_recall_that_makes_no_sense_is_refused(ledger, wrong):
    loop = Loop("notes", state=Notes, stop=[stop.max_iterations(1)])

    @loop.phase
    def note(state, ctx):
        ctx.recall(**wrong)

    for recall in (lambda: ledger.bank().recall(**wrong), lambda: ledger.run(loop)):
        with pytest.raises(BadInput, match=f"{next(iter(wrong))}=? must be"):
            recall()


def test_a_fork_finds_its_own_past_behind_its_parents_future(ledger, monkeypatch):
    monkeypatch.setattr(nearest, "_COMPARED", 30)
    loop = Loop("notes", state=Notes, stop=[stop.max_iterations(2)], embed=by_topic)

    @loop.phase
    def note(state, ctx):
        for text in ["a parcel, and its invoice"] if ctx.iteration == 1 else ["parcel"] * 300:
            ctx.remember(text)
        return {"found": texts(ctx.recall("shipment") + ctx.recall("parcel"))}

    ledger.fork("a", "b", at=ledger.run(loop, id="a", steps=1).seq - 1)
    ledger.resume(loop, "a")
    assert ledger.resume(loop, "b").state.found == ["a parcel, and its invoice"] * 2


def scattered(texts):
    """All positive, as some models' vectors are. A text lies close to itself with an x in front."""

    def draw(text):
        return numpy.random.default_rng(zlib.crc32(text.encode())).random(256)

    return [draw(text.lstrip("x")) + 0.2 * draw(text) for text in texts]


def test_the_nearest_is_found_among_many_as_memories_come_and_go(where, monkeypatch):
    monkeypatch.setattr(nearest, "_COMPARED", 256)
    with Ledger(where) as ledger:
        bank = ledger.bank(embed=scattered)
        for start, end in ((0, 600), (600, 610), (610, 900)):
            ledger.run(noting(embed=scattered), {"texts": [str(n) for n in range(start, end)]}, id=str(start))
            asked = [start, *random.Random(0).sample(range(end), 5)]
            assert [bank.recall(f"x{n}", 1)[0].text for n in asked] == [str(n) for n in asked]
        erasing = "DELETE FROM events WHERE run_id = '0'; DELETE FROM snapshots WHERE run_id = '0'"
        if where.startswith("postgresql"):
            with psycopg.connect(where) as db:
                db.execute(f"ALTER TABLE events DISABLE TRIGGER events_append_only; {erasing}")
        else:
            with closing(sqlite3.connect(where)) as db:
                db.executescript(f"DROP TRIGGER events_no_delete; {erasing}")
        ledger.rebuild()
        assert (count_embedded(bank), bank.recall("x605", 1)[0].text) == (300, "605")
