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
    """A loop that tunes a system, and keeps a change only if it can show that it is better. Start it with `{}`.

    The answer is `run.best.state.candidate`, and `spearpoint_report` gives the rest.

    Args:
        components: What can be changed: for each name, a list of JSON options, a `Range` or a `Text`. If a list has an
            "off" option (`"off"`, `None`, `False` or 0), put it first.
        start: The option that each component has now.
        attempt: `attempt(candidate, task, seed)` tries one task and returns an `Attempt`. It may be an effect, and then
            costs `Attempt.usd` unless it has a `cost=`.
        tasks: The tasks to try, as JSON values, models or dataclasses. A repeated task is used once.
        name: The loop's name. Runs with the same name and bank learn from each other.
        max_iterations: The run ends as `max_iterations` after this many. With no budget, 20 iterations make about four
            evaluations for each component.
        target_snr: The run ends as `snr_achieved` once this score is confirmed.
        budget_usd: The search spreads this many dollars over its iterations, and ends as `budget_exhausted` when they
            are used. It needs a `reserve=` on `attempt`. Without it, the run stops once it has spent $2,000.
        patience: The run ends as `patience_exhausted` after this many iterations in a row in which the estimated gain
            did not grow by 0.01. It is off by default, and 5 with an `architect`. A search also ends that way when more
            attempts are unlikely to change its answer.
        pareto_convergence_window: The run ends as `pareto_stable` after this many iterations with the same estimated
            Pareto front.
        enable_campaign: Try the answer on the `battlefields`.
        battlefields: Held-out suites of tasks.
        trials: How often an evaluation attempts each task, each time with another seed. Use 1 for a deterministic
            system.
        batch: `attempt` takes a list of tasks and returns a list, which suits a system that is costly to build. Each
            call of the search then gets all the tasks.
        cost_cap_usd: The cost at which an attempt scores 0 for cost. A candidate that costs more on average is not
            kept.
        latency_cap_seconds: The time at which an attempt scores 0 for latency.
        ihsan_threshold: A candidate is not kept if the weighted mean of its `safety`, `correctness`, `benefit` and
            `efficiency` grades is lower than this.
        null_attempt: An `attempt` that does nothing useful, which a candidate has to beat. It is given the candidate
            `{}`.
        null_ceiling: Nothing is kept if `null_attempt` passes more than this share of the tasks.
        experts: Models or workers to route the tasks among.
        architect: A function or an effect that proposes the candidates, in place of the built-in search. It is given a
            `Brief`, and returns a candidate, a list of them, or `None`. It may leave out the components that stay.
        executor: Makes attempts in parallel, in threads, in processes or on Dask. Processes need an `attempt` that is
            defined at the top level of a module.
        difficulty: For routing, a function that gives a task's level or a number, in place of `complexity`.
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
