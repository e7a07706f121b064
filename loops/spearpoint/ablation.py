"""What each component contributes: the score with it, less the score with it off or at its best other option."""

from typing import Any, Literal

from pydantic import BaseModel

from .candidates import spell
from .scoring import Gain

Verdict = Literal["essential", "beneficial", "marginal", "neutral", "harmful"]
_FLOORS: dict[Verdict, float] = {"essential": 0.10, "beneficial": 0.05, "marginal": 0}
_NEGLIGIBLE = 0.02


class Finding(BaseModel):
    """It has no verdict where the contribution cannot be told from noise."""

    component: str
    option: Any
    against: Any = "off"
    contribution: Gain
    verdict: Verdict | None

    def __str__(self) -> str:
        what = f"{self.component} = {spell(self.option, 40)} against {spell(self.against, 40)}"
        return f"{what}: {self.contribution} {self.verdict or ''}".rstrip()


def verdict(contribution: Gain) -> Verdict | None:
    mean, low, high = contribution.mean, contribution.low, contribution.high
    if low is None or high is None:
        return None
    if low > 0:
        return next(name for name, floor in _FLOORS.items() if mean > floor)
    return "harmful" if high < 0 else "neutral" if max(-low, high) <= _NEGLIGIBLE else None
