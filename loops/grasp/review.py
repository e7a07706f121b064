"""Review: try each move of a batch on the board, keep those that hold, and say why the others do not."""

from collections.abc import Collection
from typing import Any

from .board import PEERS, UNITS, UNITS_OF, Board, cell_name, cell_names, listed
from .moves import Move
from .state import Decision, Puzzle, Verdict, board_at
from .strategy_order import BACKTRACK


def illegal(board: Board, move: Move) -> str:
    """The rule that a move breaks as it stands, or "" if it breaks none."""
    if not move.pairs or (move.places and len(move.pairs) > 1):
        return "a move must name a cell and a digit"
    for cell, digit in move.pairs:
        if cell not in range(81):
            return f"there is no cell {cell}: they run from 0 to 80"
        if digit not in range(1, 10):
            return f"{digit} is not a digit from 1 to 9"
    if not move.places:
        if board.holding(move.cells, *move.digits):
            return ""
        return f"{listed(move.digits)} cannot stand in {cell_names(move.cells)} anyway"
    [(cell, digit)] = move.pairs
    if digit in board.candidates(cell):
        return ""
    if board.grid[cell] != "0":
        return f"{cell_name(cell)} already holds {board.grid[cell]}"
    for name in UNITS_OF[cell]:
        for other in UNITS[name]:
            if board.grid[other] == str(digit):
                return f"{name} already has {digit}, at {cell_name(other)}"
    return f"{digit} has been ruled out of {cell_name(cell)}"


def review(state: Puzzle, sound: Collection[str]) -> dict[str, Any]:
    """The state's changes. All the moves of `sound` strategies are played; failing those, one that is unproven.

    A guess is played after the moves that rule out its rivals.
    """
    if state.batch and state.batch[0].kind == "backtrack":
        return _undo(state)
    board, eliminated, decisions = state.board(), list(state.eliminated), state.decisions
    verdicts: list[Verdict] = []
    contradiction, accepted = state.contradiction, False
    for index, move in sorted(enumerate(state.batch), key=lambda entry: entry[1].strategy not in sound):
        proven = move.strategy in sound
        cause = illegal(board, move)
        spare = (cause and not move.places) if proven else move.kind != "guess" and not illegal(state.board(), move)
        if accepted and spare:
            continue  # an elimination that an earlier one has made, or an alternative that is not needed
        if cause:
            verdicts.append(Verdict(index=index, outcome="failure", cause=cause))
            if proven and not illegal(state.board(), move):
                contradiction = f"{move} is forced, but {cause}"
                break
            continue
        after = board.with_digit(*move.pairs[0]) if move.places else board.without(move.pairs)
        cause = after.contradiction()
        if move.kind == "guess" or not (proven or cause):
            decisions = [*decisions, Decision(move=move, grid=board.grid, eliminated=len(eliminated))]
        if cause:
            verdicts.append(Verdict(index=index, outcome="failure", cause=f"after it, {cause}"))
            if proven or move.kind == "guess":
                contradiction = f"after {move}, {cause}"
                break
            continue
        if not move.places:
            eliminated += [10 * cell + digit for cell, digit in move.pairs if digit in board.candidates(cell)]
        outcome = "progress" if after.empty else "success"
        verdicts.append(Verdict(index=index, outcome=outcome, opened=_opened(board, after, move)))
        board, accepted = after, True
    return {
        "grid": board.grid,
        "eliminated": eliminated,
        "decisions": decisions,
        "contradiction": contradiction,
        "verdicts": verdicts,
    }


def _opened(before: Board, after: Board, move: Move) -> int:
    cells = PEERS[move.cells[0]] if move.places else move.cells
    return sum(after.masks[cell] != before.masks[cell] and after.masks[cell].bit_count() == 1 for cell in cells)


def backtrack(state: Puzzle) -> Move:
    """The move that takes back the latest decision."""
    wrong = state.decisions[-1].move
    reason = f"{wrong} leads to a dead end ({state.contradiction}), so it is undone with all that followed it."
    return Move(kind="backtrack", cells=wrong.cells, digits=wrong.digits, reason=reason, strategy=BACKTRACK)


def _undo(state: Puzzle) -> dict[str, Any]:
    """Return to before the latest decision, knowing now that its opposite holds."""
    *decisions, wrong = state.decisions
    eliminated = state.eliminated[: wrong.eliminated]
    [(cell, digit)] = wrong.move.pairs
    others = [other for other in board_at(wrong.grid, tuple(eliminated)).candidates(cell) if other != digit]
    eliminated += [10 * cell + ruled_out for ruled_out in ([digit] if wrong.move.places else others)]
    return {
        "grid": wrong.grid,
        "eliminated": eliminated,
        "decisions": decisions,
        "contradiction": board_at(wrong.grid, tuple(eliminated)).contradiction(),
        "verdicts": [Verdict(index=0)],
        "undone": wrong.move,
    }
