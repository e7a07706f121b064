import pytest

from loopledger.engine import Ledger
from loopledger.loops.grasp import Move, Strategy, grasp_loop, metrics
from loopledger.loops.grasp.board import clash

FEW = ["naked-single", "hidden-single", "guess"]


@pytest.fixture
def ledger():
    with Ledger(":memory:") as opened:
        yield opened


def test_every_path_is_on_record_and_no_failed_one_was_true(ledger, sudoku):
    loop, solution = grasp_loop(strategies=FEW, paths=3), sudoku.solution(sudoku.hardest)
    run = ledger.run(loop, {"grid": sudoku.hardest})
    trajectory = [memory for memory in ledger.bank().trajectory(run.id) if memory.data]
    paths = [memory for memory in trajectory if "path" in memory.data]
    assert run.state.grid == solution and ledger.replay(loop, run.id).ok
    assert len(paths) == metrics(run).paths and len(paths) % 3 == 0
    assert sum(path.data["path"] == "dead end" for path in paths) == metrics(run).failed_paths > 0

    first = next(memory for memory in trajectory if memory.strategy == "failed-path")
    row, column, digit = (int(first.text[at]) for at in (1, 3, 5))
    assert solution[9 * row + column - 10] != str(digit) and " fails after " in first.text

    last = [memory for memory in trajectory if memory.data.get("move") == "guess"][-1]
    compared = ledger.bank().evidence(last)
    assert len(compared) == 3 and "solves the puzzle" in last.text
    assert all(path.text.split()[1] in last.text for path in compared)


def test_several_paths_save_backtracks_and_one_is_a_plain_guess(ledger, sudoku):
    one, four = (metrics(ledger.run(grasp_loop(paths=n), {"grid": sudoku.hardest}, bank=str(n))) for n in (1, 4))
    assert one.paths == 0 and one.backtracks > 2 * four.backtracks
    assert one.iterations > four.iterations


def test_an_empty_grid_is_filled_within_the_default_limit(ledger):
    run = ledger.run(grasp_loop(paths=2), {"grid": "0" * 81})
    assert run.reason == "solved" and not clash(run.state.grid)


def test_paths_call_a_users_strategy_only_if_it_is_offered_for_them(ledger, sudoku):
    seen = {"proof": set(), "hunch": set(), "paid": set()}

    def looking(name):
        def find(board, ctx):
            seen[name].add(board)
            return [Move.eliminate([1], [1], "It changes nothing.")] if name == "proof" and board.grid != stall else []

        return find

    stall = ledger.run(grasp_loop(strategies=FEW[:2], stuck_threshold=1), {"grid": sudoku.hardest}).state.grid
    own = [Strategy("proof", looking("proof"), tier=1, sound=True, on_paths=True)]
    own += [Strategy("hunch", looking("hunch")), Strategy("paid", looking("paid"), sound=True)]
    ledger.run(grasp_loop(strategies=[*FEW, *own]), {"grid": stall}, steps=1, bank="new")
    assert len(seen["hunch"]) == len(seen["paid"]) == 1 < len(seen["proof"])
