"""The Spearpoint loop, put together from its settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from ...engine import BadInput, Loop, effect, stop
from ..costs import declared
from ..settings import checked
from .architect import Brief
from .components import Component
from .confirmation import IMPROVEMENT
from .held_out import Battlefield
from .migration import migrate
from .phases import Phases
from .routing import Expert
from .settings import Settings
from .state import Search

_ARCHITECTS_PATIENCE = 5  # a user's architect cannot tell that the search has settled
_ASSUMED_BUDGET = stop.budget(usd=2000).model_copy(update={"assumed": True})


def spearpoint_loop(
    *,
    components: Mapping[str, Component],
    start: Mapping[str, Any],
    attempt: Callable[..., Any],
    tasks: Iterable[Any],
    name: str = "spearpoint",
    max_iterations: int = 20,
    target_snr: float = 0.99,
    budget_usd: float | None = None,
    patience: int | None = None,
    pareto_convergence_window: int | None = None,
    enable_campaign: bool = False,
    battlefields: Sequence[Battlefield] = (),
    trials: int = 4,
    batch: bool = False,
    cost_cap_usd: float = 1,
    latency_cap_seconds: float = 10,
    ihsan_threshold: float = 0.95,
    null_attempt: Callable[..., Any] | None = None,
    null_ceiling: float = 0.25,
    experts: Sequence[Expert] = (),
    architect: Callable[[Brief], Any] | None = None,
    executor: Executor | None = None,
    difficulty: Callable[[Any], Any] | None = None,
) -> Loop[Search]:
    """A loop that improves a system, changing only what it can show to be better. Start it with `{}`.

    `components` maps each name to a list of options, a `Range` or a `Text`. `attempt(candidate, task, seed)` returns an
    `Attempt`; with `batch`, it takes a list of tasks and returns a list. The answer is `run.best.state.candidate`.
    """
    given = {name: value for name, value in locals().items() if name in Settings.model_fields}
    settings = checked(Settings, given)
    check_budget(settings, (declared(effect(attempt)) or (0, 0))[0] / 1e9, settings.budget_usd)
    return build(Phases(settings, attempt, null_attempt, architect, executor))


def build(phases: Phases, config: dict[str, Any] | None = None) -> Loop[Search]:
    """With a `config`, the loop can be built again from its record."""
    settings = phases.settings
    patience = settings.patience or (_ARCHITECTS_PATIENCE if phases.propose else None)
    window = settings.pareto_convergence_window
    loop = Loop(
        settings.name,
        state=Search,
        objectives={"cost": "min", "latency": "min", "efficacy": "max", "assurance": "max", "reliability": "max"},
        stop=[
            stop.target(settings.target_snr, reason="snr_achieved"),
            _ASSUMED_BUDGET if settings.budget_usd is None else stop.budget(usd=settings.budget_usd),
            # Patience counts a gain of exactly its margin as progress, where IMPROVED needs more.
            *([stop.patience(patience, min_delta=IMPROVEMENT + 1e-9)] if patience else []),
            *([stop.pareto_stable(window)] if window else []),
            stop.max_iterations(settings.max_iterations),
        ],
        ends=["budget_exhausted", "patience_exhausted"],
        version=2,
        migrate=migrate,
        source="spearpoint" if config else None,
        config=config,
    )
    for phase in (phases.evaluate, phases.ablate, phases.architect, phases.submit, phases.analyze):
        loop.phase(phase)
    loop.closing(phases.confirm)
    return loop


def check_budget(settings: Settings, price: float | None, budget: float | None) -> None:
    calls = settings.trials * (1 if settings.batch else len(settings.suite))
    if price and budget is not None and round(calls * price, 9) > budget:
        raise BadInput(
            f"the budget of ${budget:g} is too small for one evaluation, which reserves "
            f"${calls * price:g} ({calls} calls at ${price:g}). Raise budget_usd, or use fewer tasks or trials."
        )
