"""`log --full`, and the commands that the terminal offers."""

import os
import pty
import shlex
from typing import Annotated, Literal

import pytest
from pydantic import Field, TypeAdapter

from loopledger.engine import BadInput, CallFailed, Loop, stop
from loopledger.tools.offers import shape

from ..pages.sample_runs import POLICY, Decision, Plain, asking, support


def test_full_gives_what_the_lines_cut_and_each_message_once(ledger, cli):
    with pytest.raises(CallFailed):
        ledger.run(support, {"fails_in": 3}, id="r")
    last_rule = POLICY.splitlines()[-1]
    _, out, err = cli("log", "r")
    assert last_rule not in out and "--full" in err
    _, out, err = cli("log", "r", "--full", "--kind", "call_started", "--kind", "step")
    assert out.count(last_rule) == out.count("user: Where is parcel number 1?") == 1 and not err
    assert "- They have asked about 1 parcels" in out and "+ They have asked about 2 parcels" in out
    for words in (["--event", "15"], ["--kind", "failed"], ["--iteration", "3"]):
        out = cli("log", "r", "--full", *words)[1]
        assert last_rule in out and "parcel number 3?" in out and "raise ConnectionError" in out
        assert "got as far as: I am sorry, your parcel" in out
    assert cli("log", "r", "--event", "4", "--json")[1]["seq"] == 4
    assert "its events are 1 to 16" in cli("log", "r", "--event", "17")[2]


def offered(text, label):
    return shlex.split(next(line for line in text.splitlines() if line.startswith(label)).rpartition("loopledger ")[2])


def test_an_offered_answer_asks_for_its_value_and_never_records_another(ledger, cli, monkeypatch):
    ledger.run(asking(str), id="-r")
    words = offered(cli("show", "--", "-r")[2], "To answer with text")
    assert cli(*words)[0] == 2 and ledger.get("-r").question
    keyboard, terminal = pty.openpty()
    with open(terminal) as stdin, open(keyboard, "wb", 0):
        monkeypatch.setattr("sys.stdin", stdin)
        for typed, status in ((b"\n", 2), (b"Send another.\n", 0)):
            os.write(keyboard, b"pasted along with it\n")
            monkeypatch.setattr("loopledger.tools.cli.answers.note", lambda *_, line=typed: os.write(keyboard, line))
            assert cli(*words)[0] == status
    assert ledger.resume(asking(str), "-r").state.value == "Send another."


def test_a_questions_data_is_shown_wherever_it_is_asked(ledger, cli, monkeypatch):
    loop = Loop("approval", state=Plain, stop=[stop.max_iterations(1)])

    @loop.phase
    def ask(state, ctx):
        ctx.ask("May it?", bool, data={"fee": 20, "ref": "\x1b[2J"})

    ledger.run(loop, id="r")
    data = '{"fee": 20, "ref": "\\u001b[2J"}'
    assert data in cli("show", "r")[1] and data in cli("log", "r")[1]
    prompts = []
    monkeypatch.setattr("loopledger.tools.cli.commands.answer.asked_for", lambda *a: prompts.append(a[2]) or "true")
    assert cli("answer", "r")[0] == 0 and prompts == [f"May it?\n{data}"]


def test_calls_shows_a_chat_as_its_last_turn_unless_the_text_sought_is_elsewhere(ledger, cli):
    ledger.run(support, id="r")
    out = cli("calls", "r")[1]
    assert "    user: Where is parcel number 2?\n    -> assistant: calls find_order(" in out and '"role"' not in out
    assert "Rule 31: a refund" in cli("calls", "r", "--contains", "Rule 31:")[1]


def test_a_refusal_names_its_place_once(ledger, cli):
    loop = Loop("wrong", state=Plain, stop=[stop.max_iterations(1)])

    @loop.phase
    def misspell(state, ctx):
        return {"valeu": 1}

    with pytest.raises(BadInput):
        ledger.run(loop, id="r")
    assert cli("show", "r")[1].count("phase 'misspell'") == 1


def test_an_offered_message_takes_its_value_at_the_end(ledger, cli):
    loop = Loop("listener", state=Plain, stop=[stop.max_iterations(1)])

    @loop.phase
    def listen(state, ctx):
        return {"value": ctx.receive("my topic", int)}

    ledger.run(loop, id="r")
    words = offered(cli("show", "r")[2], "To send it a whole number")
    assert cli(*words)[0] == 2 and cli(*words, "7")[0] == 0 and ledger.resume(loop, "r").state.value == 7


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (bool, "true or false"),
        (Annotated[int, Field(ge=1, le=5)], "a whole number (at least 1, at most 5)"),
        (Literal["yes"] | None, '"yes" or null'),
        (list[Decision], '[{"verdict": "publish" or "hold", "note"?: text}, …]'),
        (dict[str, tuple[float, str]], "{text: [a number, text], …}"),
        (object, "any JSON"),
    ],
)
def test_the_shape_of_an_answer_is_said_in_words(kind, said):
    assert shape(TypeAdapter(kind).json_schema()) == said
