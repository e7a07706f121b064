import pytest

from loopledger.loops.grasp.board import Board
from loopledger.loops.grasp.strategy_order import SHIPPED


def cell(name):
    return 9 * int(name[1]) + int(name[3]) - 10


def board(only=None, confine=None):
    """An empty grid where cells hold `only` some digits, and a unit has a digit confined to some cells."""
    gone = [(cell(name), d) for name, digits in (only or {}).items() for d in range(1, 10) if str(d) not in digits]
    for (unit, digit), names in (confine or {}).items():
        gone += [(other, digit) for other in Board.units[unit] if other not in map(cell, names.split())]
    return Board.of("0" * 81, gone)


def moves(strategy, position):
    return [str(move) for move in SHIPPED[strategy].find(position, None)]


def column(c, rows):
    return [f"r{r}c{c}" for r in rows]


def eliminating(names, digits):
    return f"{','.join(sorted(names))}-{digits}"


X_WING = {("row 1", 5): "r1c2 r1c7", ("row 5", 5): "r5c2 r5c7"}
SWORDFISH = {("column 1", 4): "r1c1 r4c1", ("column 5", 4): "r4c5 r7c5", ("column 9", 4): "r1c9 r7c9"}

CASES = {
    "naked-single": (board({"r2c3": "7"}), ["r2c3=7"], board({"r2c3": "78"})),
    "hidden-single": (board(confine={("box 5", 3): "r4c6"}), ["r4c6=3"], board(confine={("box 5", 3): "r4c6 r5c5"})),
    "pointing-pairs": (
        board(confine={("box 1", 2): "r1c1 r1c3"}),
        ["r1c4,r1c5,r1c6,r1c7,r1c8,r1c9-2"],
        board(confine={("box 1", 2): "r1c1 r2c3"}),
    ),
    "box-line-reduction": (
        board(confine={("row 1", 2): "r1c1 r1c3"}),
        ["r2c1,r2c2,r2c3,r3c1,r3c2,r3c3-2"],
        board(confine={("row 1", 2): "r1c1 r1c4"}),
    ),
    "naked-pairs": (
        board({"r1c1": "12", "r9c1": "12"}),
        [eliminating(column(1, range(2, 9)), 12)],
        board({"r1c1": "12", "r9c1": "13", "r5c5": "12"}),
    ),
    "naked-triples": (
        board({"r1c1": "12", "r5c1": "23", "r9c1": "13"}),
        [eliminating(column(1, [2, 3, 4, 6, 7, 8]), 123)],
        board({"r1c1": "12", "r5c1": "23", "r9c1": "14"}),
    ),
    "naked-quads": (
        board({"r1c1": "12", "r4c1": "23", "r5c1": "34", "r9c1": "124"}),
        [eliminating(column(1, [2, 3, 6, 7, 8]), 1234)],
        board({"r1c1": "12", "r4c1": "23", "r5c1": "34", "r9c1": "125"}),
    ),
    "hidden-pairs": (
        board(confine={("row 1", 1): "r1c1 r1c5", ("row 1", 2): "r1c1 r1c5"}),
        ["r1c1,r1c5-3456789"],
        board(confine={("row 1", 1): "r1c1 r1c5", ("row 1", 2): "r1c1 r1c6"}),
    ),
    "hidden-triples": (
        board(confine={("row 1", 1): "r1c1 r1c5", ("row 1", 2): "r1c5 r1c9", ("row 1", 3): "r1c1 r1c9"}),
        ["r1c1,r1c5,r1c9-456789"],
        board(confine={("row 1", 1): "r1c1 r1c5", ("row 1", 2): "r1c5 r1c9", ("row 1", 3): "r1c1 r1c8"}),
    ),
    "x-wing": (
        board(confine=X_WING),
        [eliminating(column(2, [2, 3, 4, 6, 7, 8, 9]) + column(7, [2, 3, 4, 6, 7, 8, 9]), 5)],
        board(confine=X_WING | {("row 5", 5): "r5c2 r5c7 r5c9"}),
    ),
    "swordfish": (
        board(confine=SWORDFISH),
        [eliminating([f"r{r}c{c}" for r in (1, 4, 7) for c in (2, 3, 4, 6, 7, 8)], 4)],
        board(confine=SWORDFISH | {("column 9", 4): "r1c9 r8c9"}),
    ),
    "xy-wing": (
        board({"r1c1": "12", "r1c5": "13", "r5c1": "23"}),
        ["r5c5-3"],
        board({"r1c1": "12", "r1c5": "13", "r5c1": "24"}),
    ),
    "forcing-chains": (
        board({"r1c1": "12", "r1c5": "13", "r5c5": "345", "r5c1": "14", "r5c9": "45"}, {("column 5", 5): "r2c5 r8c5"}),
        ["r1c1-1"],
        board({"r1c1": "12", "r1c5": "13", "r5c5": "346", "r5c1": "14"}),
    ),
}


@pytest.mark.parametrize("strategy", SHIPPED)
def test_a_strategy_fires_on_its_pattern(strategy):
    position, expected, _ = CASES[strategy]
    assert moves(strategy, position) == expected


@pytest.mark.parametrize("strategy", SHIPPED)
def test_a_strategy_does_not_fire_on_a_near_miss(strategy):
    assert moves(strategy, CASES[strategy][2]) == []


def test_a_forcing_chain_gives_the_links_that_its_dead_end_rests_on():
    [move] = SHIPPED["forcing-chains"].find(CASES["forcing-chains"][0], None)
    assert move.reason == "If r1c1 were 1, r1c5=3 and r5c1=4 would follow, and r5c5 would have no digit left."


def test_no_strategy_removes_a_true_digit_anywhere_on_the_way_to_a_solution(sudoku):
    fired = set()
    for grid in [sudoku.medium, sudoku.expert, sudoku.hard, *(sudoku.generated(seed)[0] for seed in range(4))]:
        position, solution = Board.of(grid), sudoku.solution(grid)
        while position.empty:
            found = {name: list(strategy.find(position, None)) for name, strategy in SHIPPED.items()}
            for name, batch in found.items():
                for move in batch:
                    fired.add(name)
                    assert all((solution[at] == str(digit)) == move.places for at, digit in move.pairs), (grid, move)
                    assert move.reason[0].isalnum() and move.reason.endswith(".")
            at = position.empty[0]
            for move in next(filter(None, found.values()), None) or [None]:
                if move is None:
                    position = position.with_digit(at, int(solution[at]))
                else:
                    position = position.with_digit(*move.pairs[0]) if move.places else position.without(move.pairs)
    assert fired == set(SHIPPED)
