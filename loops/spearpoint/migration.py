"""Turns the state of a search that changed one component at a time, version 1, into today's."""

from typing import Any

from .attempt import Attempt
from .buyer import attempts_in
from .candidates import key
from .experiment import Experiment
from .scoring import Evaluation
from .settings import as_data, distinct
from .state import Search
from .trials import Place, Trial


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    if "trials" in state:
        return state
    evaluations = [Evaluation.model_validate(each) for each in state["evaluations"]]
    scores = {key(each.candidate): each.scores for each in evaluations}

    def decided(decision: Any) -> Any:
        known = decision and scores.get(key(decision["proposal"]))
        return decision | {"snr": known.snr, "ihsan": known.ihsan, "tested": True} if known else decision

    purse = {name: value for name, value in state["purse"].items() if name in ("opened", "witness")}
    dearest = 1e9 * (state["purse"].get("dearest") or 0)
    return {name: value for name, value in state.items() if name in Search.model_fields} | {
        "history": [past | {"decision": decided(past["decision"])} for past in state["history"]],
        "decision": decided(state["decision"]),
        "rejected": [],
        "candidates": [each.candidate for each in evaluations],
        "trials": [],
        "proposed": {number: each.scores.model_dump() for number, each in enumerate(evaluations)},
        "purse": purse | {"reuses": True, "dearest": (dearest, 0), "price": (dearest, 0) if dearest else None},
    }


def take_over_attempts(experiment: Experiment) -> None:
    """Version 1 kept only scores in its state, so its attempts are read from the log, those of a step cut off too."""
    search, buyer, settings = experiment.search, experiment.buyer, experiment.settings
    places = {key(as_data(task)): place for place, task in enumerate(settings.suite)}
    made: dict[str, dict[Place, Attempt]] = {}
    candidates = list(search.candidates)
    for (given, asked, seed), result in experiment.ctx.earlier_calls(buyer.terms.name):
        tasks = asked if settings.batch else [asked]
        for task, attempt in zip(tasks, attempts_in(result, len(tasks)), strict=True):
            if given and (place := places.get(key(task))) is not None:  # not the null model's, nor a held-out one
                if key(given) not in made:
                    candidates.append({name: given.get(name, now) for name, now in search.candidate.items()})
                made.setdefault(key(given), {})[place, seed] = attempt
    for candidate in distinct(candidates):
        of_tasks = [(task, made.get(key(buyer.given(candidate, task)), {})) for task in experiment.tasks]
        own = [
            ((task, seed), each[task, seed]) for task, each in of_tasks for seed in search.seeds if (task, seed) in each
        ]
        if own:
            search.trials = [*search.trials, Trial.of(experiment.number_of(candidate), 1, own)]
    experiment.attempt(experiment.missing(search.candidate, search.seeds))
