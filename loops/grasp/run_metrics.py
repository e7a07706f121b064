"""A GRASP run in figures, whether it is running, paused or finished."""

from dataclasses import dataclass
from typing import Any

from ...engine import BadInput, Run
from .board import Board
from .state import Puzzle, Tally


@dataclass(frozen=True)
class Metrics:
    """A GRASP run in figures. Moves and attempts along a path, which are made on a copy of the board, are not counted.

    Attributes:
        iterations: The iterations so far.
        seconds: The time that the run has taken.
        seconds_per_iteration: The mean time of an iteration.
        tokens: The tokens that your own strategies' calls have used.
        filled: The cells filled, not counting the givens.
        eliminated: The puzzle's candidates that are now ruled out, by a placed digit or by an elimination.
        moves: The moves that were accepted.
        rejected: The moves that were rejected.
        backtracks: How often a guess or an unproven move was undone.
        paths: The guesses that were followed on a copy of the board.
        failed_paths: Those of them that led to a dead end.
        misses: How often a strategy was tried and found nothing.
        insights: The notes that the loop has made about its own moves.
        patterns: Those of the insights that are patterns, such as a streak of one strategy.
        breakthroughs: Those of the insights that are about a move that opened the puzzle up.
        strategies: For each strategy by name, its `attempts`, `misses`, `moves` and `rejected`.
    """

    iterations: int
    seconds: float
    seconds_per_iteration: float
    tokens: int
    filled: int
    eliminated: int
    moves: int
    rejected: int
    backtracks: int
    paths: int
    failed_paths: int
    misses: int
    insights: int
    patterns: int
    breakthroughs: int
    strategies: dict[str, Tally]


def metrics(run: Run[Any]) -> Metrics:
    """The figures of a GRASP `run`, whether it is running, paused or finished. It may come from `ledger.get`."""
    if run.loop != "grasp":
        raise BadInput(f"the run {run.id!r} belongs to the loop {run.loop!r}, not to grasp.")
    state = Puzzle.model_validate(run.state)
    tallies, givens = state.tallies.values(), Board.of(state.givens or state.grid)
    filled = len(givens.empty) - state.grid.count("0")
    return Metrics(
        iterations=run.iterations,
        seconds=run.seconds,
        seconds_per_iteration=run.seconds / max(1, run.iterations),
        tokens=run.spent.tokens,
        filled=filled,
        eliminated=givens.open - state.board().open - filled,
        moves=sum(tally.moves for tally in tallies),
        rejected=sum(tally.rejected for tally in tallies),
        backtracks=state.counts.backtracks,
        paths=state.counts.paths,
        failed_paths=state.counts.failed_paths,
        misses=sum(tally.misses for tally in tallies),
        insights=state.counts.insights,
        patterns=state.counts.patterns,
        breakthroughs=state.counts.breakthroughs,
        strategies=state.tallies,
    )
