"""What one try at one task gives."""

from numbers import Real
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Grade = Annotated[float, Field(ge=0, le=1)]


class Attempt(BaseModel):
    """One try at one task. Whatever is left out is unknown, and takes no part in any score."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    passed: bool = False
    usd: Amount | None = None
    seconds: Amount | None = None
    tokens: Annotated[int, Field(ge=0)] | None = None
    assurance: Grade | None = None
    safety: Grade | None = None
    correctness: Grade | None = None
    benefit: Grade | None = None
    efficiency: Grade | None = None
    error: str | None = None
    score: Grade | None = None
    output: Any = None
    feedback: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_a_verdict(cls, fields: Any) -> Any:
        if fields.__class__ is not dict or "passed" in fields:
            return fields
        if not isinstance(fields.get("score"), Real):
            raise ValueError("an attempt needs passed, or a score from 0 to 1")
        return fields | {"passed": bool(fields["score"] >= 0.5)}

    @property
    def grade(self) -> float:
        """What is optimised: the score, or where there is none the pass."""
        return float(self.passed) if self.score is None else self.score


class CannotRun(Exception):
    """The system could not even be started. If it never has been, that is a mistake to mend and no result."""
