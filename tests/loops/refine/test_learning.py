"""Lessons of earlier runs, going on from the best, several drafts at once, and stages with their own terms."""

import json
import re
import threading
from pathlib import Path

import pytest

from loopledger.engine import BadInput, CallFailed, Ledger, effect, stop
from loopledger.loops.refine import Stage, Validator, refine_loop
from loopledger.loops.refine.edits import edit_between, in_words
from loopledger.tools.cli import main

from ...chat_server import chat_server, completion

TASK = {"task": "count"}


def greeting(told, **settings):
    """Only one greeting passes. The refiner tries each in turn, but first one that a lesson speaks for."""

    def refine(draft, feedback):
        told.append(feedback)
        helped = [each.edit.rpartition("+ ")[2] for each in feedback.lessons if each.helped]
        return helped[0] if helped else {"Yo": "Hi", "Hi": "Hello", "Hello": "Dear"}[draft]

    def validate(draft):
        return {"passed": draft == "Dear", "feedback": "The greeting is too casual."}

    return refine_loop(generate=lambda task: "Yo", validate=validate, refine=refine, stall_after=5, **settings)


def test_later_runs_get_the_lessons_of_their_named_bank_and_of_no_other(where):
    told = []
    with Ledger(where) as ledger:
        for bank in (None, None, "default", "acme", "other"):
            assert ledger.run(greeting(told), {"task": f"A letter for {bank}"}, bank=bank).iterations == 4
        assert not any(each.lessons for each in told)
        assert not ledger.bank().recall("None")
        run = ledger.run(greeting(told), {"task": "An invitation"}, bank="acme")
        assert run.iterations == 2 and ledger.replay(greeting([]), run.id).ok
    assert sorted((each.task, each.edit, each.helped) for each in told[-1].lessons) == [
        ("A letter for acme", "- Hello\n+ Dear", True),
        ("A letter for acme", "- Hi\n+ Hello", False),
        ("A letter for acme", "- Yo\n+ Hi", False),
    ]
    assert "This edit helped (0.00 to 1.00):\n- Hello\n+ Dear" in str(told[-1])


def test_an_edit_that_helped_is_recalled_behind_many_that_did_not(ledger):
    told = []
    ledger.run(greeting([]), {"task": "A letter"}, bank="b")
    futile = refine_loop(
        generate=lambda _: 0, validate=lambda _: 0, refine=lambda n, _: n + 1, stall_after=30, max_iterations=20
    )
    ledger.run(futile, TASK, bank="b")
    ledger.run(refine_loop(validate=float, refine=lambda _, f: told.append(f) or 1), TASK | {"draft": 0}, bank="b")
    assert [each.edit for each in told[0].lessons if each.helped] == ["- Hello\n+ Dear"]


def test_broken_drafts_beside_a_sound_one_do_not_fail_the_run(ledger):
    def refine(draft, feedback):
        return draft + 1 if feedback.variant == 0 else f"broken {feedback.variant}"

    loop = refine_loop(generate=lambda _: 0, validate=lambda draft: draft / 3, refine=refine, drafts=4)
    assert ledger.run(loop, TASK).reason == "threshold_met"


@pytest.mark.parametrize(
    ("old", "new", "edit"),
    [
        ("a\nb\nc", "a\nx\nc\nd", "- b\n+ x\n+ d"),
        ("a", "a", ""),
        ({*"abcdz"}, {*"abcdez"}, '+  "e",'),
        ("Same. " * 40 + "Old one. End.", "Same. " * 40 + "New one. End.", "- Old one.\n+ New one."),
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, '-  "b": 2\n+  "b": 3'),
    ],
)
def test_an_edit_holds_only_what_changed(old, new, edit):
    assert edit_between(old, new) == edit


