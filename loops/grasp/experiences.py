"""Absorb: each move of an iteration, and each search that found nothing, becomes an experience in the ReasoningBank."""

from typing import Any

from ...engine import Context
from .board import Board
from .moves import Move
from .settings import Settings
from .state import Played, Puzzle, Tally, Verdict
from .strategy_order import ADVANCED_TIER, GUESS

# Low enough to be left out of dreams: a miss tells only as part of its strategy's success rate.
_MISS_IMPORTANCE = 0.1


def features(board: Board) -> dict[str, float]:
    """A position as the bank compares it: the share of cells filled, and of all 729 candidates still open."""
    candidates = sum(map(int.bit_count, board.masks))
    return {"filled": round(1 - len(board.empty) / 81, 2), "candidates": round(candidates / 729, 2)}


def importance(verdict: Verdict, advanced: bool) -> float:
    outcome = {"success": 0.4, "progress": 0.2, "failure": 0.3}[verdict.outcome]
    return round(min(1.0, 0.5 + outcome + 0.2 * advanced + 0.3 * (verdict.opened > 3)), 2)


def absorb(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    position = features(state.board())
    for name in state.missed:
        ctx.remember(f"{name} found nothing.", strategy=name, success=False, importance=_MISS_IMPORTANCE)
    recent, tallies = list(state.recent), dict(state.tallies)
    for verdict in state.verdicts:
        move, accepted = state.batch[verdict.index], not verdict.cause
        weight = importance(verdict, move.strategy != GUESS and settings.tiers.get(move.strategy, 0) >= ADVANCED_TIER)
        strategy, success = _credit(state, move, accepted, settings)
        memory = ctx.remember(
            f"{move}: {move.reason}" + ("" if accepted else f" Rejected: {verdict.cause}."),
            title="" if strategy else f"a dead end met by {move.strategy}",
            strategy=strategy,
            success=success,
            importance=weight,
            features=position,
            data={"move": move.kind, "outcome": verdict.outcome},
        )
        played = Played(
            memory=memory,
            iteration=ctx.iteration,
            kind=move.kind,
            strategy=move.strategy,
            cell=move.cells[0] if move.cells else -1,
            digit=move.digits[0] if move.digits else 0,
            importance=weight,
            accepted=accepted,
            opened=verdict.opened,
        )
        recent.append(played)
        tallies[move.strategy] = tallies.get(move.strategy, Tally()).plus(moves=accepted, rejected=not accepted)
    if "0" not in state.grid:
        for decision in state.decisions:
            text = f"{decision.move} was not proven, and led to the solution."
            ctx.remember(text, strategy=decision.move.strategy, success=True, importance=0.9, features=position)
    counts = state.counts.plus(moves=len(state.verdicts), backtracks=state.undone is not None)
    return {"recent": recent, "tallies": tallies, "counts": counts}


def _credit(state: Puzzle, move: Move, accepted: bool, settings: Settings) -> tuple[str, bool | None]:
    """Whose success or failure a move is. A decision counts only once it is backtracked, or the puzzle solved."""
    if move.kind == "backtrack" and state.undone:
        return state.undone.strategy, False
    if not accepted and state.contradiction and move.strategy in settings.sound:
        return "", False  # the deduction was right, and the position wrong
    is_decision = move.kind == "guess" or (accepted and move.strategy not in settings.sound)
    return move.strategy, None if is_decision else accepted
