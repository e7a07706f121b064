"""Judge a draft with one validator, or with several whose scores fuse into one confidence."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...engine import BadInput, Context, effect
from .verdict import Verdict, read_dimension, read_verdict

WEIGHTS = {"visual": 0.35, "behaviour": 0.25, "behavior": 0.25, "accessibility": 0.20, "performance": 0.20}


@dataclass(frozen=True)
class Validator:
    """A validator with its settings.

    Attributes:
        fn: `fn(draft)` returns a number, a bool, or a result with `confidence` or `passed`.
        weight: Its weight among several validators. By default this is 0.35 for the name `visual`, 0.25 for
            `behaviour`, 0.20 for `accessibility` and `performance`, and 1 for any other name.
        reliability: How far its scores are trusted, from 0 to 1. The weight is multiplied by it.
        required: No draft meets the threshold while this validator fails or gives no score.
        minimum: A required validator fails below this confidence. Without it, the result's `passed` decides, or else
            the loop's threshold.
        scale: The score that means full confidence, such as 10 for marks out of ten.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    weight: float | None = None
    reliability: float = 1.0
    required: bool = False
    minimum: float | None = None
    scale: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise BadInput(f"a validator's scale must be above 0, not {self.scale!r}")
        if self.weight is not None and not 0 <= self.weight < math.inf:
            raise BadInput(f"a validator's weight must be 0 or more, not {self.weight!r}")
        for name, value in (("reliability", self.reliability), ("minimum", self.minimum)):
            if value is not None and not 0 <= value <= 1:
                raise BadInput(f"a validator's {name} must be from 0 to 1, not {value!r}")

    def share(self, name: str) -> float:
        """Its weight times its reliability, when it is listed under `name`."""
        return (WEIGHTS.get(name, 1.0) if self.weight is None else self.weight) * self.reliability


Validate = Callable[..., Any] | Validator | Mapping[str, Callable[..., Any] | Validator]
Judge = Callable[[Any, Context[Any]], dict[str, Any]]


class NoVerdict(Exception):
    pass


def judge_with(validate: Validate | None, threshold: float) -> Judge:
    """A function that judges a draft through `ctx.call`, and gives the fields of its `Attempt`."""
    if validate is None or callable(validate) or isinstance(validate, Validator):
        only = validate if isinstance(validate, Validator) else validate and Validator(validate)
        single = effect(only.fn, mutates=True).then(_reader(only.scale)) if only else read_verdict

        def judge_alone(draft: Any, ctx: Context[Any]) -> dict[str, Any]:
            verdict = ctx.call(single, draft)
            is_below = only is not None and only.minimum is not None and verdict.confidence < only.minimum
            if verdict.confidence < threshold or not (is_below or verdict.passed is False):
                return _fields(verdict)
            text = f"The validator did not pass the draft.\n{verdict.text}".strip()
            return _fields(verdict) | {"text": text, "blocked": ["validator"]}

        return judge_alone

    named = validate.items() if hasattr(validate, "items") else ()
    validators = {name: each if isinstance(each, Validator) else Validator(each) for name, each in named}
    if not validators or not all(callable(each.fn) for each in validators.values()):
        raise BadInput("validate must be a function, an effect, or a dict of them by name")
    if not any(each.share(name) for name, each in validators.items()):
        raise BadInput("at least one validator needs a weight and a reliability above 0")
    # They all get the same argument, so only the name keeps one's recorded result from another.
    calls = {
        name: effect(each.fn, name=f"{name}:{effect(each.fn).name}", mutates=True).then(_dimension_reader(each.scale))
        for name, each in validators.items()
    }

    def judge(draft: Any, ctx: Context[Any]) -> dict[str, Any]:
        verdicts = {name: ctx.call(call, draft) for name, call in calls.items()}
        fused, blocked = _fuse(validators, verdicts), _blockers(validators, verdicts, threshold)
        notes = [f"{name}: is required, and {'fails' if verdicts[name] else 'gave no score'}" for name in blocked]
        if fused.confidence >= threshold and not blocked:  # a high score from a validator that says no is no pass
            refusing = {name: verdict for name, verdict in verdicts.items() if verdict and verdict.passed is False}
            blocked = [
                name
                for name, verdict in refusing.items()
                if verdict.confidence >= threshold and validators[name].minimum is None and validators[name].share(name)
            ]
            notes = [f"{name}: did not pass the draft" for name in blocked]
        scores = {name: verdict.raw if verdict else None for name, verdict in verdicts.items()}
        return _fields(fused) | {"text": "\n".join([*notes, fused.text]).strip(), "scores": scores, "blocked": blocked}

    return judge


def _reader(scale: float) -> Callable[[object], Verdict]:
    def read(result: object) -> Verdict:
        return read_verdict(result, scale)

    return read


def _dimension_reader(scale: float) -> Callable[[object], Verdict | None]:
    def read(result: object) -> Verdict | None:
        return read_dimension(result, scale)

    return read


def _fields(verdict: Verdict) -> dict[str, Any]:
    return {"confidence": verdict.confidence, "raw": verdict.raw, "text": verdict.text}


def _fuse(validators: Mapping[str, Validator], verdicts: Mapping[str, Verdict | None]) -> Verdict:
    """The weighted mean of the verdicts given, with the advice that can gain most first."""
    given = [(name, validators[name].share(name), verdict) for name, verdict in verdicts.items() if verdict]
    if not (total := math.fsum(share for _, share, _ in given)):
        raise NoVerdict("no validator that has a weight gave a score")
    given.sort(key=lambda each: each[1] * (each[2].confidence - 1))
    advice = [
        f"{name}: {line}"
        for name, _, verdict in given
        for line in verdict.text.splitlines() or [f"scored {verdict.confidence:.2f}"] * (verdict.confidence < 1)
    ]
    mean = math.fsum(share * verdict.confidence for _, share, verdict in given) / total
    return Verdict(raw=round(mean, 12), text="\n".join(advice))  # so that four scores of 0.95 meet 0.95


def _blockers(
    validators: Mapping[str, Validator], verdicts: Mapping[str, Verdict | None], threshold: float
) -> list[str]:
    """The required validators that are missing or fail."""

    def holds(validator: Validator, verdict: Verdict | None) -> bool:
        if verdict is None:
            return False
        if validator.minimum is None and verdict.passed is not None:
            return verdict.passed
        return verdict.confidence >= (threshold if validator.minimum is None else validator.minimum)

    return [name for name, each in validators.items() if each.required and not holds(each, verdicts[name])]
