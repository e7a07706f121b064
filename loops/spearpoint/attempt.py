"""What a system is made of, and what one try at one task gives."""

import json
from collections import Counter
from numbers import Real
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Candidate = dict[str, Any]
"""One option for each component. Options are JSON values."""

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


def key(value: Any) -> str:
    """A JSON value's identity: the order of keys does not count, and true is not 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def spell(option: Any, limit: int | None = None) -> str:
    """With a `limit`, on one line. A longer text keeps its end too, where a rewrite often differs."""
    text = option if isinstance(option, str) else key(option)
    if limit is None:
        return text
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}"


def changes(old: Candidate, new: Candidate) -> dict[str, tuple[Any, Any]]:
    """Each component that differs, with its old and its new option."""
    return {name: (old[name], new[name]) for name in new if key(old[name]) != key(new[name])}


def spell_change(old: Any, new: Any) -> str:
    """Of two long texts, only the words that differ."""
    if not (isinstance(old, str) and isinstance(new, str)) or max(len(old), len(new)) <= 60:
        return f"{spell(old, 60)} -> {spell(new, 60)}"
    before, after = Counter(old.split()), Counter(new.split())
    parts = {"gains": " ".join(after - before), "loses": " ".join(before - after)}
    return " and ".join(f'{verb} "{spell(words, 60)}"' for verb, words in parts.items() if words) or "is rearranged"


def spell_changes(changed: dict[str, tuple[Any, Any]]) -> str:
    return ", ".join(f"{name}: {spell_change(old, new)}" for name, (old, new) in changed.items())
