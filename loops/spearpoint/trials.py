"""Every attempt so far, kept compactly in the state and read back as attempts or as columns."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from .attempt import Attempt

FIELDS = ("passed", "score", "usd", "seconds", "tokens", "assurance", "safety", "correctness", "benefit", "efficiency")
Place = tuple[int, int]  # of a task in the suite, and a seed


class Trial(BaseModel):
    """Attempts by one candidate. A column is numbers between spaces, since lists would take far longer to check.

    Besides an attempt's fields, the columns are `task`, `seed` and `error`. One in which nothing is known is left out.
    """

    candidate: int  # its place in `Search.candidates`
    iteration: int
    count: int
    columns: dict[str, str]
    first_error: str | None = None

    @classmethod
    def of(cls, candidate: int, iteration: int, made: Sequence[tuple[Place, Attempt]]) -> "Trial":
        values = {name: [getattr(attempt, name) for _, attempt in made] for name in FIELDS}
        values["task"], values["seed"] = ([place[part] for place, _ in made] for part in (0, 1))
        values["error"] = [True if attempt.error else None for _, attempt in made]
        columns = {
            name: " ".join("nan" if value is None else f"{value:.10g}" for value in column)
            for name, column in values.items()
            if any(value is not None for value in column)
        }
        error = next((attempt.error for _, attempt in made if attempt.error), None)
        return cls(candidate=candidate, iteration=iteration, count=len(made), columns=columns, first_error=error)

    def places(self) -> Iterator[Place]:
        return zip(map(int, self.columns["task"].split()), map(int, self.columns["seed"].split()), strict=True)

    def attempts(self) -> dict[Place, Attempt]:
        names = [name for name in self.columns if name not in ("task", "seed")]
        rows = list(zip(*(self.columns[name].split() for name in names), strict=True))
        known: dict[tuple[str, ...], Attempt] = {}
        for row in set(rows):
            fields: dict[str, object] = {
                name: float(cell) for name, cell in zip(names, row, strict=True) if cell != "nan"
            }
            known[row] = Attempt.model_validate(fields | {"error": self.first_error if "error" in fields else None})
        return dict(zip(self.places(), map(known.__getitem__, rows), strict=True))


def column(trials: Iterable[Trial], name: str) -> NDArray[np.float64]:
    """NaN where it is unknown."""
    text = " ".join(trial.columns.get(name) or "nan " * trial.count for trial in trials)
    return np.array(text.split(), dtype=float)


def grades(trials: Sequence[Trial]) -> NDArray[np.float64]:
    """What is optimised: the score, or where there is none the pass."""
    passed = column(trials, "passed")
    if not any("score" in trial.columns for trial in trials):
        return passed
    return np.where(np.isnan(scores := column(trials, "score")), passed, scores)
