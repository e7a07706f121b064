"""What each component contributes: the score with it, less the score with it switched off."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from .attempt import Candidate, key
from .scoring import Gain

Verdict = Literal["essential", "beneficial", "marginal", "neutral", "harmful"]
_FLOORS: dict[Verdict, float] = {"essential": 0.10, "beneficial": 0.05, "marginal": 0, "neutral": -0.05}


class Finding(BaseModel):
    component: str
    option: Any
    contribution: Gain
    verdict: Verdict


def verdict(contribution: float) -> Verdict:
    for name, floor in _FLOORS.items():
        if contribution > floor:
            return name
    return "harmful"


def ablations(
    components: Mapping[str, Sequence[Any]], candidate: Candidate, known: Mapping[str, float]
) -> dict[str, Candidate]:
    """The candidate without each component that is on: weakest `known` contribution first, with unknown ones at 0."""
    on = [name for name, options in components.items() if key(candidate[name]) != key(options[0])]
    return {name: candidate | {name: components[name][0]} for name in sorted(on, key=lambda name: known.get(name, 0))}
