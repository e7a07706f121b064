import pytest

from loopledger.loops.grasp import Board, Move
from loopledger.loops.grasp.attention import attention, ranked
from loopledger.loops.grasp.experiences import importance
from loopledger.loops.grasp.review import backtrack, illegal, review
from loopledger.loops.grasp.state import Played, Puzzle, Verdict

FIVE = "5" + "0" * 80
NEARLY_A_ROW = "123456700" + "0" * 72  # r1c8 and r1c9 share 8 and 9


def by(strategy, move):
    return move.model_copy(update={"strategy": strategy})


def reviewed(state, *batch):
    state = state.model_copy(update={"batch": list(batch)})
    return state.model_copy(update=review(state, {"proof"}))


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (Move.place(0, 1, ""), "r1c1 already holds 5"),
        (Move.place(8, 5, ""), "row 1 already has 5, at r1c1"),
        (Move.place(72, 5, ""), "column 1 already has 5, at r1c1"),
        (Move.place(10, 5, ""), "box 1 already has 5, at r1c1"),
        (Move.place(80, 9, ""), "9 has been ruled out of r9c9"),
        (Move.place(-1, 1, ""), "there is no cell -1: they run from 0 to 80"),
        (Move.place(1, 0, ""), "0 is not a digit from 1 to 9"),
        (Move.eliminate([1], [5], ""), "5 cannot stand in r1c2 anyway"),
        (Move.eliminate([], [5], ""), "a move must name a cell and a digit"),
        (Move.place(40, 5, ""), ""),
    ],
)
def test_an_illegal_move_is_given_its_cause(move, cause):
    assert illegal(Board.of(FIVE, [(80, 9)]), move) == cause


def test_a_proven_move_that_leads_to_a_contradiction_marks_a_dead_end():
    state = reviewed(Puzzle(grid=NEARLY_A_ROW), by("proof", Move.place(16, 9, "")))
    assert state.grid == NEARLY_A_ROW
    assert state.contradiction == "after r2c8=9, row 1 has no place left for 9"


def test_two_proven_moves_that_clash_mark_a_dead_end():
    state = reviewed(Puzzle(grid=FIVE), by("proof", Move.place(1, 7, "")), by("proof", Move.place(2, 7, "")))
    assert state.contradiction == "r1c3=7 is forced, but row 1 already has 7, at r1c2"


def test_of_unproven_moves_the_first_that_holds_is_played_as_a_decision():
    batch = [by("hunch", Move.place(cell, 9, "")) for cell in (16, 40, 80)]
    state = reviewed(Puzzle(grid=NEARLY_A_ROW), *batch)
    assert [verdict.outcome for verdict in state.verdicts] == ["failure", "progress"]
    assert (state.grid[40], state.grid[80], state.contradiction) == ("9", "0", "")
    assert [decision.move for decision in state.decisions] == [batch[1]]


@pytest.mark.parametrize(("move", "left"), [(Move.place(7, 8, ""), (9,)), (Move.eliminate([7], [8], ""), (8,))])
def test_a_backtrack_undoes_all_that_followed_a_decision_and_keeps_its_opposite(move, left):
    state = reviewed(Puzzle(grid=NEARLY_A_ROW), by("hunch", move))
    state = reviewed(state, by("proof", Move.place(40, 1, "")), by("proof", Move.eliminate([80], [2], "")))
    state = reviewed(state, backtrack(state))
    assert (state.grid, state.decisions, state.board().candidates(7)) == (NEARLY_A_ROW, [], left)
    assert 2 in state.board().candidates(80)


def test_the_move_that_fills_the_last_cell_is_a_success(sudoku):
    solution = sudoku.solution(sudoku.easy)
    state = reviewed(Puzzle(grid="0" + solution[1:]), by("proof", Move.place(0, int(solution[0]), "")))
    assert (state.grid, state.verdicts[0].outcome) == (solution, "success")


@pytest.mark.parametrize(
    ("outcome", "opened", "advanced", "expected"),
    [
        ("progress", 3, False, 0.7),
        ("failure", 0, False, 0.8),
        ("success", 0, False, 0.9),
        ("progress", 0, True, 0.9),
        ("progress", 4, True, 1.0),
    ],
)
def test_importance_grows_with_outcome_difficulty_and_cells_opened(outcome, opened, advanced, expected):
    assert importance(Verdict(index=0, outcome=outcome, opened=opened), advanced) == expected


def played(cell, iteration, weight=0.7):
    return Played(memory=1, iteration=iteration, kind="place", strategy="s", cell=cell, digit=1, importance=weight)


def test_attention_weighs_candidates_relevance_importance_and_recency():
    recent = [played(0, 1, 0.9), played(1, 3), played(40, 4), played(41, 4)]
    expected = 0.4 / 2 + 0.3 * 2 / 4 + 0.2 * 0.9 + 0.1 / 2
    assert attention(Board.of(NEARLY_A_ROW), 7, recent, iteration=5) == pytest.approx(expected)


def test_attention_ranks_equally_confident_moves():
    board, recent = Board.of(NEARLY_A_ROW), [played(80, 1)]
    moves = [Move.place(79, 1, "", confidence=0.5), Move.place(7, 8, ""), Move.place(8, 9, "")]
    assert ranked(moves, board, recent, 2) == moves[::-1]
