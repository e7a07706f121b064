import random
from itertools import islice
from types import SimpleNamespace

import pytest

from loopledger.loops.grasp.board import Board


def solutions(board, rng=None):
    """Plain search, with none of the strategies."""
    if not board.empty:
        yield board.grid
        return
    cell = min(board.empty, key=lambda cell: len(board.candidates(cell)))
    digits = board.candidates(cell)
    for digit in rng.sample(digits, len(digits)) if rng else digits:
        yield from solutions(board.with_digit(cell, digit), rng)


def generated(seed, givens=0):
    """A puzzle with one solution, and that solution: cells are emptied until `givens` are left or none can go."""
    rng = random.Random(seed)
    grid = solution = next(solutions(Board.of("0" * 81), rng))
    for cell in rng.sample(range(81), 81):
        emptier = f"{grid[:cell]}0{grid[cell + 1 :]}"
        if 81 - grid.count("0") > givens and len(list(islice(solutions(Board.of(emptier)), 2))) == 1:
            grid = emptier
    return grid, solution


def relabelled(grid, seed):
    """A puzzle that is as hard, with other digits and its bands of rows in another order."""
    rng = random.Random(seed)
    bands = "".join(grid[at : at + 27] for at in rng.sample([0, 27, 54], 3))
    return bands.translate(str.maketrans("123456789", "".join(rng.sample("123456789", 9))))


@pytest.fixture(scope="session")
def sudoku():
    """Generated puzzles: `medium` needs tiers 2 and 3, `expert` tier 4, `hard` many chains, and `hardest` a guess."""
    return SimpleNamespace(
        easy="039250040458000912100049005003006200000708100000592400000120809020904630910083504",
        medium="000010048000670000091500200000000000307000000800000092000900006040820003160300084",
        expert="401087009000090007000000300802900004000004016060070000000001003600400000908000050",
        hard="000000680002050000080004000050700030970010020040006001024000000600001208000008090",
        hardest="010200000600000005020000406004060900792030000000000070000027050000901000040000002",
        impossible="000000000000001000900000007700060008038004609600000000309006000000950800810000004",
        generated=generated,
        relabelled=relabelled,
        solution=lambda grid: next(solutions(Board.of(grid))),
    )
