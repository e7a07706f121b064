"""GRASP asks a model where the singles find nothing, and tells it what was wrong with its earlier replies.

python examples/grasp_with_model.py MODEL PUZZLE    (reads OPENAI_API_KEY, OPENAI_BASE_URL)
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

from loopledger.engine import Context, Ledger, Loop, stop
from loopledger.engine.chat import chat
from loopledger.loops.grasp import Board, Move, Strategy, grasp_loop, metrics


def prompt(board: Board) -> str:
    rows = [f"r{row + 1}: {' '.join(board.grid[9 * row : 9 * row + 9])}" for row in range(9)]
    task = "Fill one empty cell (0) of this Sudoku. Give your reason in a sentence, and end with a move such as r3c5=7."
    return "\n".join([task, *rows, board.feedback]).strip()


def advised_loop(ask: Any) -> Loop[Any]:
    """`ask` is what `chat` returns."""

    def ask_model(board: Board, ctx: Context[Any]) -> Iterator[Move]:
        reply = ctx.call(ask, prompt(board)).text
        for row, column, digit in re.findall(r"r([1-9])\s*c([1-9])\s*=\s*([1-9])", reply.lower())[-1:]:
            yield Move.place(9 * (int(row) - 1) + int(column) - 1, int(digit), reply.strip()[-300:], confidence=0.6)

    strategies = ["naked-single", "hidden-single", Strategy("model", ask_model), "guess"]
    return grasp_loop(strategies=strategies, max_iterations=300)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    ask = chat(sys.argv[1], price=(0.15, 0.60), max_tokens=300)  # dollars for a million tokens in, and out
    with Ledger("sudoku.db") as ledger:
        run = ledger.run(advised_loop(ask), {"grid": sys.argv[2]}, stop=[stop.budget(usd=0.05)])
    figures = metrics(run)
    print(run.reason, run.state.grid, f"{figures.tokens} tokens", figures.strategies.get("model", ""), sep="\n")
