"""The strategies in their tiers, the order that experience gives them, and the search for moves in that order."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...engine import Context, LedgerError
from .board import Board
from .moves import Move
from .strategies.chains import forcing_chains
from .strategies.fish import swordfish, x_wing
from .strategies.intersections import box_line_reduction, pointing_pairs
from .strategies.singles import hidden_single, naked_single
from .strategies.subsets import naked_pairs, naked_triples
from .strategies.wings import xy_wing

GUESS, BACKTRACK, PLAYER = "guess", "backtrack", "player"
ADVANCED_TIER = 4
_ENOUGH_EXPERIENCES = 10


@dataclass(frozen=True)
class Strategy:
    """A way to find moves. Lower tiers are tried first; the shipped ones are 1 to 4.

    Unless it is `sound`, its moves may be wrong: they are played one an iteration, and can be backtracked.
    """

    name: str
    find: Callable[[Board, Context[Any]], Iterable[Move]]
    tier: int = ADVANCED_TIER
    sound: bool = False


def _shipped(tier: int, deduce: Callable[[Board], Iterable[Move]]) -> Strategy:
    return Strategy(deduce.__name__.replace("_", "-"), lambda board, _: deduce(board), tier, sound=True)


_TIERS = {
    1: [naked_single, hidden_single],
    2: [pointing_pairs, box_line_reduction],
    3: [naked_pairs, naked_triples],
    4: [x_wing, xy_wing, swordfish, forcing_chains],
}
SHIPPED = {s.name: s for s in (_shipped(tier, deduce) for tier, deductions in _TIERS.items() for deduce in deductions)}
STRATEGIES = (*SHIPPED, GUESS)


def ordered_groups(
    strategies: Iterable[Strategy], postponed: Collection[str], preferred: str = ""
) -> list[list[Strategy]]:
    """The tiers in order, then the postponed strategies by tier. None is dropped, so a guess is never made sooner."""
    grouped: dict[tuple[bool, int], list[Strategy]] = {}
    for strategy in sorted(strategies, key=lambda strategy: strategy.name != preferred):
        grouped.setdefault((strategy.name in postponed, strategy.tier), []).append(strategy)
    return [grouped[key] for key in sorted(grouped)]


def unrewarding(strategies: Sequence[Strategy], record: Mapping[str, tuple[int, int]]) -> list[str]:
    """The strategies that fail more often than they succeed. The singles stay: only they can fill a cell."""
    names: list[str] = []
    for strategy in strategies:
        successes, experiences = record.get(strategy.name, (0, 0))
        is_single = strategy.tier == 1 and strategy.name in SHIPPED
        if not is_single and experiences >= _ENOUGH_EXPERIENCES and 2 * successes < experiences:
            names.append(strategy.name)
    return names


def find_moves(groups: list[list[Strategy]], board: Board, ctx: Context[Any]) -> tuple[list[Move], dict[str, bool]]:
    """All moves of the first group that has any, each once, and for each strategy tried whether it found some."""
    tried: dict[str, bool] = {}
    for group in groups:
        batch: list[Move] = []
        covered: set[tuple[bool, int, int]] = set()
        for strategy in sorted(group, key=lambda strategy: not strategy.sound):
            moves = _found(strategy, board, ctx)
            tried[strategy.name] = bool(moves)
            for move in moves:
                effects = {
                    (move.places, cell, digit) for cell, digit in move.pairs if _changes(board, move, cell, digit)
                }
                if not effects or not effects <= covered:
                    covered |= effects
                    batch.append(move.model_copy(update={"strategy": strategy.name}))
        if batch:
            return batch, tried
    return [], tried


def _changes(board: Board, move: Move, cell: int, digit: int) -> bool:
    return move.places or (cell in range(81) and digit in board.candidates(cell))


def _found(strategy: Strategy, board: Board, ctx: Context[Any]) -> list[Move]:
    found: Any = strategy.find(board, ctx) or ()
    moves: list[Any] = [found] if isinstance(found, Move) or not hasattr(found, "__iter__") else list(found)
    for move in moves:
        if not isinstance(move, Move) or move.kind not in ("place", "eliminate"):
            raise LedgerError(
                f"the strategy {strategy.name!r} gave {move!r:.80}. "
                "It must yield moves made by Move.place(...) or Move.eliminate(...)."
            )
    if strategy.sound:
        return moves
    # Backtracking proves a decision's opposite, and only one candidate's elimination has a single opposite.
    return [part for move in moves for part in (_one_by_one(board, move) or [move])]


def _one_by_one(board: Board, move: Move) -> list[Move]:
    pairs = [] if move.places else [pair for pair in move.pairs if _changes(board, move, *pair)]
    return [Move.eliminate([cell], [digit], move.reason, move.confidence) for cell, digit in pairs]
