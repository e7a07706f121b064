"""Which of GRASP's strategies earn their place? Spearpoint switches them off and on, on Sudokus generated here.

    python examples/ablate_grasp.py [PUZZLES]

A puzzle is passed if GRASP solves it without guessing. The search starts with every strategy but forcing chains.
"""

import argparse
import random

from loopledger.engine import Ledger, Loop
from loopledger.loops.grasp import STRATEGIES, Board, grasp_loop
from loopledger.loops.spearpoint import Attempt, spearpoint_loop, spearpoint_report

COMPONENTS = {name: ["off", "on"] for name in STRATEGIES if name != "guess"}


def completion(board: Board, chance: random.Random) -> str | None:
    if board.contradiction():
        return None
    if not board.empty:
        return board.grid
    cell = min(board.empty, key=lambda cell: len(board.candidates(cell)))
    digits = chance.sample(board.candidates(cell), len(board.candidates(cell)))
    return next(filter(None, (completion(board.with_digit(cell, digit), chance) for digit in digits)), None)


def generate(seed: int) -> str:
    """A puzzle with one solution: clear each cell of a full grid, unless another digit could then stand there."""
    chance = random.Random(seed)
    grid = completion(Board.of("0" * 81), chance)
    for cell in chance.sample(range(81), 81):
        cleared = f"{grid[:cell]}0{grid[cell + 1 :]}"
        if not completion(Board.of(cleared, eliminated=[(cell, int(grid[cell]))]), chance):
            grid = cleared
    return grid


def solve(candidate: dict[str, str], puzzle: str, seed: int) -> Attempt:
    strategies = [name for name, option in candidate.items() if option == "on"]
    with Ledger(":memory:") as ledger:
        run = ledger.run(grasp_loop(strategies=strategies, stuck_threshold=1), {"grid": puzzle}, seed=seed)
    return Attempt(passed=run.reason == "solved")


def ablation_loop(puzzles: int) -> Loop:
    return spearpoint_loop(
        name="grasp-strategies",
        components=COMPONENTS,
        start=dict.fromkeys(COMPONENTS, "on") | {"forcing-chains": "off"},
        attempt=solve,
        tasks=[generate(seed) for seed in range(puzzles)],
        trials=1,  # without guesses, the seed changes nothing
        max_iterations=1,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("puzzles", type=int, nargs="?", default=40)
    loop = ablation_loop(parser.parse_args().puzzles)
    with Ledger(":memory:") as ledger:
        print(spearpoint_report(ledger, ledger.run(loop, {}, seed=0).id))