def test_from_best_gives_up_a_worse_or_broken_draft_and_says_so(ledger):
    scores, told = {"a": 0.5, "a1": 0.2, "a2": None, "a3": 0.7, "a34": 1}, []

    def refine(draft, feedback):
        told.append(feedback)
        return f"{draft}{len(feedback.history)}"

    def validate(draft):
        return {"confidence": scores[draft] + 0, "feedback": f"Mend {draft}."}

    loop = refine_loop(generate=lambda task: "a", validate=validate, refine=refine, from_best=True)
    run = ledger.run(loop, TASK)
    assert (run.reason, run.best.state.draft) == ("threshold_met", "a34")
    assert [(each.text, each.confidence) for each in told] == [("Mend a.", 0.5)] * 3 + [("Mend a3.", 0.7)]
    assert [[each.edit for each in one.setbacks] for one in told[2:]] == [["- a\n+ a1", "- a\n+ a2"], []]
    assert [each.change for each in run.state.history] == [0.5, -0.3, 0, 0.2, 0.3]
    assert ledger.replay(loop, run.id).ok


def test_drafts_are_written_at_once_and_the_best_goes_on(ledger):
    together, judged = threading.Barrier(3, timeout=20), []

    def refine(draft, feedback):
        together.wait()
        return draft + [10, 40, 20][feedback.variant]

    def validate(draft):
        judged.append(draft)
        return draft / 100

    loop = refine_loop(generate=lambda task: 15, validate=validate, refine=refine, drafts=3)
    run = ledger.run(loop, TASK)
    assert judged == [15, 25, 55, 35, 65, 95]  # equal drafts once, and none after one that is good enough
    assert (run.reason, run.iterations, run.best.state.draft, run.state.draft) == ("threshold_met", 3, 95, 95)
    assert [each.change for each in run.state.history] == [0.15, 0.1, 0.4, 0.2, 0.1, 0.4]
    assert ledger.replay(loop, run.id).ok and ledger.verify(run.id).ok


def test_no_draft_is_paid_for_twice_or_left_unvalidated_for_want_of_money(ledger):
    made = []

    def refine(draft, feedback):
        made.append(feedback.variant)
        if made.count(2) == feedback.variant - 1 == 1:
            raise OSError("away")
        return draft + 1 + feedback.variant

    paid = effect(refine, reserve=1, failed_cost=lambda _: 0)
    loop = refine_loop(generate=lambda task: 0, validate=lambda draft: draft / 10, refine=paid, drafts=3)
    with pytest.raises(CallFailed):
        ledger.run(loop, TASK, id="r", stop=[stop.budget(usd=5)])
    run = ledger.resume(loop, "r")
    assert sorted(made) == [0, 0, 1, 1, 2, 2]
    assert (run.reason, run.spent.usd, run.best.state.draft) == ("budget_exhausted", 5, 5)


def test_a_stages_validators_see_only_drafts_that_clear_the_stages_before(ledger):
    drafts = [(0.7, 0), (0.9, 0.1), (0.9, 0.12), (0.5, 1), (0.8, 0.96)]
    told, styled = [], []

    def style(n):
        styled.append(n)
        return drafts[n][1]

    def refine(n, feedback):
        told.append((feedback.stage, feedback.instructions, feedback.confidence))
        return n + 1

    stages = {
        "FACTS": Stage(0.8, instructions="Be right."),
        "STYLE": Stage(1, validate=style, instructions="Be brief."),
    }
    loop = refine_loop(
        generate=lambda _: 0, validate=lambda n: drafts[n][0], refine=refine, stages=stages, stall_after=2
    )
    run = ledger.run(loop, TASK)
    assert (run.reason, run.best.score, styled) == ("threshold_met", 0.96, [1, 2, 4])
    assert told == [
        ("FACTS", "Be right.", 0.7),
        ("STYLE", "Be brief.", 0.1),
        ("STYLE", "Be brief.", 0.12),
        ("FACTS", "Be right.", 0.5),
    ]
    assert ledger.run(loop, TASK, stop=[stop.max_iterations(4)]).best.state.draft == 2


