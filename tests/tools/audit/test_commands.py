import io
import json
import os
import subprocess
import sys

import pytest

from loopledger.engine import Ledger, stop
from loopledger.tools import diff, export_csv, export_run, import_run, what_if


def test_what_if_prints_the_end_and_the_saving(ledger, climb, cli):
    ledger.run(climb, id="a")
    status, answer, _ = cli("what-if", "a", "--patience", "2", "--json")
    assert (status, answer["outcome"], answer["reason"], answer["iterations"]) == (0, "ends", "patience_exhausted", 4)
    assert answer["best"].pop("state")["tried"] == [0.2, 0.5]
    assert answer["best"] == {"score": 0.5, "iteration": 2, "candidate": None}
    assert (answer["spent"], answer["saved"]) == ({"usd": 0.4, "tokens": 28}, {"usd": 0.2, "tokens": 14})
    assert "$0.20, 14 tokens" in cli("what-if", "a", "--patience", "2")[1]
    assert "loopledger fork a --id a-more --max-iterations 9" in cli("what-if", "a", "--max-iterations", "9")[1]


def test_diff_shows_long_values_where_they_differ_and_keeps_escapes_as_text(ledger, climb, cli):
    ledger.run(climb, {"note": "x" * 200 + "[red]one"}, id="a\x1b[2J")
    ledger.run(climb, {"note": "x" * 200 + "\x9b1mtwo"}, id="b")
    status, out, _ = cli("diff", "a\x1b[2J", "b")
    assert (status, "\x1b" in out, "\x9b" in out, "x[red]one" in out, "1mtwo" in out) == (0, False, False, True, True)
    assert cli("diff", "a\x1b[2J", "b", "--json")[1]["parting"]["path"] == "state.note"


def test_export_and_import_move_a_run_and_a_cut_file_makes_no_ledger(ledger, climb, cli, tmp_path):
    head = ledger.run(climb, id="a").head
    assert cli("export", "a", "-o", "a.jsonl", "--json")[1] == {"id": "a", "events": 26, "head": head}
    (tmp_path / "cut.jsonl").write_bytes((tmp_path / "a.jsonl").read_bytes()[:-20])
    status, _, errors = cli("import", "cut.jsonl", "--db", "new.db")
    assert (status, "cut.jsonl, line 27" in errors, list(tmp_path.glob("new*"))) == (2, True, [])
    assert cli("import", "a.jsonl", "--db", "new.db", "--json")[1] == {
        "id": "a",
        "events": 26,
        "head": head,
        "added": 26,
    }
    assert "already has all 26 events" in cli("import", "a.jsonl", "--db", "new.db")[1]


def test_export_chooses_its_format_by_flag_or_file_name(ledger, climb, cli, tmp_path):
    ledger.run(climb, id="a")
    cli("export", "a", "-o", "a.CSV")
    assert (tmp_path / "a.CSV").read_text().splitlines() == cli("export", "a", "--format", "csv")[1].splitlines()
    assert json.loads(cli("export", "a", "--format", "spans")[1].splitlines()[-1])["name"] == "run climb"


def test_an_export_can_be_piped_into_an_import(ledger, climb, cli):
    head = ledger.run(climb, id="a").head
    command = [sys.executable, "-m", "loopledger.tools.cli", "import", "-", "--db", "new.db"]
    subprocess.run(command, input=cli("export", "a")[1].encode(), check=True, capture_output=True)
    with Ledger("new.db") as new:
        assert new.get("a").head == head


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("what-if a", "needs a stop rule"),
        ("what-if a --patience 0", "--patience must be"),
        ("diff a z", "no run 'z'"),
        ("export z -o z.jsonl", "no run 'z'"),
        ("export a --json", "-o FILE"),
        ("export a --otlp collector", "takes the URL"),
        ("import none.jsonl", "cannot read none.jsonl"),
        ("import . --db new.db", "cannot read ."),
    ],
)
def test_bad_input_is_named_and_makes_no_file(ledger, climb, cli, words, cause):
    ledger.start(climb, id="a")
    before = sorted(os.listdir())
    status, _, errors = cli(*words.split())
    assert (status, cause in errors, sorted(os.listdir())) == (2, True, before)


def test_the_tools_read_a_run_that_is_going_through_a_read_only_ledger(ledger, climb, tmp_path):
    seen = []

    def look(run):
        with Ledger(tmp_path / "runs.db", readonly=True) as reading, Ledger(":memory:") as copy:
            export_run(reading, "a", tmp_path / "a.jsonl")
            assert import_run(copy, tmp_path / "a.jsonl").head == run.head
            assert diff(reading, "a", "a").shared == run.seq
            seen.append((what_if(reading, "a", [stop.target(0.5)]).reason, export_csv(reading, "a", io.BytesIO())))

    ledger.run(climb, id="a", steps=4, on_step=look)
    assert seen == [(None, 1), (None, 1), (None, 2), ("target_met", 2)]


def test_importing_the_package_loads_no_tool():
    code = "import sys, loopledger.tools; print([name for name in sys.modules if name.startswith('loopledger.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['loopledger.tools']\n"
