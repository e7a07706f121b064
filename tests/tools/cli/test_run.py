import io
import os
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.engine.ledger import reader_of

from .cli_harness import COUNTER, calls, cli, edit, get, project, write  # noqa: F401

PUZZLE = "530070000600195000098000060800060003400803001700020006060000280000419005000080079"


def follow(hint):
    """Carry out the last command that a message gives."""
    return cli(*shlex.split(hint.rpartition(": loopledger ")[2]))


def test_run_resume_show_and_list_print_the_same_object():
    ran = cli("run", "counter.py:loop", "--id", "a", "--json")
    state = {"n": 3, "step": 1, "note": "", "seen": {"even": [2]}}
    assert ran.status == 0
    assert ran.object == {
        "paid": {"usd": 0.3, "tokens": 30},
        "replaced": [],
        "tags": {},
        "started": get("a").started.isoformat(),
        "parent": None,
        "id": "a",
        "loop": "counter",
        "version": 1,
        "status": "finished",
        "reason": "max_iterations",
        "explanation": "It reached its limit of 3 iterations.",
        "iterations": 3,
        "state": state,
        "best": {"score": 3, "iteration": 3, "candidate": None, "state": state},
        "spent": {"usd": 0.3, "tokens": 30},
        "unknown_costs": 0,
        "inherited": {"usd": 0, "tokens": 0},
        "pareto": {"front": [{"iteration": 3, "candidate": None, "objectives": {"high": 3}}]},
        "stall": 0,
        "question": None,
        "questions": [],
        "wake_at": None,
        "unread": 0,
        "children": [],
        "caller": None,
        "unused": {"usd": 0, "tokens": 0},
        "error": None,
        "head": get("a").head,
    }
    for words in (["resume", "a"], ["show", "a"], ["list"], ["run", "counter.py", "--id", "a"]):
        assert cli(*words, "--json") == type(ran)(0, ran.out, "")
    assert calls() == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("flags", "reason", "iterations"),
    [
        ("--max-iterations 5", "max_iterations", 5),
        ("--budget 0.2", "budget_exhausted", 2),
        ("--tokens 10", "budget_exhausted", 1),
        ("--budget 0.1 --tokens 20", "budget_exhausted", 1),
        ("--target 2", "target_met", 2),
        ("--max-iterations 9 --patience 2", "patience_exhausted", 6),
        ("--max-iterations 9 --patience 2 --min-delta 5", "patience_exhausted", 3),
        ("--max-iterations 9 --pareto-stable 3", "pareto_stable", 6),
        ("--timeout 0", "timeout", 0),
    ],
)
def test_a_limit_ends_the_run_with_status_0(flags, reason, iterations):
    ran = cli("run", "counter.py:loop", "--json", *flags.split())
    assert (ran.status, ran.object["reason"], ran.object["iterations"]) == (0, reason, iterations)


def test_min_delta_alone_changes_the_loops_own_patience():
    edit("counter.py", "stop.max_iterations(3)", "stop.patience(2, reason='stuck')")
    ran = cli("run", "counter.py", "--min-delta", "5", "--json").object
    assert (ran["reason"], ran["iterations"]) == ("stuck", 3)


def test_seed_tags_bank_and_the_ledger_from_the_environment(monkeypatch):
    monkeypatch.setenv("LOOPLEDGER_DB", "other.db")
    cli("run", "counter.py", "--id", "a", "--seed", "7", "--tag", "k=v=w", "--tag", "x=", "--bank", "acme")
    run = get("a", "other.db")
    assert (run.seed, run.tags, run.bank) == (7, {"k": "v=w", "x": ""}, "acme")
    assert not Path("loopledger.db").exists()


def test_options_may_stand_before_the_loop_and_a_value_is_not_taken_for_it():
    ran = cli("run", "--json", "--id", "refine", "--history-window", "5", "grasp", "--max-iterations", "1", PUZZLE)
    assert (ran.object["id"], ran.object["loop"], ran.object["iterations"]) == ("refine", "grasp", 1)
    assert cli("run", "--id", "grasp", "--json", "counter.py").object["loop"] == "counter"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_input_is_the_initial_state_however_it_was_saved(encoding):
    Path("in.json").write_bytes('{\r\n"n": 10, "note": "é"}\r\n'.encode(encoding))
    state = cli("run", "counter.py", "in.json", "--json").object["state"]
    assert (state["n"], state["note"]) == (13, "é")


def test_the_input_may_be_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"step": 5}')))
    assert cli("run", "counter.py", "-", "--json").object["state"]["n"] == 15


def test_many_jobs_go_on_past_a_failure_and_the_printed_command_finishes_them():
    write("many jobs.json", [{"n": 10}, {"n": 0}, {"n": 20}])
    write("boom")
    first = cli("run", "counter.py", "many jobs.json", "--json")
    name = first.objects[0]["id"].removesuffix("-1")
    assert first.status == 1
    assert [(run["id"], run["status"]) for run in first.objects] == [
        (f"{name}-1", "finished"),
        (f"{name}-2", "failed"),
        (f"{name}-3", "finished"),
    ]
    os.remove("boom")
    again = follow(first.err)
    assert (again.status, [run["state"]["n"] for run in again.objects]) == (0, [13, 3, 23])
    assert len(calls()) == 9
    assert "3 runs: 3 max_iterations. Spent $0.90" in cli("run", "counter.py", "many jobs.json", "--id", name).out


