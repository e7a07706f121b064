"""An improve loop's settings: checked once, and recorded so that the loop can be built again."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

from ...engine import BadInput
from ..settings import Dollars, Seconds, Tokens

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    repo: str
    commands: dict[Literal["propose", "gate", "measure"], Text]
    protect: list[Text]
    edit: list[Text] = []
    metric: Text | None
    minimize: bool
    objectives: dict[Text, Literal["max", "min"]]
    repeats: Annotated[int, Field(ge=1, le=1000)]
    max_repeats: Annotated[int, Field(ge=7, le=1000)] = 25
    reserve: Dollars | None
    reserve_tokens: Tokens | None = None
    max_failures: Annotated[int, Field(ge=1)]
    propose_timeout: Seconds
    gate_timeout: Seconds
    measure_timeout: Seconds

    @field_validator("protect", "edit")
    @classmethod
    def _globs_can_match(cls, globs: list[str]) -> list[str]:
        for glob in globs:
            if glob.startswith("!") or ("{" in glob and "," in glob):
                raise ValueError(
                    f"Cannot use the glob {glob!r}: `!` and `{{a,b}}` are not supported. Give each glob by itself."
                )
        return globs

    @model_validator(mode="after")
    def _score_is_not_repeated(self) -> Self:
        if (name := self.metric or "score") in self.objectives:
            raise ValueError(f"{name!r} is the score, which is an objective already. Name only the further metrics.")
        return self

    @property
    def yardstick(self) -> str:
        """A digest of the settings that must not change within a run, or its scores could not be compared."""
        fixed = (self.commands["measure"], self.metric, self.minimize, sorted(self.objectives.items()), self.repeats)
        return hashlib.sha256(repr(fixed).encode()).hexdigest()[:12]

    def check_yardstick(self, recorded: str | None) -> None:
        if recorded not in (None, self.yardstick):
            raise BadInput(
                "This run's baseline was taken with another measure command, metric, direction, objectives or number "
                "of repeats, so new scores could not be compared with it. Go back to those settings, or use a new id."
            )
