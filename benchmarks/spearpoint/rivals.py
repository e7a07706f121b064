"""Random search and Optuna's TPE. Each evaluates the start first, and answers with the best that it has seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from systems import System

optuna.logging.set_verbosity(optuna.logging.ERROR)


def tuned(
    space: dict[str, Any],
    start: dict[str, Any],
    score: Callable[[dict[str, Any]], float],
    evaluations: int,
    sampler: Any,
) -> dict[str, Any]:
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(start)
    for _ in range(evaluations):
        trial = study.ask(space)
        study.tell(trial, score(trial.params))
    return study.best_params


def _simulated(system: System, budget: int, trials: int, sampler: Any) -> Any:
    chance, kinds = np.random.default_rng([system.seed, budget, trials]), optuna.distributions

    def score(candidate: dict[str, Any]) -> float:
        return float(chance.binomial(trials, system.chances(system.row(candidate))).mean() / trials)

    space = {
        name: kinds.IntDistribution(0, len(each) - 1)
        if system.kind == "ordered"
        else kinds.CategoricalDistribution(each)
        for name, each in system.components.items()
    }
    return system.row(tuned(space, system.candidate(system.start), score, budget * 4 // trials, sampler))


RIVALS: dict[str, Callable[[System, int], Any]] = {
    "Random search, four trials": lambda s, budget: _simulated(s, budget, 4, optuna.samplers.RandomSampler(s.seed)),
    "Optuna's TPE, four trials": lambda s, budget: _simulated(s, budget, 4, optuna.samplers.TPESampler(seed=s.seed)),
    "Optuna's TPE, one trial": lambda s, budget: _simulated(s, budget, 1, optuna.samplers.TPESampler(seed=s.seed)),
}
