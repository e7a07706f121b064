"""Attention: how much a cell deserves the next look. It ranks a batch and picks the cell to guess at."""

from collections.abc import Sequence

from .board import PEERS, Board, cell_name, listed
from .moves import Move
from .state import Played
from .strategy_order import GUESS


def attention(board: Board, cell: int, recent: Sequence[Played], iteration: int) -> float:
    """0.4 × 1/candidates + 0.3 × relevance + 0.2 × importance + 0.1 × recency.

    The last three come from the recent moves in the cell's row, column and box: their share of all recent moves,
    the highest importance among them, and 1 / the iterations since the latest.
    """
    if cell not in range(81) or not (candidates := board.candidates(cell)):
        return 0.0
    score, peers = 0.4 / len(candidates), PEERS[cell]
    if near := [move for move in recent if move.cell in peers or move.cell == cell]:
        score += 0.3 * len(near) / len(recent) + 0.2 * max([move.importance for move in near])
        score += 0.1 / max(1, iteration - near[-1].iteration)
    return score


def ranked(moves: Sequence[Move], board: Board, recent: Sequence[Played], iteration: int) -> list[Move]:
    """The most confident first, then by attention; a tie keeps the strategies' own order."""

    def promise(move: Move) -> tuple[float, float]:
        return move.confidence, max((attention(board, cell, recent, iteration) for cell in move.cells), default=0)

    return sorted(moves, key=promise, reverse=True)


def focus(board: Board, recent: Sequence[Played], iteration: int) -> int | None:
    """The cell with most attention among those with the fewest candidates: a wider guess multiplies the search."""
    counts = {cell: count for cell in board.empty if (count := len(board.candidates(cell)))}
    fewest = min(counts.values(), default=0)
    narrowest = [cell for cell, count in counts.items() if count == fewest]
    return max(narrowest, key=lambda cell: attention(board, cell, recent, iteration), default=None)


def guess(board: Board, cell: int) -> Move:
    digits = board.candidates(cell)
    reason = f"No strategy finds a move, and {cell_name(cell)} has only {listed(digits)} left: try {digits[0]}."
    confidence = round(1 / len(digits), 3)
    return Move(kind="guess", cells=[cell], digits=[digits[0]], reason=reason, confidence=confidence, strategy=GUESS)
