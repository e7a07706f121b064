"""Every measurement of a run, in order."""

from dataclasses import dataclass, field
from typing import Any

from ..events.models import Event, Step
from ..events.values.tree import decode


@dataclass(frozen=True, slots=True)
class Measurement:
    """One use of `ctx.observe`.

    Attributes:
        iteration: The iteration that made it.
        phase: The phase that made it.
        seq: That step's event.
        score: The score, if one was given.
        objectives: Each objective's value, if they were given.
        candidate: What was measured.
        eligible: Whether it can be the best.
    """

    iteration: int
    phase: str
    seq: int
    score: float | None
    objectives: dict[str, float | None] | None
    candidate: Any
    eligible: bool


@dataclass(slots=True)
class History:
    """Every measurement of a run.

    Attributes:
        measurements: The measurements, in order.
    """

    measurements: list[Measurement] = field(default_factory=list[Measurement])

    def apply(self, event: Event) -> None:
        """Take in the run's next `event`."""
        if isinstance(event, Step):
            for seen in event.observations or ():
                place = (event.iteration, event.phase, event.seq)
                objectives = seen.objectives and dict(seen.objectives)
                self.measurements.append(
                    Measurement(*place, seen.score, objectives, decode(seen.candidate), seen.eligible)
                )
