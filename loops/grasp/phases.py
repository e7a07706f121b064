"""Generate and Persist: the two ends of an iteration."""

from typing import Any

from ...engine import Context
from .attention import ranked
from .board import clash
from .guesses import guesses
from .interactive import consult, news
from .lessons import recall
from .paths import explore
from .reflexion import after_failure
from .review import backtrack
from .search import search
from .settings import Settings
from .state import Puzzle
from .strategy_order import GUESS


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

    if state.forecasts is None:
        changes |= recall(ctx, settings)
        state = state.model_copy(update=changes)
    asking = settings.interactive and not state.automatic
    moves, tried = search(state, ctx, settings, plain=asking)
    batch = ranked(moves, board, state.recent[-settings.history_window :], ctx.iteration)
    if not batch and GUESS in settings.strategies:
        candidates = guesses(state, ctx.iteration, settings.paths, settings.history_window)
        batch, changes["paths"] = explore(candidates, board, ctx, settings)
    if asking:
        chosen = consult(state, batch, ctx)
        batch, changes["automatic"] = (batch, True) if chosen is None else (chosen, False)
    missed = [name for name, hit in tried.items() if not hit]
    looked = state.looked | dict.fromkeys(tried, board.open)
    return changes | {"batch": batch, "tried": list(tried), "missed": missed, "looked": looked}


def persist(state: Puzzle, ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    """End the run, or let go of what the next iteration does not need."""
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
    barred, refused = after_failure(state, settings, idle) if idle else ([], {})
    # The window is trimmed now and then, since a list that only grows is much cheaper to record.
    needed = max(settings.history_window, state.counts.moves - state.counts.reflected)
    changes: dict[str, Any] = {
        "idle": idle,
        "barred": barred,
        "refused": refused,
        "news": news(state) if settings.interactive and not state.automatic else "",
        "recent": state.recent[-needed:] if len(state.recent) > 2 * needed else state.recent,
        "order": [],
        "batch": [],
        "tried": [],
        "missed": [],
        "paths": [],
        "verdicts": [],
        "undone": None,
    }
    return {name: value for name, value in changes.items() if value != getattr(state, name)}