def test_a_lesson_does_not_compare_the_confidences_of_two_stages(ledger):
    stages = {"A": Stage(0.8, validate=lambda n: 0.7 + n / 10), "B": Stage(1, validate=lambda n: 0.1)}
    loop = refine_loop(generate=lambda _: 0, refine=lambda *_: 2, stages=stages, max_iterations=2)
    ledger.run(loop, TASK, bank="b")
    assert ledger.bank("b").list(kind="lesson")[0].text.endswith("This edit helped:\n- 0\n+ 2")


def test_a_required_validator_keeps_a_draft_in_its_stage(ledger):
    checks = {"good": lambda _: 1, "must": Validator(lambda _: False, required=True, weight=0)}
    stages = {"A": Stage(0.5, validate=lambda n: n), "B": Stage(1, validate=checks)}
    run = ledger.run(refine_loop(generate=lambda _: 0.4, refine=lambda *_: 1, stages=stages), TASK)
    assert (run.reason, run.best.state.draft, run.state.stage) == ("progress_stalled", 1, "B")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"stages": ["DRAFT"]}, "a dict by name"),
        ({"drafts": 0}, "at least 1"),
        ({"drafts": 1000}, "64 or fewer"),
        ({"stages": {"A": Stage(1, validate=bool)}}, "would never run"),
        ({"stages": {"A": "soon"}}, "rising confidences"),
        ({"stages": {"A": Stage(1, instructions=["x"])}}, "must be text"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, said):
    with pytest.raises(BadInput, match=said):
        refine_loop(validate=bool, refine=max, **settings)


def test_commands_and_a_chat_model_are_told_the_lessons_and_the_instructions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOPLEDGER_DB", raising=False)
    usual = ["run", "refine", "--task", "t", "--bank", "b", "--generate", "echo no", "--check", "any: grep -q ."]
    usual += ["--check", "yes: grep -q yes1", "--stage-validator", "POLISH=yes", "--instructions", "POLISH=Say a=b."]
    refiner = (
        'cat "$LOOPLEDGER_INSTRUCTIONS" "$LOOPLEDGER_LESSONS" >told$LOOPLEDGER_VARIANT; echo yes$LOOPLEDGER_VARIANT'
    )
    for run_id in "ab":
        assert main([*usual, "--refine", refiner, "--drafts", "2", "--from-best", "--id", run_id]) == 0
    instructions, *lessons = Path("told1").read_text().splitlines()
    assert instructions == "Say a=b."
    assert {(each["edit"], each["helped"]) for each in map(json.loads, lessons)} == {
        ("- no\n+ yes0", False),
        ("- no\n+ yes1", True),
    }
    assert main(["replay", "b"]) == 0
    with chat_server(answer=lambda request: completion("yes1")) as server:
        assert main([*usual, "--model", "m", "--price", "0,0", "--base-url", server.url]) == 0
    assert re.search('this edit helped: (add|replace .* with) "yes1"', str(server.requests[0]))
    assert "Say a=b." in str(server.requests[0])
    capsys.readouterr()
    for wrong, said in {
        "FINAL=yes": "no stage is named",
        "STYLE=z": "no validator is named",
        "STYLE=any": "left for the stage LAYOUT",
    }.items():
        assert main([*usual, "--refine", "cat", "--stage-validator", wrong]) == 2
        assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("It costs 5 bucks each.", "It costs 5 dollars each.", 'replace "bucks" with "dollars"'),
        ("We open at 9.", "Note: We open at 9.", 'add "Note:" at the start'),
        ("We open at 9.", "We open at 9. Come in!", 'add "Come in!" at the end'),
        ("We open at 9.", "We open daily at 9.", 'add "daily" after "open"'),
        ("a\nb\nc", "c", 'remove "a\nb"'),
        ("a b", "a  b\n\n", "change the spacing"),
    ],
)
def test_a_model_is_told_just_the_words_that_an_edit_changed(old, new, words):
    assert in_words(edit_between(old, new)) == words
