"""Several paths: follow each guess on a copy of the board, rule out those that fail, and take the best of the rest."""

from collections.abc import Sequence
from typing import Any

from ...engine import Context
from .board import Board, listed
from .moves import Move
from .review import illegal
from .settings import Settings
from .state import Path
from .strategy_order import FAILED_PATH, Strategy, find_moves, ordered_groups


def explore(
    guesses: Sequence[Move], board: Board, ctx: Context[Any], settings: Settings
) -> tuple[list[Move], list[Path]]:
    """The batch to play, and the paths that it rests on. One guess has nothing to be compared with, and is played."""
    if len(guesses) < 2:
        return list(guesses), []
    groups = ordered_groups([strategy for strategy in settings.all_strategies if strategy.on_paths], {})
    paths = [_follow(guess, board, groups, ctx) for guess in guesses]
    batch = [_ruled_out(path) for path in paths if path.end == "dead end"]
    standing = [path for path in paths if path.end != "dead end"]
    best = max(standing, key=_promise, default=None)
    # Ruling a candidate out may get the strategies going again, which is safer than a path that is still open.
    if best and (best.end == "solved" or not batch):
        batch.append(_taken(best, paths))
    return batch, paths


def _promise(path: Path) -> tuple[bool, float, int]:
    """A solution comes first, then the guess most likely to hold, then the path that got furthest."""
    return path.end == "solved", path.guess.confidence, path.removed


def _follow(guess: Move, start: Board, groups: list[list[Strategy]], ctx: Context[Any]) -> Path:
    board, played = start.with_digit(*guess.pairs[0]), list[str]()
    while not (cause := board.contradiction()) and board.empty:
        before = board
        for move in find_moves(groups, board, ctx, {}, {})[0]:
            # Of two forced moves that clash the second is left out, and the contradiction then shows on the board.
            if not illegal(board, move):
                board = board.with_digit(*move.pairs[0]) if move.places else board.without(move.pairs)
                played.append(str(move))
        if board is before:
            break
    end = "dead end" if cause else "open" if board.empty else "solved"
    filled = len(start.empty) - len(board.empty)
    return Path(guess=guess, end=end, cause=cause, moves=played, filled=filled, removed=start.open - board.open)


def outcome(path: Path) -> str:
    moves = f"{len(path.moves)} sound move{'s' * (len(path.moves) != 1)}"
    if path.end == "open":
        return f"stays open after {moves}, with {path.removed} fewer candidates"
    return f"solves the puzzle in {moves}" if path.end == "solved" else f"fails after {moves}: {path.cause}"


def _ruled_out(path: Path) -> Move:
    guess = path.guess
    reason = f"The path {guess} {outcome(path)}."
    return Move(kind="eliminate", cells=guess.cells, digits=guess.digits, reason=reason, strategy=FAILED_PATH)


def _taken(best: Path, paths: Sequence[Path]) -> Move:
    def brief(path: Path) -> str:
        return (
            f"{path.guess.confidence:.0%} likely, {path.removed} fewer candidates" if path.end == "open" else path.end
        )

    others = listed(f"{path.guess} ({brief(path)})" for path in paths if path is not best)
    why = "" if best.end == "solved" else f", and is {best.guess.confidence:.0%} likely to hold"
    reason = f"No strategy finds a move. The path {best.guess} {outcome(best)}{why}. It is taken over {others}."
    return best.guess.model_copy(update={"reason": reason})
