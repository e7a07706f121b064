import re
import threading
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, field_validator

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.events.errors import BadInput


class Out(BaseModel):
    out: Any = None


class Approval(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def is_even(cls, amount):
        assert amount % 2 == 0, "it must be even"
        return amount


def doing(work, iterations=1):
    loop = Loop("asking", state=Out, stop=[stop.max_iterations(iterations)])

    @loop.phase
    def act(state, ctx):
        return {"out": work(ctx)}

    return loop


def test_each_question_waits_for_its_own_answer(where):
    loop = doing(lambda ctx: [ctx.ask("Ship?", bool), ctx.ask("Ship?", bool)], iterations=2)
    asked = []
    for value in (True, False, False, True):
        with Ledger(where) as ledger:
            run = ledger.run(loop, id="a")
            assert (run.status, run.question.text, run.question.schema) == ("waiting", "Ship?", {"type": "boolean"})
            assert ledger.run(loop, id="a").head == run.head
            for earlier in asked:
                with pytest.raises(BadInput, match="not waiting on question"):
                    ledger.answer("a", value, question=earlier)
            asked.append(run.question.id)
            ledger.answer("a", value, question=run.question.id, by="ops", why="looks right")
            with pytest.raises(BadInput, match="not waiting"):
                ledger.answer("a", value)
    with Ledger(where) as ledger:
        assert ledger.resume(loop, "a").state.out == [False, True]
        assert {(event.by, event.why) for event in ledger.events("a") if event.kind == "answered"} == {
            ("ops", "looks right")
        }
        assert ledger.verify("a").ok and ledger.replay(loop, "a").ok


def test_an_answer_is_checked_against_its_type(ledger):
    loop = doing(lambda ctx: ctx.ask("How much?", Approval).amount)
    ledger.run(loop, id="a")
    with pytest.raises(BadInput, match="at amount: 'lots' is not of type 'integer'"):
        ledger.answer("a", {"amount": "lots"})
    ledger.answer("a", {"amount": 3})
    assert "it must be even" in ledger.resume(loop, "a").question.text
    ledger.answer("a", Approval(amount=4))
    assert ledger.resume(loop, "a").state.out == 4


@pytest.mark.parametrize(
    ("verdict", "out", "sent"), [({"happened": True, "result": 7}, 7, 1), ({"happened": False}, 2, 2)]
)
def test_a_call_in_doubt_waits_for_a_person_even_if_the_code_has_changed(ledger, verdict, out, sent):
    made = []

    def send() -> int:
        made.append(1)
        if len(made) == 1:
            raise SystemExit
        return len(made)

    loop = doing(lambda ctx: ctx.call(effect(send, at_most_once=True)))
    with pytest.raises(SystemExit):
        ledger.run(loop, id="a")
    assert "send was cut off" in ledger.resume(doing(lambda ctx: "no call now"), "a").question.text
    assert ledger.resume(loop, "a").status == "waiting"
    ledger.answer("a", verdict)
    assert (ledger.resume(loop, "a").state.out, len(made)) == (out, sent)
    assert ledger.verify("a").ok and ledger.replay(loop, "a").ok


def test_a_timeout_leaves_such_a_call_in_doubt_and_a_result_of_the_wrong_type_is_asked_again(ledger):
    never = threading.Event()
    loop = doing(lambda ctx: ctx.call(effect(never.wait, at_most_once=True, timeout=0.01, returns=bool)))
    assert ledger.run(loop, id="a").status == "waiting"
    never.set()
    ledger.answer("a", {"happened": True, "result": "perhaps"})
    assert "did not fit" in ledger.resume(loop, "a").question.text
    ledger.answer("a", {"happened": True, "result": False})
    assert ledger.resume(loop, "a").state.out is False


def test_a_misspelt_field_of_an_answer_is_refused_not_left_at_its_default(ledger):
    class Verdict(BaseModel):
        approved: bool = True

    loop = doing(lambda ctx: ctx.ask("Ship?", Verdict).approved)
    ledger.run(loop, id="a")
    with pytest.raises(BadInput, match="aproved"):
        ledger.answer("a", {"aproved": False})
    ledger.answer("a", Verdict(approved=False))
    assert ledger.resume(loop, "a").state.out is False


@pytest.mark.parametrize("terms", [lambda send: send, lambda send: send.then(lambda receipt: receipt.number)])
def test_an_at_most_once_call_whose_result_is_unusable_is_not_made_again(ledger, terms):
    sent = []
    send = terms(effect(lambda: sent.append(1) or object(), at_most_once=True))
    loop = doing(lambda ctx: ctx.call(send))
    for _ in range(2):
        assert "left no result" in ledger.run(loop, id="a").question.text
    ledger.answer("a", {"happened": True, "result": 7})
    assert (ledger.resume(loop, "a").state.out, sent) == (7, [1])
    assert ledger.verify("a").ok and ledger.replay(loop, "a").ok


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Annotated[float, Field(multiple_of=0.1)], 0.3, 0.35),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë", "R2"),
        (Annotated[str, Field(pattern=re.compile(r"^(?!no)"))], "yes", "no"),
        (UUID, "0" * 32, "0" * 31),
    ],
)
def test_an_answer_is_accepted_just_when_its_type_accepts_it(ledger, kind, good, bad):
    loop = doing(lambda ctx: str(ctx.ask("What?", kind)))
    ledger.run(loop, id="a")
    with pytest.raises(BadInput, match="does not fit"):
        ledger.answer("a", bad)
    ledger.answer("a", good)
    assert ledger.resume(loop, "a").status == "finished"