def test_a_failed_run_names_the_users_line_and_keeps_its_traceback_for_the_log():
    write("boom")
    failed = cli("run", "counter.py", "--id", "-it's", "--db", "my runs.db")
    line = COUNTER.splitlines().index('        raise ValueError("no good" + state.note)') + 1
    error, traceback, resume = failed.err.splitlines()[-3:]
    assert (failed.status, "Traceback" in failed.err) == (1, False)
    assert error.endswith(f"failed in phase 'judge', iteration 2: ValueError: no good (counter.py, line {line})")
    assert "Traceback (most recent call last)" in follow(traceback).out
    assert cli("list", "--json", "--db", "my runs.db").object["error"] == {"type": "ValueError", "message": "no good"}
    os.remove("boom")
    assert follow(resume).status == 0


def test_an_unknown_field_from_a_phase_is_bad_input():
    edit("counter.py", '{"seen":', '{"sean":')
    failed = cli("run", "counter.py", "--id", "a")
    assert (failed.status, get("a").status) == (2, "failed")
    assert "'sean'" in failed.err


def test_a_phase_that_exits_does_not_pass_for_success():
    cli("run", "counter.py", "--id", "good")
    edit("counter.py", "    ctx.observe(", "    raise SystemExit(0)\n    ctx.observe(")
    stopped = cli("run", "counter.py", "--id", "a")
    assert (stopped.status, "SystemExit: 0 (counter.py, line" in stopped.err) == (1, True)
    assert cli("replay", "good").status != 0


