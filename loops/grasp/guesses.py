"""The choice of guesses: likely to hold, far-reaching, and near where the search has been failing."""

from heapq import nlargest

from .attention import attention
from .board import PEERS, Board, cell_name, listed
from .forecast import unpacked
from .moves import Move
from .position import describe_candidates
from .reflexion import blame
from .state import Puzzle
from .strategy_order import GUESS

Candidate = tuple[int, int]


def guesses(state: Puzzle, iteration: int, count: int, window: int) -> list[Move]:
    """The most worthwhile, each with its chance to hold.

    The forecast picks only a lone guess. A path shows more than it can, and a doubtful guess makes as good a path.
    """
    board, blamed = state.board(), blame(state.mistakes)
    even = {(cell, digit): 1 / len(board.candidates(cell)) for cell in board.empty for digit in board.candidates(cell)}
    chances = (_forecast(board, state.forecasts or "") or even) if count == 1 else even
    heed = {
        cell: (1 + attention(board, cell, state.recent[-window:], iteration)) * (1 + blamed[cell] / 2)
        for cell in board.empty
    }
    chosen = nlargest(count, chances, key=lambda pair: round(chances[pair] * _reach(board, *pair) * heed[pair[0]], 6))
    return [_guess(board, cell, digit, chances[cell, digit]) for cell, digit in chosen]


def _forecast(board: Board, forecasts: str) -> dict[Candidate, float]:
    """Each candidate's chance to hold, scaled so that a cell's add up to 1. Empty until the bank knows enough."""
    if not (forecast := unpacked(forecasts).get(GUESS)) or not forecast.trusted:
        return {}
    candidates, rows = describe_candidates(board)
    raw = {candidate: max(chance, 0.001) for candidate, chance in zip(candidates, forecast.chances(rows), strict=True)}
    return {(cell, digit): raw[cell, digit] / sum(raw[cell, d] for d in board.candidates(cell)) for cell, digit in raw}


def _reach(board: Board, cell: int, digit: int) -> float:
    """How much a guess sets off: each peer that loses the digit counts, and most if one candidate is then left."""
    peers = board.holding(sorted(PEERS[cell]), digit)
    return 1 + sum(1 / max(1, len(board.candidates(peer)) - 1) ** 2 for peer in peers)


def _guess(board: Board, cell: int, digit: int, chance: float) -> Move:
    reason = (
        f"No strategy finds a move, and {cell_name(cell)} has only {listed(board.candidates(cell))} left: "
        f"try {digit}, which is {chance:.0%} likely to hold."
    )
    return Move(kind="guess", cells=[cell], digits=[digit], reason=reason, confidence=round(chance, 3), strategy=GUESS)
