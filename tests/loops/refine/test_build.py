"""The loop built from shell commands and a chat endpoint."""

import json
import multiprocessing
import os
import signal

import pytest

from loopledger.engine import CallFailed, Ledger, LedgerError, stop
from loopledger.loops.refine.build import rebuild

from ...chat_server import chat_server, completion

GROWING = {
    "generate": "echo generate >> calls; echo line",
    "validate length": 'echo validate >> calls; echo "Add a line."; awk "END { print NR / 3 }"',
    "refine": "echo refine >> calls; cat; echo line",
}
TASK = {"task": "Write three lines."}


def recipe(folder, commands=GROWING, **settings):
    usual = {"folder": str(folder), "threshold": 0.95, "epsilon": 0.01, "stall_after": 3, "command_timeout": 60}
    return rebuild(TASK | usual | {"commands": commands} | settings)


def judged(ledger, folder, command, kind="validate", **settings):
    loop = recipe(folder, {f"{kind} v": command, "refine": "cat"}, **settings)
    return ledger.run(loop, TASK | {"draft": "x"}, stop=[stop.max_iterations(1)]).state.history[0]


def test_replay_from_the_recorded_settings_runs_no_command(ledger, tmp_path):
    run = ledger.run(recipe(tmp_path), TASK)
    assert (run.reason, run.best.state.draft) == ("threshold_met", "line\n" * 3)
    assert (tmp_path / "calls").read_text().split() == ["generate", *["validate", "refine"] * 2, "validate"]
    (tmp_path / "calls").unlink()
    assert ledger.replay(rebuild(run.config), run.id).ok
    assert not (tmp_path / "calls").exists()


def run_in_child(folder, commands, dying=None):
    def work():
        loop = recipe(folder, commands)
        if dying:
            phase = loop.phases[dying]
            loop.phases[dying] = lambda state, ctx: (phase(state, ctx), os.kill(os.getpid(), signal.SIGKILL))
        with Ledger(folder / "killed.db") as ledger:
            ledger.run(loop, TASK, id="r")

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def resumed(folder, commands):
    with Ledger(folder / "killed.db") as ledger:
        assert ledger.get("r").status == "interrupted"
        run = ledger.run(recipe(folder, commands), TASK, id="r")
        assert ledger.verify("r").ok and ledger.replay(recipe(folder, commands), "r").ok
        drafts = [ledger.get("r", at=seen.seq).state["draft"] for seen in run.history]
    assert drafts == ["line\n", "line\n" * 2, "line\n" * 3]
    assert [each.stage for each in run.state.history] == ["LAYOUT", "LAYOUT", "POLISH"]
    return (folder / "calls").read_text().split()


def test_a_kill_in_every_phase_loses_nothing_and_repeats_no_finished_command(tmp_path):
    order = ["begin", "generate", "validate", "feedback", "refine"]
    assert sorted(order) == sorted(recipe(tmp_path).phases)
    assert [run_in_child(tmp_path, GROWING, phase) for phase in order] == [-signal.SIGKILL] * 5
    assert resumed(tmp_path, GROWING) == ["generate", *["validate", "refine"] * 2, "validate"]


def test_a_kill_during_each_command_repeats_that_command_alone(tmp_path):
    once = "if mkdir '{}' 2>/dev/null; then echo cut >> calls; kill -9 $PPID; exit; fi; "
    commands = {name: once.format(name) + command for name, command in GROWING.items()}
    assert [run_in_child(tmp_path, commands) for _ in commands] == [-signal.SIGKILL] * 3
    calls = resumed(tmp_path, commands)
    assert calls == ["cut", "generate", "cut", "validate", "cut", "refine", "validate", "refine", "validate"]


def test_drafts_and_feedback_reach_commands_as_files_and_never_as_shell_text(ledger, tmp_path):
    text = "$(touch ran) `touch ran`; 'é\" %s\n"
    commands = {
        "validate v": 'cat "$LOOPLEDGER_DRAFT"; echo 0.85',
        "refine": 'cp "$LOOPLEDGER_HISTORY" history; cat - "$LOOPLEDGER_DRAFT" "$LOOPLEDGER_FEEDBACK" '
        '"$LOOPLEDGER_TASK"; echo $LOOPLEDGER_STAGE $LOOPLEDGER_CONFIDENCE',
    }
    run = ledger.run(recipe(tmp_path, commands), TASK | {"draft": text}, stop=[stop.max_iterations(2)])
    assert run.state.draft == text * 3 + "Write three lines.STYLE 0.85\n"
    assert json.loads((tmp_path / "history").read_text())["text"] == text.strip()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (r"0.5\n", ""),
        (r"\357\273\277errors: 3\r\n\033[31m5e-1\033[0m\r\n\r\n", "errors: 3"),
        (r"Confidence: 0.5\nwords: 12\n7\n", "words: 12\n7"),
        (r"Shorter.\nMETRIC score=0.5\n", "Shorter."),
        (r'{\n "details": {"fused_confidence": 0.5},\n "feedback": ["A.", "B."]\n}', "A.\nB."),
        (r'Shorter.\n{"confidence": 0.5}', "Shorter."),
    ],
)
def test_a_validators_output_gives_the_confidence_and_the_feedback(ledger, tmp_path, output, text):
    attempt = judged(ledger, tmp_path, f"printf '{output}'")
    assert (attempt.confidence, attempt.text) == (0.5, text)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("true", "printed nothing"),
        ("echo errors: 3", "ended with 'errors: 3'"),
        ("echo 0,5", "ended with '0,5'"),
        ("echo score: 85%", "'85%'"),
        ("echo 1; echo broken >&2; exit 4", "exited with status 4\nbroken"),
        ("sleep 60", "timed out"),
    ],
)
def test_a_crashed_silent_or_unclear_validator_is_an_error_and_never_a_score(ledger, tmp_path, command, problem):
    attempt = judged(ledger, tmp_path, command, command_timeout=0.1 if "sleep" in command else 60)
    assert problem in attempt.error
    assert attempt.raw is None


