"""The GRASP loop, put together from its settings."""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from ...engine import Context, Loop, stop
from . import experiences, phases, reflection
from .lessons import dream
from .migration import migrate
from .review import review as judge
from .settings import PATHS, Settings
from .state import Puzzle
from .strategy_order import STRATEGIES, Strategy


def grasp_loop(
    *,
    strategies: Sequence[str | Strategy] = STRATEGIES,
    max_iterations: int | None = None,
    timeout: float = 300,
    reflection_interval: int = 5,
    history_window: int = 20,
    stuck_threshold: int = 10,
    interactive: bool = False,
    paths: int = PATHS,
) -> Loop[Puzzle]:
    """A loop that solves a Sudoku. Start it with `{"grid": puzzle}`.

    It ends as `solved`, `unsolvable`, `stuck`, `timeout` or `max-iterations`. `run.state.grid` is then the grid as 81
    digits, with `0` for an empty cell, and `run.state.givens` is the puzzle in the same form.

    Args:
        strategies: Names from `STRATEGIES`, and any `Strategy` of your own. Leave out `guess`, and it never guesses.
        max_iterations: The run ends as `max-iterations` after this many. The default is 100, or 1,000 when
            `interactive`, where an iteration is a single move.
        timeout: The run ends as `timeout` after this many seconds.
        reflection_interval: The loop looks for patterns in its moves each time it has made this many.
        history_window: How many of the latest moves count when the loop chooses where to look next.
        stuck_threshold: The run ends as `stuck` after this many iterations in a row that change nothing.
        interactive: Ask a player for each move, with a hint.
        paths: How many guesses are followed and compared when no strategy finds a move. With 1, it guesses without
            looking ahead.
    """
    if max_iterations is None:
        max_iterations = 1000 if interactive else 100
    settings = Settings(
        strategies, max_iterations, timeout, reflection_interval, history_window, stuck_threshold, interactive, paths
    )
    config = {field.name: getattr(settings, field.name) for field in fields(settings)}
    rebuildable = all(isinstance(strategy, str) for strategy in strategies)
    loop = Loop(
        "grasp",
        state=Puzzle,
        ends=["solved", "unsolvable", "stuck"],
        stop=[stop.timeout(timeout), stop.max_iterations(max_iterations, reason="max-iterations")],
        dream=dream,
        version=2,
        migrate=partial(migrate, settings),
        source="grasp" if rebuildable else None,
        config=config | {"strategies": list(strategies)} if rebuildable else None,
    )

    @loop.phase
    def generate(state: Puzzle, ctx: Context[Puzzle]) -> dict[str, Any]:
        return phases.generate(state, ctx, settings)

    @loop.phase
    def review(state: Puzzle, ctx: Context[Puzzle]) -> dict[str, Any]:
        return judge(state, settings.sound)

    @loop.phase
    def absorb(state: Puzzle, ctx: Context[Puzzle]) -> dict[str, Any]:
        return experiences.absorb(state, ctx, settings)

    @loop.phase
    def synthesize(state: Puzzle, ctx: Context[Puzzle]) -> dict[str, Any] | None:
        return reflection.reflect(state, ctx, settings)

    @loop.phase
    def persist(state: Puzzle, ctx: Context[Puzzle]) -> dict[str, Any]:
        return phases.persist(state, ctx, settings)

    return loop


def rebuild(config: dict[str, Any]) -> Loop[Puzzle]:
    return grasp_loop(**config)
