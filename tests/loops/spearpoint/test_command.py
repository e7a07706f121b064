import json

import pytest

from loopledger.loops.spearpoint.command import Command
from loopledger.tools.cli import main

CONFIG = """
command = 'echo x >> made; test "$LOOPLEDGER_OPTION_FIX_CASE" = on; echo usd=0.01 passed=$(($? == 0))'
tasks = "tasks.csv"
trials = 1

[components]
fix-case = ["off", "on"]

[start]
fix-case = "off"
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(config=CONFIG, *flags, tasks="\ufeffMy tasks;\r\n;\r\nq;a\r\n1;x\r\n;\r\n2;y\r\n3;z\r\n"):
        (tmp_path / "system.toml").write_text(config)
        (tmp_path / "tasks.csv").write_bytes(tasks.encode())
        status = main(["run", "spearpoint", str(tmp_path / "system.toml"), "--db", str(tmp_path / "runs.db"), *flags])
        out, err = capsys.readouterr()
        return status, out, " ".join(err.split())

    return run


def test_it_improves_a_system_behind_a_command_and_replays_without_it(run, tmp_path):
    status, out, _ = run(CONFIG, "--json", "--workers", "2", "--id", "tuned")
    result = json.loads(out)
    assert (status, result["reason"], result["best"]["candidate"]) == (0, "snr_achieved", {"fix-case": "on"})
    assert result["spent"]["usd"] == 0.18
    (tmp_path / "tasks.csv").unlink()
    assert main(["replay", "tuned", "--db", str(tmp_path / "runs.db")]) == 0
    assert (tmp_path / "made").read_text() == "x\n" * 18


def test_a_file_can_have_a_range_and_a_text_that_a_command_rewrites(run, tmp_path):
    (tmp_path / "system.sh").write_text(
        """case "$LOOPLEDGER_OPTION_PROMPT" in *please*) n=$LOOPLEDGER_OPTION_N;; *) n=0;; esac
        echo "{\\"score\\": 0.$n, \\"feedback\\": \\"please\\"}" """
    )
    config = """command = "sh system.sh"\ntasks = "tasks.csv"\ntrials = 1\ntarget_snr = 0.8
        [components]\nn = {low = 0, high = 8, step = 2}\nprompt = {rewrite = "grep -o please | head -1"}
        [start]\nn = 2\nprompt = "Do it" """
    result = json.loads(run(config, "--json", "--id", "a")[1])
    assert result["best"]["candidate"] == {"n": 8, "prompt": "please"}
    assert main(["replay", "a", "--db", str(tmp_path / "runs.db")]) == 0


def test_the_screen_says_what_changed_and_what_was_won(run):
    held_out = '[[battlefields]]\nname = "test"\ntasks = ["other"]\nscore_to_beat = 0.5\n'
    _, out, _ = run("enable_campaign = true\n" + CONFIG + held_out)
    for words in ("fix-case: off -> on gained", "test: won with 1.000 against 0.5", "Best: fix-case = on"):
        assert words in out


@pytest.mark.parametrize(
    ("config", "tasks", "message"),
    [
        (CONFIG, "q,a\n", "tasks.csv holds no tasks"),
        (CONFIG.replace('= "off"', '= "of"'), "q\n1\n", 'start sets fix-case to "of", which is not among its options'),
        ("budget_usd = 5\n" + CONFIG, "q\n1\n", "a budget needs reserve_usd at the top"),
        ("budget_usd = 0.01\nreserve_usd = 0.02\n" + CONFIG, "q\n1\n", "too small for one evaluation"),
        (
            "budget_usd = 5\nreserve_usd = 0\n" + CONFIG.replace('["off", "on"]', '{rewrite = "cat"}'),
            "q\n1\n",
            "needs reserve_usd in the component 'fix-case'",
        ),
        ("budget = 5\n" + CONFIG, "q\n1\n", "budget: there is no such setting"),
        (CONFIG.replace("tasks.csv", "gone.csv"), "", "cannot read the tasks in"),
        (CONFIG.replace('["off", "on"]', "{low = 2, high = 1}"), "q\n1\n", "'fix-case': a Range needs two numbers"),
        (CONFIG.replace('["off", "on"]', "{low = 1, hi = 2}"), "q\n1\n", "high: this setting is required"),
        (CONFIG + "[", "", "is not valid TOML"),
    ],
)
def test_bad_input_gets_its_cause_and_starts_nothing(run, tmp_path, config, tasks, message):
    status, _, err = run(config, tasks=tasks)
    assert (status, (tmp_path / "runs.db").exists()) == (2, False)
    assert message in err


def test_a_mistyped_command_stops_the_run_at_no_cost_until_it_is_mended(run):
    config = "reserve_usd = 0.02\n" + CONFIG
    status, _, err = run(config.replace("echo usd", "ecoh usd"), "--id", "typo")
    assert status != 0
    assert "ecoh: not found" in err and "repeat your run command with --id typo" in err
    result = json.loads(run(config, "--id", "typo", "--json")[1])
    assert (result["reason"], result["spent"]["usd"]) == ("snr_achieved", 0.18)


def test_the_budget_flag_is_the_one_that_must_cover_an_evaluation(run):
    config = "budget_usd = 0.01\nreserve_usd = 0.02\n" + CONFIG
    assert run(config, "--budget", "1")[0] == 0
    assert "$0.05 is too small" in run(config, "--budget", "0.05")[2]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("true", {"passed": True}),
        ("echo score=0.25", {"passed": False, "score": 0.25}),
        ("false", {"passed": False}),
        ("echo Passed: False", {"passed": False}),
        ("echo passed=1 spent_usd=0.5 tokens=7 safety=0.9", {"passed": True, "usd": 0.5, "tokens": 7, "safety": 0.9}),
        ("""echo log; echo '{"passed": false, "usd": 0.1, "answer": 3}'""", {"passed": False, "usd": 0.1}),
        ("""grep -qxF '{"candidate": {"a": 1}, "task": "$(x)", "seed": 5}'""", {"passed": True}),
    ],
)
def test_a_commands_answer_is_read(tmp_path, line, fields):
    attempt = Command(line, str(tmp_path), 60).attempt({"a": 1}, "$(x)", 5)
    assert attempt.model_dump(exclude_none=True, exclude={"seconds"}) == fields


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("exit 3", "exited with status 3"),
        ("echo Oops >&2; exit 1", "exited with status 1: Oops"),
        ("echo usd=1 passed=maybe", "printed 'maybe' for passed"),
        ("echo 'seconds: 12 ms'", "printed '12 ms' for seconds"),
        ("echo safety=90", "safety: input should be less than or equal to 1"),
        ("""echo '{"ok": true}'""", 'printed JSON without "passed"'),
    ],
)
def test_a_commands_fault_is_a_failed_attempt_with_its_cause(tmp_path, line, error):
    attempt = Command(line, str(tmp_path), 60).attempt({}, "task", 0)
    assert not attempt.passed
    assert error in attempt.error


def test_an_attempt_that_crashes_still_costs_what_it_reported(tmp_path):
    assert Command("echo usd=0.3 passed=maybe; exit 2", str(tmp_path), 60).attempt({}, "task", 0).usd == 0.3


def test_a_batch_command_answers_a_line_for_each_task(tmp_path):
    command = Command("""echo fitting; echo '{"passed": true}'; echo '{"passed": false}'""", str(tmp_path), 60)
    assert [attempt.passed for attempt in command.attempt_batch({}, [1, 2], 0)] == [True, False]
    with pytest.raises(RuntimeError, match="printed 2 lines of JSON for 3 tasks"):
        command.attempt_batch({}, [1, 2, 3], 0)


@pytest.mark.parametrize(
    "printed", ['{\n  "passed": false\n}', '{"passed": false}\ndone', "log\n{'passed': False}\ndone"]
)
def test_a_verdict_in_json_is_never_taken_for_a_pass(tmp_path, printed):
    (tmp_path / "said").write_text(printed)
    assert not Command("cat said", str(tmp_path), None).attempt({}, 0, 0).passed
