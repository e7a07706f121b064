"""A list that calls share the beginning of is not worked through again, and nothing shows that but the time."""

import random
from copy import deepcopy

import pytest
from pydantic import BaseModel, ConfigDict, SecretStr

from loopledger.engine import BadInput, Ledger
from loopledger.engine.calls.identity import digest_of
from loopledger.engine.calls.prefixes import Prefixes
from loopledger.engine.ledger import reader_of
from loopledger.events.errors import ValueRefused
from loopledger.events.values import credentials
from loopledger.events.values.delta import size
from loopledger.projections.arguments import Arguments

from ..phases import doing, sound


class Note(BaseModel):
    text: str = ""


def message(chance):
    content = chance.choice(["x" * 120, 1, 1.0, True, ["a"], "é", 10] * 9 + [("a",), Note(), {"$a": 1}, "h://u:pw@h"])
    return chance.choice([{"role": "user", "content": content}] * 8 + [{"content": content, "role": "user"}, content])


def model_message(chance):
    return chance.choice([Note(text=f"{chance.random()}" * 9)] * 40 + [(1,), Note, Note(text="h://u:pw@h")])


def conversations(seed, got):
    def model(*args, **kwargs):
        got.append(repr((args, kwargs)))

    def talk(ctx):
        chance, chats = random.Random(seed), [[], []]
        for _ in range(60):
            chat = chance.choice(chats)
            chat.append(message(chance) if seed < 8 else model_message(chance))
            if isinstance(edited := chance.choice(chat), Note) and chance.random() < 0.1:
                edited.text += "!"
            if chance.random() < 0.2:
                chat[chance.randrange(len(chat))] = message(chance)
            if chance.random() < 0.1:
                del chat[chance.randrange(len(chat)) :]
            given = chance.choice([chat, chat, deepcopy(chat), [*chat, message(chance)]])
            extra = chance.choice([{}] * 6 + [{"a": 1}, {"z": Note}, {"key": SecretStr(f"s3cr3t-{chance.random()}")}])
            ctx.call(model, "m", given, **extra) if seed % 2 else ctx.call(model, messages=given, **extra)

    with Ledger(":memory:") as ledger:
        ledger.run(doing(talk), id="a")
        arguments = Arguments()
        calls = [event for event in reader_of(ledger).events("a") if event.kind == "call_finished"]
        return [(event.key, event.secret, repr(event.arguments and arguments.whole(event))) for event in calls]


@pytest.mark.parametrize("seed", range(16))
def test_keys_records_and_copies_are_those_of_the_long_way(monkeypatch, seed):
    got, expected = [], []
    record = conversations(seed, got)
    monkeypatch.setattr(Prefixes, "split", lambda *_: None)
    assert record == conversations(seed, expected)
    assert got == expected


def as_dict(text):
    return {"text": text}


def as_model(text):
    return Note(text=text)


def chatting(model, turns, make, before_turn=lambda turn: None):
    def talk(ctx):
        chat = []
        for turn in range(turns):
            before_turn(turn)
            chat.append(make(f"{turn:0200}"))
            ctx.call(model, chat)

    return doing(talk)


@pytest.mark.parametrize("make", [as_dict, as_model])
def test_a_turn_masks_copies_and_stores_only_its_new_message(ledger, monkeypatch, make):
    texts, deep_copy = [], Note.__deepcopy__
    monkeypatch.setattr(credentials, "may_hold_one", texts.append)
    monkeypatch.setattr(Note, "__deepcopy__", lambda note, memo: texts.append(note.text) or deep_copy(note, memo))
    ledger.run(loop := chatting(lambda chat: None, 100, make, lambda turn: texts.clear()), id="a")
    assert {text for text in texts if text.isdigit()} == {f"{99:0200}"}
    last = [event for event in reader_of(ledger).events("a") if event.kind == "call_finished"][-1]
    assert len(str(last.arguments)) < 400
    assert last.key == digest_of(last.name, {"args": [[as_dict(f"{turn:0200}") for turn in range(100)]]}) + ".1"
    sound(ledger, loop)


@pytest.mark.parametrize("make", [as_dict, as_model])
def test_calls_that_are_made_together_share_no_copy(ledger, make):
    got = []

    def talk(ctx):
        chat = [make("a"), make("b")]
        ctx.call(got.append, chat)
        ctx.map(got.append, [chat] * 3)

    ledger.run(doing(talk))
    assert len({id(chat[0]) for chat in got[1:]}) == 3


