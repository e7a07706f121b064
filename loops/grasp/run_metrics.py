"""A GRASP run in figures, whether it is running, paused or finished."""

from dataclasses import dataclass
from typing import Any

from ...engine import BadInput, Run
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
    tallies = state.tallies.values()
    return Metrics(
        iterations=run.iterations,
        seconds=run.seconds,
        seconds_per_iteration=run.seconds / max(1, run.iterations),
        tokens=run.spent.tokens,
        filled=(state.givens or state.grid).count("0") - state.grid.count("0"),
        eliminated=len(state.eliminated),
        moves=sum(tally.moves for tally in tallies),
        rejected=sum(tally.rejected for tally in tallies),
        backtracks=state.counts.backtracks,
        misses=sum(tally.misses for tally in tallies),
        insights=state.counts.insights,
        patterns=state.counts.patterns,
        breakthroughs=state.counts.breakthroughs,
        strategies=state.tallies,
    )
