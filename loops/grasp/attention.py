"""Attention: how much a cell deserves the next look. It ranks a batch and helps to pick the cell to guess at."""

from collections.abc import Sequence

from .board import PEERS, Board
from .moves import Move
from .state import Played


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
