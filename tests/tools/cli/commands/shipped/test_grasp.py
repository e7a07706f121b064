import gc
import io
import json

import pytest

from loopledger.tools.cli import main

EASY = "039250040458000912100049005003006200000708100000592400000120809020904630910083504"
SOLVED = "639251748458367912172849365583416297294738156761592483346125879825974631917683524"
MEDIUM = "000010048000670000091500200000000000307000000800000092000900006040820003160300084"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOPLEDGER_DB", raising=False)
    monkeypatch.setenv("LOOPLEDGER_DEBUG", "1")

    def invoke(*words, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main(words), *capsys.readouterr()

    return invoke


def test_a_puzzle_is_shown_beside_its_solution(cli):
    status, out, err = cli("run", "grasp", EASY.replace("0", "."))
    assert status == 0
    assert "1  . 3 9 | 2 5 . | . 4 .   1  6 3 9 | 2 5 1 | 7 4 8" in out
    assert " 0 empty  naked-single" in err


@pytest.mark.parametrize("given", [["-"], []])
def test_puzzles_come_from_standard_input(cli, given):
    status, out, _ = cli("run", "grasp", *given, "--json", stdin=f"\ufeffid,puzzle\r\n1,{EASY}\r\n")
    assert (status, json.loads(out)["state"]["grid"]) == (0, SOLVED)


def test_a_file_gets_a_summary_that_names_clashing_givens(cli, tmp_path):
    (tmp_path / "two.txt").write_text(f"{EASY}\n3{EASY[1:]}\n")
    status, out, _ = cli("run", "grasp", "two.txt", "--id", "p")
    assert status == 0
    assert "2 runs: 1 solved, 1 unsolvable." in out
    assert "p-2: r1c1 and r1c2 both hold 3 in row 1." in out
    assert "No solution: r1c1 and r1c2 both hold 3 in row 1." in cli("show", "p-2")[1]
    out = cli("run", "grasp", "two.txt", "--id", "q", "--max-iterations", "1")[1]
    assert "Neither solved nor proven unsolvable within the limits: q-1." in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bad.txt"], "bad.txt, line 2: found 80 cells"),
        (["missing.txt"], "cannot read missing.txt: No such file"),
        ([EASY + "1"], "found 82 cells"),
        ([EASY, "--strategies", "naked-singel"], "Did you mean naked-single?"),
        ([EASY, "--paths", "0"], "--paths"),
        ([EASY, "--history-window", "0"], "--history-window"),
    ],
)
def test_bad_input_is_refused_before_any_run_starts(cli, tmp_path, words, message):
    (tmp_path / "bad.txt").write_text(f"{EASY}\n{EASY[1:]}\n")
    status, _, err = cli("run", "grasp", *words)
    assert status == 2
    assert message in err
    assert not (tmp_path / "loopledger.db").exists()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--strategies", "naked-single, hidden-single", "--stuck-threshold", "2"], "stuck"),
        (["--strategies", "naked-single,hidden-single,guess", "--paths", "2"], "solved"),
        (["--max-iterations", "2"], "max-iterations"),
        (["--timeout", "0.000001"], "timeout"),
        (["--reflection-interval", "2", "--history-window", "3"], "solved"),
    ],
)
def test_flags_set_the_loop_and_are_recorded_for_a_replay(cli, flags, reason):
    assert json.loads(cli("run", "grasp", MEDIUM, "--id", "p", "--json", *flags)[1])["reason"] == reason
    assert cli("replay", "p")[0] == 0


def test_a_game_waits_at_the_end_of_the_input_and_goes_on_later(cli):
    status, _, err = cli("run", "grasp", EASY, "--interactive", "--id", "game", stdin="r1c1=3\n116\n")
    assert status == 3
    assert "Rejected r1c1=3: row 1 already has 3, at r1c2." in err
    assert "Played r1c1=6." in err
    status, out, _ = cli("resume", "game", "--json", stdin="\nauto\n")
    assert (status, json.loads(out)["state"]["grid"]) == (0, SOLVED)


def test_a_cancelled_game_dreams_in_a_process_that_has_not_run_it(cli):
    cli("run", "grasp", EASY, "--interactive", "--id", "game", stdin="ok\nok\n")
    gc.collect()  # the engine knows a loop only while it is alive
    assert cli("cancel", "game")[0] == 0
    assert "forecasts of strategies" in cli("bank", "--run", "game", "--kind", "lesson")[1]


def test_a_proof_by_failed_paths_says_that_guesses_were_tried(cli):
    wrong = "010200300600000005020000406004060900792030000000000070000027050000901000040000002"
    out = cli("run", "grasp", wrong)[1]
    assert "No solution: every guess leads to a dead end" in out and "backtrack  " not in out
