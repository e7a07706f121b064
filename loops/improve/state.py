"""The state of an improve run."""

from typing import Literal

from pydantic import BaseModel

Outcome = Literal["baseline", "kept", "rejected", "error"]


class Attempt(BaseModel):
    """One iteration: a change and what became of it. This is also a line of the proposer's history file."""

    iteration: int
    outcome: Outcome | None = None
    reason: str = ""
    summary: str = ""
    commit: str | None = None
    files: list[str] = []
    score: float | None = None
    samples: list[float] = []
    against: list[float] = []  # the best version's samples, taken in turns with these
    metrics: dict[str, float] = {}
    output: str = ""


class Lesson(BaseModel):
    """A change that an earlier run tried. This is also a line of the proposer's file of lessons."""

    run: str
    repo: str
    measure: str
    outcome: Outcome
    reason: str
    summary: str
    commit: str
    files: list[str]
    score: float | None
    output: str


class Improvement(BaseModel):
    """`best` is the version on the branch; `trying` is the change of the iteration in progress."""

    metric: str | None = None
    yardstick: str | None = None
    noisy: bool | None = None  # whether the measure gives different scores for one version
    best: Attempt | None = None
    trying: Attempt | None = None
    history: list[Attempt] = []
    failures: int = 0
    repository: str | None = None  # tells it from others in the bank
    lessons: list[Lesson] = []
