"""The strategies in their tiers, the order that experience gives them, and the search for moves in that order."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...engine import Context, LedgerError
from .board import Board
from .moves import Move
from .strategies.chains import forcing_chains
from .strategies.fish import swordfish, x_wing
from .strategies.intersections import box_line_reduction, pointing_pairs
from .strategies.singles import hidden_single, naked_single
from .strategies.subsets import hidden_pairs, hidden_triples, naked_pairs, naked_quads, naked_triples
from .strategies.wings import xy_wing

GUESS, BACKTRACK, PLAYER, FAILED_PATH = "guess", "backtrack", "player", "failed-path"
ADVANCED_TIER = 4
_WORTH_TRYING = 0.35  # the chance of finding a move below which a strategy is postponed


@dataclass(frozen=True)
class Strategy:
    """A way of your own to find moves, for `grasp_loop(strategies=)`.

    Attributes:
        name: Its name. With the name of a shipped strategy, it replaces that one.
        find: A function of the `Board` and the phase's context that yields `Move`s.
        tier: Lower tiers are tried first. The shipped strategies are in tiers 1 to 4.
        sound: A promise that its moves are always right, so they are played together and never undone. A wrong one can
            end a run as `unsolvable`. Without the promise, one move is played in each iteration, and is undone if it
            leads to a dead end.
        on_paths: Also call it at every position while guesses are followed. This suits a strategy that is quick and
            free, and it has to be `sound`.
    """

    name: str
    find: Callable[[Board, Context[Any]], Iterable[Move]]
    tier: int = ADVANCED_TIER
    sound: bool = False
    on_paths: bool = False


def _shipped(tier: int, deduce: Callable[[Board], Iterable[Move]]) -> Strategy:
    return Strategy(deduce.__name__.replace("_", "-"), lambda board, _: deduce(board), tier, sound=True, on_paths=True)


_TIERS = {
    1: [naked_single, hidden_single],
    2: [pointing_pairs, box_line_reduction],
    3: [naked_pairs, hidden_pairs, naked_triples, hidden_triples, naked_quads],
    4: [x_wing, xy_wing, swordfish, forcing_chains],
}
SHIPPED = {s.name: s for s in (_shipped(tier, deduce) for tier, deductions in _TIERS.items() for deduce in deductions)}
STRATEGIES = (*SHIPPED, GUESS)
"""The names of the shipped strategies, simplest first, and then `guess`."""


def ordered_groups(
    strategies: Iterable[Strategy], chances: Mapping[str, float], preferred: str = ""
) -> list[list[Strategy]]:
    """The tiers in order, with the strategies that are unlikely to find a move postponed: alone, the likeliest first.

    None is dropped, and a proof still comes before the unproven moves of a higher tier, so nothing is risked sooner.
    """
    tiers: dict[int, list[Strategy]] = {}
    postponed: list[Strategy] = []
    for strategy in sorted(strategies, key=lambda strategy: (not strategy.sound, strategy.name != preferred)):
        unlikely = chances.get(strategy.name, 1) < _WORTH_TRYING
        (postponed if unlikely else tiers.setdefault(strategy.tier, [])).append(strategy)
    postponed.sort(key=lambda strategy: (not strategy.sound, -chances[strategy.name]))
    groups: list[list[Strategy]] = []
    for tier, group in sorted(tiers.items()):
        due = [] if group[-1].sound else [other for other in postponed if other.sound and other.tier < tier]
        postponed = [other for other in postponed if other not in due]
        groups += [*([other] for other in due), group]
    return groups + [[strategy] for strategy in postponed]


def find_moves(
    groups: list[list[Strategy]],
    board: Board,
    ctx: Context[Any],
    refused: Mapping[str, Collection[str]],
    told: Mapping[str, str],
) -> tuple[list[Move], dict[str, list[Move]]]:
    """All moves of the first group that has any, each once, and what each strategy that was tried found.

    To repeat only moves that were `refused` is to find nothing. `told` has the strategies' feedback.
    """
    tried: dict[str, list[Move]] = {}
    for group in groups:
        batch: list[Move] = []
        covered: set[tuple[bool, int, int]] = set()
        for strategy in group:
            shown = replace(board, feedback=told[strategy.name]) if strategy.name in told else board
            moves, known = _found(strategy, shown, ctx), refused.get(strategy.name)
            tried[strategy.name] = [move for move in moves if str(move) not in known] if known else moves
            for move in tried[strategy.name]:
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
