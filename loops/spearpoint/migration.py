"""Turns the state of a search that changed one component at a time, version 1, into today's."""

from typing import Any

from .attempt import Attempt, key
from .scoring import CLEAR, Evaluation
from .state import Search
from .trials import Trial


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
        "trials": [_trial(number, each, state["seeds"]).model_dump() for number, each in enumerate(evaluations)],
        "proposed": {number: each.scores.model_dump() for number, each in enumerate(evaluations)},
        "purse": purse | {"reuses": True, "dearest": (dearest, 0), "price": (dearest, 0) if dearest else None},
    }


def _trial(number: int, evaluation: Evaluation, seeds: list[int]) -> Trial:
    """Only each task's SNR was kept. Its grade is taken to lie as far from the mean, as it does where costs are even."""
    scores, axes = evaluation.scores, evaluation.scores.axes
    known = sum(weight for axis, weight in CLEAR.items() if getattr(axes, axis) is not None)
    weight = 0.3 + 0.7 * (CLEAR["efficacy"] + CLEAR["reliability"]) / known
    grades = [axes.efficacy + (float(snr) - scores.snr) / weight for snr in evaluation.by_task.split()]
    others: dict[str, Any] = {
        "usd": axes.cost,
        "seconds": axes.latency,
        "assurance": axes.assurance,
        "safety": scores.ihsan,
    }
    others |= {"error": scores.first_error if evaluation.broken else None}
    attempts = [Attempt(score=round(min(1, max(0, grade)), 6), **others) for grade in grades]
    return Trial.of(number, 1, [((task, seed), each) for task, each in enumerate(attempts) for seed in seeds])
