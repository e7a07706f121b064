import os
import re
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from loopledger.engine import Ledger
from loopledger.tools.cli import app, command_loader
from loopledger.tools.cli.shipped import SHIPPED

from .cli_harness import calls, cli, edit, get, project, write  # noqa: F401


def tamper(statement):
    with closing(sqlite3.connect("loopledger.db")) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'events'"):
            db.execute(f"DROP TRIGGER {trigger}")
        assert db.execute(statement).rowcount


def test_show_explains_the_end_and_looks_back():
    cli("run", "counter.py", "--id", "a", "--target", "2")
    assert "The best score, 2 in iteration 2, met the target of 2." in cli("show", "a").out
    earlier = cli("show", "a", "--at", "5", "--json").object
    assert (earlier["status"], earlier["iterations"], earlier["state"]["n"]) == ("running", 1, 1)
    assert "its events are 1 to 10" in cli("show", "a", "--at", "99").err


def test_the_machine_prints_as_mermaid_with_names_as_text():
    edit("counter.py", "@loop.phase\ndef count", "@loop.phase(next=['judge', 'count'])\ndef count")
    edit("counter.py", "stop=[", "ends=['<b>\"x\"'], stop=[")
    cli("run", "counter.py", "--id", "a")
    lines = [line.strip() for line in cli("show", "a", "--mermaid").out.splitlines()]
    names = {node: name for name, node in re.findall(r'state "(.*)" as (\w+)', "\n".join(lines))}
    moves = {re.sub(r"\w+\d", lambda node: names[node[0]], line) for line in lines if "-->" in line}
    assert lines[0] == "stateDiagram-v2"
    assert {move for move in moves if "count" in move} == {
        "[*] --> count",
        "count --> judge",
        "count --> count",
        "judge --> count",
    }
    assert {"waiting --> ready: queue", "failed --> running: resume", "running --> max_iterations"} < moves
    assert "running --> #60;b#62;#34;x#34;" in moves


def test_log_filters_by_kind_phase_iteration_and_place():
    cli("run", "counter.py", "--id", "a")

    def seqs(flags):
        return [event["seq"] for event in cli("log", "a", "--json", *flags.split()).objects]

    assert seqs("") == seqs("--follow") == list(range(1, 15))
    assert seqs("--kind step --phase judge") == [5, 9, 13]
    assert seqs("--iteration 2") == [6, 7, 8, 9]
    assert seqs("--kind started --kind finished") == [1, 14]
    assert (seqs("--after 12"), seqs("--after 99")) == ([13, 14], [])
    assert cli("log", "a", "--json").objects[-1]["hash"] == get("a").head
    assert re.search(r"^ +7 .* 2  count  call_finished  add -> 2 · \$0.10", cli("log", "a").out, re.MULTILINE)
    for flag, wrong, right in (("--kind", "stp", "step"), ("--phase", "jugde", "judge"), ("--field", "sen", "seen")):
        assert (said := cli("log", "a", flag, wrong)).status == 2
        assert f"Did you mean {right!r}" in said.err


def test_log_follows_a_field_through_its_changes_alone():
    cli("run", "counter.py", "--id", "a")

    def values(*flags):
        return [(event["seq"], event["value"]) for event in cli("log", "a", "--json", "--field", *flags).objects]

    assert values("n") == [(1, 0), (4, 1), (8, 2), (12, 3)]
    assert values("n", "--after", "4") == [(8, 2), (12, 3)]
    assert values("seen.even") == [(5, []), (9, [2])]
    assert values("state.seen.even.0") == [(9, 2)]


def test_list_filters_and_only_the_table_is_cut_short():
    write("jobs.json", [{}] * 52)
    cli("run", "counter.py", "jobs.json", "--id", "job", "--max-iterations", "1")
    cli("run", "asker.py", "--id", "a", "--tag", "team=x")
    shown = cli("list")
    assert (len(shown.out.splitlines()), "newest 50" in shown.err) == (51, True)
    assert len(cli("list", "--json").objects) == len(cli("list", "--limit", "60").out.splitlines()) - 1 == 53
    assert [run["id"] for run in cli("list", "--json", "--limit", "2").objects] == ["a", "job-52"]
    assert cli("list", "--json", "--status", "waiting").object == cli("list", "--json", "--tag", "team=x").object
    assert cli("list", "--status", "done").status == 2


def test_damage_fails_the_checks_at_its_event_and_hides_no_other_run():
    for name in "ab":
        cli("run", "counter.py", "--id", name)
    assert cli("verify").status == 0
    tamper("UPDATE events SET at = at + 1 WHERE run_id = 'a' AND seq = 6")
    for check in ("verify", "replay"):
        said = cli(check, "--json")
        assert said.status == 1
        assert [(each["id"], each["ok"], each["seq"]) for each in said.objects] == [("a", False, 6), ("b", True, None)]
    assert cli("verify", "--rebuild").status == 1
    listed = cli("list", "--json")
    assert (listed.status, listed.object["id"], "damaged at event 6" in listed.err) == (1, "b", True)
    assert cli("show", "a").status == cli("log", "a").status == cli("replay", "a").status == 1


