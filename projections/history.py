"""Every measurement of a run, in order."""

from dataclasses import dataclass, field
from typing import Any

from ..events.models import Event, Step
from ..events.values.tree import decode


@dataclass(frozen=True, slots=True)
class Measurement:
    iteration: int
    phase: str
    seq: int
    score: float | None
    objectives: dict[str, float | None] | None
    candidate: Any
    eligible: bool


@dataclass(slots=True)
class History:
    measurements: list[Measurement] = field(default_factory=list[Measurement])

    def apply(self, event: Event) -> None:
        if isinstance(event, Step):
            for seen in event.observations or ():
                place = (event.iteration, event.phase, event.seq)
                objectives = seen.objectives and dict(seen.objectives)
                self.measurements.append(
                    Measurement(*place, seen.score, objectives, decode(seen.candidate), seen.eligible)
                )
