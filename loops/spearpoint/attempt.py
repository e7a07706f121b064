"""What a system is made of, and what one try at one task gives."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Candidate = dict[str, Any]
"""One option for each component. Options are JSON values."""

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Grade = Annotated[float, Field(ge=0, le=1)]


class Attempt(BaseModel):
    """One try at one task. Whatever is left out is unknown, and takes no part in any score."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    passed: bool
    usd: Amount | None = None
    seconds: Amount | None = None
    tokens: Annotated[int, Field(ge=0)] | None = None
    assurance: Grade | None = None
    safety: Grade | None = None
    correctness: Grade | None = None
    benefit: Grade | None = None
    efficiency: Grade | None = None
    error: str | None = None


class CannotRun(Exception):
    """The system could not even be started. If it never has been, that is a mistake to mend and no result."""


def key(value: Any) -> str:
    """A JSON value's identity: the order of keys does not count, and true is not 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def spell(option: Any) -> str:
    return option if isinstance(option, str) else key(option)


def changes(old: Candidate, new: Candidate) -> dict[str, tuple[Any, Any]]:
    """Each component that differs, with its old and its new option."""
    return {name: (old[name], new[name]) for name in new if key(old[name]) != key(new[name])}


def spell_changes(changed: dict[str, tuple[Any, Any]]) -> str:
    return ", ".join(f"{name}: {spell(old)} -> {spell(new)}" for name, (old, new) in changed.items())
