"""Generate and Persist: the two ends of an iteration."""

from typing import Any

from ...engine import Context
from .attention import focus, guess, ranked
from .board import clash
from .interactive import consult, news
from .review import backtrack
from .settings import Settings
from .state import Puzzle, Tally
from .strategy_order import GUESS, PLAYER, find_moves, ordered_groups


def generate(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    """Propose a batch: a backtrack at a dead end, else the moves of the lowest group that has any, else a guess."""
    board, changes = state.board(), dict[str, Any]()
    if not state.givens:
        changes["givens"] = state.grid
        if cause := clash(state.grid) or board.contradiction():
            return changes | {"contradiction": cause}
    if state.contradiction:
        return {"batch": [backtrack(state)] if state.decisions else []}
    if not board.empty:
        return changes

    asking = settings.interactive and not state.automatic
    available = [strategy for strategy in settings.all_strategies if strategy.name not in state.barred]
    # A hint should be the simplest move there is, so experience does not reorder the strategies for a player.
    # Nor for a puzzle's first climb past the singles, which lets a postponed strategy earn its place back.
    plain = asking or all(settings.tiers.get(name, 1) <= 1 for name in state.tallies)
    groups = ordered_groups(available, () if plain else state.postponed, "" if asking else state.preferred)
    moves, tried = find_moves(groups, board, ctx)
    recent = state.recent[-settings.history_window :]
    batch = ranked(moves, board, recent, ctx.iteration)
    if not batch and GUESS in settings.strategies:
        cell = state.focus if state.focus is not None else focus(board, recent, ctx.iteration)
        batch = [] if cell is None else [guess(board, cell)]
    if asking:
        chosen = consult(state, batch, ctx)
        batch, changes["automatic"] = (batch, True) if chosen is None else (chosen, False)
    tallies = {name: state.tallies.get(name, Tally()).plus(attempts=1, misses=not hit) for name, hit in tried.items()}
    missed = [name for name, hit in tried.items() if not hit]
    return changes | {"batch": batch, "missed": missed, "tallies": state.tallies | tallies}


def persist(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    """End the run, or choose the next focus and let go of what the next iteration does not need."""
    board = state.board()
    solved = not board.empty and not state.contradiction
    moved = any(not verdict.cause for verdict in state.verdicts)
    idle = 0 if moved or state.contradiction or solved else state.idle + 1
    # Digits that rest on a guess may be wrong, so `run.best` is the fullest grid that is proven.
    ctx.observe(score=round(1 - len(board.empty) / 81, 4), eligible=solved or not state.decisions)
    if solved:
        ctx.finish("solved")
    elif state.contradiction and not state.decisions:
        ctx.finish("unsolvable")
    elif idle >= settings.stuck_threshold:
        ctx.finish("stuck")

    # Any accepted move, even a backtrack, narrows the search for good. So the only cycle is an iteration that
    # changes nothing, and it is broken by barring the strategies that got nowhere until the position changes.
    failed = [*state.missed, *(state.batch[verdict.index].strategy for verdict in state.verdicts)]
    barred = [name for name in dict.fromkeys([*state.barred, *failed]) if name != PLAYER] if idle else []
    window = settings.history_window
    return {
        "idle": idle,
        "barred": barred,
        "focus": focus(board, state.recent[-window:], ctx.iteration + 1),
        "news": news(state) if settings.interactive and not state.automatic else "",
        "recent": state.recent[-max(window, state.counts.moves - state.counts.reflected) :],
        "batch": [],
        "missed": [],
        "verdicts": [],
        "undone": None,
    }