def test_a_secret_that_is_learnt_later_is_masked_in_the_earlier_items(ledger, monkeypatch):
    def talk(ctx):
        chat = ["tok-93hf82jd02kd", "b", "c"]
        ctx.call(len, chat)
        monkeypatch.setenv("LATE_API_KEY", chat[0])
        ctx.call(len, [*chat, "d"])

    ledger.run(doing(talk), id="a")
    assert list(ledger.calls("a"))[1]["arguments"]["args"][0][0] == "<secret:LATE_API_KEY>"


@pytest.mark.parametrize("make", [as_dict, as_model])
def test_a_function_that_changes_an_early_item_is_caught(ledger, make):
    def model(chat):
        if len(chat) == 5:
            (chat[0] if make is as_dict else vars(chat[0]))["text"] = "other"

    with pytest.raises(BadInput, match="changed its argument chat"):
        ledger.run(chatting(model, 6, make))


def test_a_refusal_counts_the_shared_items_in_its_path(ledger):
    def talk(ctx):
        ctx.call(len, [1, 2, 3])
        deep = []
        for _ in range(120):
            deep = [deep]
        ctx.call(len, [1, 2, 3, deep])

    with pytest.raises(ValueRefused, match=r"args\[0\]\[3\]"):
        ledger.run(doing(talk))


def test_a_function_gets_no_copy_that_an_earlier_one_left_equal_but_not_the_same(ledger):
    got = []

    def model(chat):
        got.append(repr(chat[0]))
        chat[0]["n"] = float(chat[0].pop("n"))

    ledger.run(chatting(model, 4, lambda text: {"n": 1, "text": "a"}))
    assert got == ["{'n': 1, 'text': 'a'}"] * 4


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow")
    refusal: str | None = None
    _thread: list = []


def test_items_may_refer_to_each_other_in_what_is_not_recorded(ledger):
    def talk(ctx):
        chat = [Reply(), Reply()]
        chat[0]._thread = chat
        return [ctx.call(len, chat), ctx.call(len, [*chat, Reply()])]

    assert ledger.run(doing(talk)).state.out == [2, 3]


def test_a_field_that_is_set_to_the_none_that_it_had_is_a_change(ledger):
    def talk(ctx):
        chat = [Reply(), Reply()]
        ctx.call(len, chat)
        chat[0].refusal = None
        ctx.call(len, chat)

    ledger.run(doing(talk), id="a")
    assert [call["arguments"]["args"][0][0] for call in ledger.calls("a")] == [{}, {"refusal": None}]


SYSTEM, TOOLS, LONG = as_dict("s" * 200), [as_dict(letter * 200) for letter in "abc"], as_dict("z" * 5000)


@pytest.mark.parametrize(
    "calls",
    [
        lambda one, other: [([SYSTEM, *one], TOOLS), ([SYSTEM, *other], TOOLS)],
        lambda one, other: [([SYSTEM, *one],), ([SYSTEM, other[-1]],)],
        lambda one, other: [([SYSTEM, *one, LONG],)],
        lambda one, other: [(str(one), TOOLS), (str(other), TOOLS)],
    ],
    ids=["two chats", "a question on the side", "a long last message", "two texts"],
)
def test_a_turn_stores_only_what_is_new_whatever_comes_between(ledger, calls):
    def talk(ctx):
        one, other = [], []
        for turn in range(30):
            one.append(as_dict(f"{turn}a" * 60))
            other.append(as_dict(f"{turn}b" * 60))
            for arguments in calls(one, other):
                ctx.call(lambda *_: None, *arguments)

    ledger.run(loop := doing(talk), id="a")
    stored = [size(event.arguments) for event in reader_of(ledger).events("a") if event.kind == "call_finished"]
    assert max(stored[-20:]) < 600
    sound(ledger, loop)


def test_how_arguments_are_stored_does_not_depend_on_which_objects_they_share():
    """Or a snapshot would differ from the fold that it was made of."""
    chat = ["a", "b", "c" * 200]
    shared, apart = (Arguments({"f": [(1, {"args": [old]})]}) for old in (chat, ["a", "b", "c".join(["c" * 199, ""])]))
    assert shared.pack("f", {"args": [[*chat]]}) == apart.pack("f", {"args": [[*chat]]})
