"""Absorb: each move of an iteration, each path and each fruitless search becomes an experience in the ReasoningBank."""

from typing import Any

from ...engine import Context
from .moves import Move
from .paths import outcome
from .position import outline
from .settings import Settings
from .state import Mistake, Path, Played, Puzzle, Tally, Verdict
from .strategy_order import ADVANCED_TIER, FAILED_PATH, GUESS

# The importance of what is no move: low enough to be left out of the lessons in words.
_NOTE = 0.1
_MISTAKES = 20  # kept in mind


def importance(verdict: Verdict, advanced: bool) -> float:
    outcome = {"success": 0.4, "progress": 0.2, "failure": 0.3}[verdict.outcome]
    return round(min(1.0, 0.5 + outcome + 0.2 * advanced + 0.3 * (verdict.opened > 3)), 2)


def absorb(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    position = outline(state.board())
    for name in state.missed:
        ctx.remember(f"{name} found nothing.", strategy=name, success=False, importance=_NOTE)
    paths = [_remember_path(path, ctx) for path in state.paths]
    recent, tallies, mistakes = list(state.recent), dict(state.tallies), list(state.mistakes)
    for name in state.tried:
        tallies[name] = tallies.get(name, Tally()).plus(attempts=1, misses=name in state.missed)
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
            evidence=paths,
            data={"move": move.kind, "outcome": verdict.outcome},
        )
        if move.kind == "backtrack" and state.undone:
            mistakes.append(Mistake(strategy=state.undone.strategy, cause=move.reason, dead_end=True))
        elif move.strategy == FAILED_PATH:
            mistakes.append(Mistake(strategy=GUESS, cause=move.reason, dead_end=True))
        elif not accepted and move.strategy not in settings.sound and move.kind != "guess":
            cause = f"{move} was rejected: {verdict.cause}."
            mistakes.append(Mistake(strategy=move.strategy, cause=cause, dead_end=False))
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
        ctx.remember(f"The solution is {state.grid}.", importance=_NOTE, data={"solution": state.grid})
    counts = state.counts.plus(
        moves=len(state.verdicts),
        backtracks=state.undone is not None,
        paths=len(paths),
        failed_paths=sum(path.end == "dead end" for path in state.paths),
    )
    changes = {"mistakes": mistakes[-_MISTAKES:]} if mistakes != state.mistakes else {}
    return changes | {"recent": recent, "tallies": tallies, "counts": counts}


def _remember_path(path: Path, ctx: Context[Puzzle]) -> int:
    data = {"path": path.end, "chance": path.guess.confidence, "filled": path.filled, "moves": path.moves}
    return ctx.remember(f"Path {path.guess} {outcome(path)}.", importance=_NOTE, data=data)


def _credit(state: Puzzle, move: Move, accepted: bool, settings: Settings) -> tuple[str, bool | None]:
    """Whose success or failure a move is. A decision counts only once it is backtracked, or the puzzle solved."""
    if move.kind == "backtrack" and state.undone:
        return state.undone.strategy, False
    if not accepted and state.contradiction and move.strategy in settings.sound:
        return "", False  # the deduction was right, and the position wrong
    is_decision = move.kind == "guess" or (accepted and move.strategy not in settings.sound)
    return move.strategy, None if is_decision else accepted