def test_verify_checks_a_head_that_was_kept_elsewhere():
    head = cli("run", "counter.py", "--id", "a", "--json").object["head"]
    statuses = [cli("verify", "a", "--head", given).status for given in (head, head.upper(), "0" * 64, head[:8], "")]
    assert statuses == [0, 0, 1, 2, 2]
    assert cli("verify", "--head", head).status == 2


def test_rebuild_mends_a_damaged_cache():
    cli("run", "counter.py", "--id", "a")
    with closing(sqlite3.connect("loopledger.db")) as db, db:
        column = db.execute("PRAGMA table_info(snapshots)").fetchall()[-1][1]
        db.execute(f"UPDATE snapshots SET {column} = x'00'")
    assert [cli("verify", *flags).status for flags in ([], ["--rebuild"], [])] == [1, 0, 0]


def test_replay_names_the_first_difference_and_makes_no_call():
    cli("run", "counter.py", "--id", "a")
    cli("run", "asker.py", "--id", "other")
    assert "2 of 2 runs replayed" in cli("replay").out
    edit("counter.py", "n % 2 == 0", "n % 3 == 0")
    said = cli("replay", "--loop", "counter.py:loop", "--json")
    found = [said.object[key] for key in ("ok", "seq", "iteration", "phase", "path", "recorded", "replayed")]
    assert (said.status, found) == (1, [False, 9, 2, "judge", "state.seen.even[0]", 2, None])
    assert cli("replay", "a", "--from", "14").status == 0
    assert cli("replay", "--loop", "grasp").status == cli("replay", "--from", "2").status == 2
    assert len(calls()) == 3


def test_a_backup_is_a_whole_ledger_and_never_overwrites():
    head = cli("run", "counter.py", "--id", "a", "--json").object["head"]
    assert cli("backup", "copy.db", "--json").object == {"file": "copy.db"}
    assert cli("verify", "a", "--head", head, "--db", "copy.db").status == 0
    assert [cli("backup", file).status for file in ("copy.db", "", "no/copy.db", "x" * 300)] == [2] * 4


READERS = ["list", "show a", "log a", "verify", "replay a"]


@pytest.mark.parametrize(
    "words", [*READERS, "backup x.db", "pause a", "cancel a", "resume a", "answer a 1", "fork a --id b"]
)
def test_only_run_creates_a_ledger(words):
    said = cli(*words.split())
    assert (said.status, "there is no ledger at loopledger.db" in said.err) == (2, True)
    assert sorted(os.listdir()) == ["asker.py", "counter.py"]


def test_reading_changes_no_file():
    cli("run", "counter.py", "--id", "a")
    cli("backup", "copy.db")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert [cli(*words.split(), "--db", "copy.db").status for words in READERS] == [0] * len(READERS)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_unknown_id_or_command_comes_with_the_near_one():
    cli("run", "counter.py", "--id", "tagline")
    for command in ("show", "log", "verify", "replay", "pause", "cancel", "resume"):
        assert (said := cli(command, "taglin")).status == 2
        assert "Did you mean 'tagline'?" in said.err
    assert "Did you mean 'resume'?" in cli("resmue").err


def test_a_command_that_does_not_load_breaks_no_other(monkeypatch):
    monkeypatch.setitem(sys.modules, "loopledger.tools.cli.commands.backup", None)
    assert (said := cli("backup", "x.db")).status == 2
    assert "'backup' cannot be loaded" in said.err
    assert cli("--help").status == cli("run", "counter.py").status == 0


def test_version():
    assert cli("--version").out == f"loopledger {version('loopledger')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "resume replay report"),
        ("run gr", "grasp"),
        ("run grasp --pati", "--patience"),
        ("show --db x.db t", "tag"),
    ],
)
def test_the_shell_completes_commands_loops_flags_and_ids(monkeypatch, typed, offered):
    cli("run", "counter.py", "--id", "tag", "--db", "x.db")
    with Ledger("x.db") as ledger:
        ledger.fork("tag", "t;$(x)")
    monkeypatch.setenv("_LOOPLEDGER_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"loopledger {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == offered.split()


def test_every_command_and_option_has_help():
    """The manual's reference of the commands is made from it."""
    for name, module in (app.COMMANDS | {f"run {name}": f"shipped.{name}" for name in SHIPPED}).items():
        command = command_loader.command_in(module, name)
        assert command.help and command.params, name
        assert [option.name for option in command.params if not option.help] == [], name
