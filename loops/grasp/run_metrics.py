"""A GRASP run in figures, whether it is running, paused or finished."""

from dataclasses import dataclass
from typing import Any

from ...engine import BadInput, Run
from .board import Board
from .state import Puzzle, Tally


@dataclass(frozen=True)
class Metrics:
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
    """The figures of a run from `ledger.run`, or from `ledger.get` at any event."""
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