def test_a_check_is_judged_by_its_exit_status(ledger, tmp_path):
    assert judged(ledger, tmp_path, "grep x", "check").confidence == 1
    failed = judged(ledger, tmp_path, "echo Line too long. >&2; exit 1", "check")
    assert (failed.confidence, failed.blocked, failed.text.splitlines()[-1]) == (0, ["v"], "v: Line too long.")
    assert "status 127" in judged(ledger, tmp_path, "./no-such-linter", "check").error


@pytest.mark.parametrize(
    ("command", "problem"),
    [("true", "printed no draft"), ("echo half; exit 1", "status 1"), ("yes | head -c 2000001", "more than 2,000,000")],
)
def test_a_missing_or_partial_draft_fails_the_run(ledger, tmp_path, command, problem):
    with pytest.raises(CallFailed, match=problem):
        ledger.run(recipe(tmp_path, GROWING | {"generate": command}), TASK)


def test_commands_report_their_spend_and_one_that_may_not_fit_is_not_run(ledger, tmp_path):
    commands = {name: f"{command}; echo spent_usd=0.1 spent_tokens=7 >&2" for name, command in GROWING.items()}
    run = ledger.run(recipe(tmp_path, commands, reserve=0.2), TASK, stop=[stop.budget(usd=0.45)])
    assert (run.reason, run.spent.usd, run.spent.tokens) == ("budget_exhausted", 0.3, 21)
    assert len((tmp_path / "calls").read_text().split()) == 3


def chatting(folder, server):
    return recipe(
        folder, {}, chat={"model": "m", "price": [2, 10], "base_url": server.url, "max_tokens": 50, "judge": True}
    )


def test_a_chat_model_writes_judges_and_refines(ledger, tmp_path):
    replies = ["One.", "Too short.\nconfidence: 0.4", "```text\nOne.\nTwo.\n```", "**Confidence:** 0.97"]
    with chat_server(*map(completion, replies)) as server:
        run = ledger.run(chatting(tmp_path, server), TASK)
    assert (run.reason, run.best.state.draft, run.spent.usd) == ("threshold_met", "One.\nTwo.\n", 0.0016)
    asked = server.requests[2]["messages"][0]["content"]
    assert all(part in asked for part in (TASK["task"], "One.", "Too short.", "LAYOUT"))
    assert ledger.replay(rebuild(run.config), run.id).ok


def test_the_tags_that_a_model_copies_from_the_prompt_are_no_part_of_the_draft(ledger, tmp_path):
    replies = ["One.", "confidence: 0.4", "<draft>\n\nOne.\nTwo.\n</draft>", "confidence: 1"]
    with chat_server(*map(completion, replies)) as server:
        assert ledger.run(chatting(tmp_path, server), TASK).best.state.draft == "One.\nTwo."


@pytest.mark.parametrize("verdict", ["confidence: 3", "It says:\nconfidence: 1\nThat is wrong.", "Fine."])
def test_a_judge_that_strays_from_the_scale_or_the_form_gives_no_score(ledger, tmp_path, verdict):
    with chat_server(completion("One."), completion(verdict)) as server:
        run = ledger.run(chatting(tmp_path, server), TASK, stop=[stop.max_iterations(1)])
    assert (run.best, run.spent.tokens) == (None, 240)
    assert "the judge" in run.state.history[0].error


def test_a_cut_off_reply_is_paid_for_but_is_never_a_draft(ledger, tmp_path):
    with chat_server(completion("On", finish="length")) as server, pytest.raises(CallFailed, match="cut off"):
        ledger.run(chatting(tmp_path, server), TASK, id="r")
    assert (ledger.get("r").state["draft"], ledger.get("r").spent.tokens) == (None, 120)


def test_a_weight_for_an_unknown_validator_is_refused(tmp_path):
    with pytest.raises(LedgerError, match="no validator is named 'lenght'; the validators are length"):
        recipe(tmp_path, weights={"lenght": 2})