def test_a_finished_run_with_new_limits_gives_the_fork_that_goes_on():
    cli("run", "counter.py", "--id", "a")
    ran, resumed = (
        cli(*words, "--max-iterations", "5") for words in (["run", "counter.py", "--id=a"], ["resume", "a"])
    )
    assert (ran.status, resumed.status, ran.err) == (2, 2, resumed.err)
    assert follow(follow(ran.err).out).status == 0
    assert (get("a").iterations, get("a-more").iterations, len(calls())) == (3, 5, 5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.py:loop", "there is no file missing.py"),
        ("nowhere:loop", "No module named 'nowhere'"),
        ("grsp", "Did you mean 'grasp'?"),
        ("counter.py:lop", "has no 'lop'. Its loops are: counter.py:loop"),
        ("counter.py:add", "is a function, not a Loop"),
        ("raises.py:loop", "ZeroDivisionError: division by zero (raises.py, line 2)"),
        ("syntax.py:loop", "syntax.py, line 1"),
        ("misspelt.py:loop", "Did you mean 'judge'?"),
        ("unreachable.py:loop", "phase 'judge' of loop 'counter' is unreachable"),
        ("eager.py:loop", 'Put that under `if __name__ == "__main__":`'),
        ("counter.py missing.json", "cannot read missing.json"),
        ("counter.py counter.py", "counter.py is not valid JSON"),
        ("counter.py twice.json", "the key 'n' 2 times"),
        ("counter.py number.json", "must hold an object"),
        ("counter.py none.json", "nothing to run"),
        ("counter.py unknown.json", "state.m"),
        ("counter.py second.json", "job 2 of the input: state.n"),
        ("counter.py --budget -1", "--budget must be a finite number of 0 or more"),
        ("counter.py --target nan", "--target must be a finite number"),
        ("counter.py --max-iterations 0", "--max-iterations must be a whole number of 1 or more"),
        ("counter.py --min-delta 1", "--min-delta needs --patience"),
        ("asker.py --pareto-stable 2", "--pareto-stable needs a loop that declares objectives"),
        ("counter.py --tag acme", "--tag takes KEY=VALUE"),
        ("counter.py --tag a=\udcff", "not valid UTF-8"),
        ("counter.py --id ''", "1 to 200 characters"),
        (f"counter.py --seed {2**70}", "fits 64 bits"),
        ("counter.py --db ''", "--db is empty"),
        ("counter.py --db no/runs.db", "does not exist"),
        ("counter.py --db asker.py", "asker.py is not a ledger"),
        ("counter.py --bugdet 1", "--budget"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_folder_as_it_was(words, message):
    files = {
        "raises.py": "\n1 / 0",
        "syntax.py": "def (",
        "misspelt.py": COUNTER.replace("@loop.phase\ndef count", "@loop.phase(next=['jugde'])\ndef count"),
        "unreachable.py": COUNTER.replace("@loop.phase\ndef count", "@loop.phase(next=['count'])\ndef count"),
        "eager.py": COUNTER + "Ledger(':memory:').run(loop)",
        "twice.json": '{"n": 1, "n": 2}',
        "number.json": "3",
        "none.json": "[]",
        "unknown.json": {"m": 1},
        "second.json": [{"n": 1}, {"n": "many"}],
    }
    for name, text in files.items():
        write(name, text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    refused = cli("run", *shlex.split(words), "--json")
    assert (refused.status, refused.out, refused.err.count("Error: ") > 0) == (2, "", True)
    assert message in refused.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_ledger_from_a_newer_version_is_refused():
    cli("run", "counter.py", "--id", "a")
    with closing(sqlite3.connect("loopledger.db")) as db, db:
        db.execute("PRAGMA user_version = 9999")
    for words in (["run", "counter.py"], ["show", "a"]):
        refused = cli(*words)
        assert (refused.status, "newer" in refused.err) == (2, True)


def test_a_known_id_with_another_start_and_a_held_run_are_refused():
    write("boom")
    write("in.json", {"n": 5})
    cli("run", "counter.py", "--id", "a")
    assert (said := cli("run", "counter.py", "in.json", "--id", "a")).status == 2
    assert "another initial state" in said.err
    with Ledger("loopledger.db") as ledger:
        assert reader_of(ledger).log.holds.take("a")
        assert (said := cli("resume", "a")).status == 2
    assert "already running" in said.err


def test_a_waiting_run_is_answered_and_resumed():
    waiting = cli("run", "asker.py", "--id", "a", "--json")
    name = waiting.object["question"]
    assert (waiting.status, name["text"], name["schema"]) == (3, "Name?", {"type": "string"})
    assert cli("answer", "a", "1984", "--question", name["id"], "--by", "ops", "--why", "ticket").status == 0
    assert cli("resume", "a").status == 3
    assert "not waiting on question" in cli("answer", "a", "30", "--question", name["id"]).err
    assert (said := cli("answer", "a", "old")).status == 2
    assert "does not fit its type" in said.err
    assert cli("answer", "a", "-3", "--json").object["status"] == "ready"
    assert cli("resume", "a", "--json").object["state"] == {"name": "1984", "age": -3}
    first = cli("log", "a", "--kind", "answered", "--json").objects[0]
    assert (first["by"], first["why"]) == ("ops", "ticket")
    assert cli("answer", "a", "1").status == 2


def test_an_interactive_loop_reads_its_answers_and_waits_when_they_run_out(monkeypatch):
    edit("asker.py", "ends=", "config={'interactive': True}, ends=")
    monkeypatch.setattr("sys.stdin", io.StringIO("Ann Lee\nold\n"))
    waiting = cli("run", "asker.py", "--id", "a")
    assert (waiting.status, "does not fit its type" in waiting.err) == (3, True)
    monkeypatch.setattr("sys.stdin", io.StringIO("30\n"))
    assert cli("resume", "a", "--json").object["state"] == {"name": "Ann Lee", "age": 30}


def test_a_waiting_run_can_be_paused_and_cancelled():
    cli("run", "asker.py", "--id", "a")
    assert cli("pause", "a", "--json").object["status"] == "paused"
    assert (cli("cancel", "a").out, get("a").reason) == ("Run 'a' is cancelled.\n", "cancelled")
    assert cli("resume", "a").status == 0


def test_a_fork_takes_other_limits_fields_and_seed_and_shows_inherited_spend_apart():
    head = cli("run", "counter.py", "--id", "a", "--json").object["head"]
    changes = ["--set", "step=10", "--set", "note=7", "--seed", "1", "--max-iterations", "2"]
    forked = cli("fork", "a", "--at", "5", "--id", "b", *changes, "--json")
    assert (forked.status, forked.object["status"], get("b").seed) == (0, "paused", 1)
    done = cli("resume", "b", "--json").object
    assert (done["state"]["n"], done["state"]["note"]) == (11, "7")
    assert (done["spent"]["usd"], done["inherited"]["usd"], get("a").head) == (0.2, 0.1, head)
    assert "$0.10, 10 tokens of that" in cli("show", "b").out
    assert "will end at once as max_iterations" in cli("fork", "a", "--id", "c").err
    for flags in (["--id=b"], ["--id=d", "--set=step=x"], ["--id=d", "--set=stp=1"], ["--id=d", "--set=step"]):
        assert cli("fork", "a", *flags).status == 2


def test_a_loop_is_found_in_a_package_beside_its_neighbours_and_under_a_taken_name():
    write("pack/__init__.py")
    write("pack/sizes.py", "MOST = 2")
    write("pack/job.py", "from .sizes import MOST\n" + COUNTER.replace("max_iterations(3)", "max_iterations(MOST)"))
    write("plain/near.py", "MOST = 1")
    write("plain/json.py", "from near import MOST\n" + COUNTER.replace("max_iterations(3)", "max_iterations(MOST)"))
    for reference, iterations in (("pack/job.py:loop", 2), ("pack.job:loop", 2), ("plain/json.py:loop", 1)):
        assert cli("run", reference, "--json").object["iterations"] == iterations
    assert cli("replay").status == 0
