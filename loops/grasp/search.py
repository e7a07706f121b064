"""The choice of strategies: those that the bank's forecasts expect to find a move are tried first."""

from ...engine import Context
from .forecast import chances
from .lessons import remember_attempts
from .moves import Move
from .position import describe, since_last_attempt
from .reflexion import feedback
from .review import illegal
from .settings import Settings
from .state import Puzzle
from .strategy_order import SHIPPED, Strategy, find_moves, ordered_groups


def search(state: Puzzle, ctx: Context[Puzzle], settings: Settings, plain: bool) -> tuple[list[Move], dict[str, bool]]:
    """The moves of the first group that has any, and for each strategy tried whether it found some.

    A hint should be the simplest move there is, so for a player the order is `plain`.
    """
    board = state.board()
    available = [strategy for strategy in settings.all_strategies if strategy.name not in state.barred]
    keys = {strategy.name: _key(strategy) for strategy in available}
    position = describe(board, after_elimination=bool(state.recent) and state.recent[-1].kind == "eliminate")
    since = {name: since_last_attempt(board, state.looked.get(name)) for name in keys}
    rows = {keys[name]: [*position.values(), *since[name]] for name in keys}
    forecast = {} if plain else chances(state.forecasts or "", rows)
    likely = {name: forecast[key] for name, key in keys.items() if key in forecast}

    named = {strategy.name: strategy for strategy in available}
    fixed = [[named[name] for name in names if name in named] for names in state.order]
    groups = fixed or ordered_groups(available, likely, "" if plain else state.preferred)
    refused = {name: [move for reply in replies for move in reply] for name, replies in state.refused.items()}
    told = {strategy.name: feedback(state, strategy.name) for strategy in available if not strategy.sound}
    moves, tried = find_moves(groups, board, ctx, refused, told)
    if tried:
        useful = {name: any(not illegal(board, move) for move in found) for name, found in tried.items()}
        attempts = {keys[name]: [useful[name], *since[name]] for name in tried}
        remember_attempts(ctx, state, position, attempts, forecast, stalled=not any(move.places for move in moves))
    return moves, {name: bool(found) for name, found in tried.items()}


def _key(strategy: Strategy) -> str:
    """One that replaces a shipped strategy is not judged by that one's record."""
    return strategy.name if SHIPPED.get(strategy.name, strategy) is strategy else f"your {strategy.name}"
