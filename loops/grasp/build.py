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
    """A loop that solves the Sudoku in `{"grid": ...}`.

    It ends `solved`, `unsolvable`, `stuck`, `timeout` (in seconds) or `max-iterations`. That limit is 100, or 1,000
    when `interactive`, where an iteration is a single move. Where it must guess, it follows `paths` guesses side by
    side and compares them; with 1 it just guesses.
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
