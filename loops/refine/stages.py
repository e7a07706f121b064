"""Takes a draft through the stages, to the first that it does not clear."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from ...engine import BadInput, Context
from .judge import Validate, judge_with

STAGES = {"LAYOUT": 0.80, "STYLE": 0.90, "POLISH": 0.95}


@dataclass(frozen=True)
class Stage:
    """A stage of the work, for `refine_loop(stages=)`.

    Once any stage has validators, a draft's confidence is that of the stage where it stopped. Its score says how far
    it came: threshold × (stages cleared + confidence) / stages, with half the confidence if it is blocked. A draft
    that clears every stage scores its confidence. No stage ends above the threshold.

    Attributes:
        end: The confidence at which a draft moves on to the next stage.
        validate: Validators that judge this stage in place of the loop's.
        instructions: What the refiner is told while the draft is in this stage.
    """

    end: float
    _: KW_ONLY
    validate: Validate | None = None
    instructions: str = ""


class Stages:
    def __init__(self, stages: Mapping[str, float | Stage] | None, validate: Validate | None, threshold: float) -> None:
        given = STAGES if stages is None else stages
        try:
            given = dict(given)
        except (TypeError, ValueError):
            raise BadInput(f"stages must be a dict by name, such as {STAGES}, not {given!r:.100}") from None
        self._stages = {name: each if isinstance(each, Stage) else Stage(each) for name, each in given.items()}
        _check(self._stages, validate)
        self._threshold, self._last = threshold, list(self._stages)[-1]
        self._shared = judge_with(validate, threshold)
        self._own = {
            name: judge_with(each.validate, self._end(name))
            for name, each in self._stages.items()
            if each.validate is not None
        }
        if self._own and not threshold:
            raise BadInput("stages with validators of their own need a threshold above 0")
        # What a confidence of 1 adds to a draft's score.
        self.worth = threshold / len(self._stages) if self._own else 1

    def instructions(self, name: str) -> str:
        return self._stages[name].instructions if name in self._stages else ""

    def named(self, confidence: float) -> str:
        return next((name for name, each in self._stages.items() if confidence < each.end), self._last)

    def goal(self, name: str) -> float:
        return self._end(name) if self._own and name in self._stages else self._threshold

    def judge(self, draft: Any, ctx: Context[Any]) -> dict[str, Any]:
        """The fields of the draft's `Attempt`."""
        if not self._own:
            found = self._shared(draft, ctx)
            return found | {"stage": self.named(found["confidence"]), "score": _score(found)}
        shared: dict[str, Any] = {}
        found: dict[str, Any] = {}
        for cleared, name in enumerate(self._stages):
            found = self._own[name](draft, ctx) if name in self._own else (shared := shared or self._shared(draft, ctx))
            confidence, blocked = found["confidence"], bool(found.get("blocked"))
            if confidence < self._end(name) or blocked:  # each stage has its own scale, so a later one ranks higher
                score = self.worth * (cleared + confidence / (2 if blocked else 1))
                return found | {"stage": name, "score": round(score, 12)}
        return found | {"stage": self._last, "score": found["confidence"]}

    def _end(self, name: str) -> float:
        return self._threshold if name == self._last else min(self._stages[name].end, self._threshold)


def _score(found: Mapping[str, Any]) -> float:
    """A blocked draft scores below 0, so it meets no target, whenever that is set, and loses to any other draft.

    Among blocked drafts a gain is still progress, or mending the other faults first would be a stall.
    """
    return min(round(found["confidence"] - 1, 12), -0.001) if found.get("blocked") else found["confidence"]


def _check(stages: Mapping[str, Stage], validate: Validate | None) -> None:
    ends: dict[str, Any] = {name: each.end for name, each in stages.items()}
    shared = [each.end for each in stages.values() if each.validate is None]
    if not (ends and all(isinstance(end, Real) and 0 < float(end) <= 1 for end in ends.values())) or shared != sorted(
        set(shared)
    ):
        raise BadInput(f"stages must end at rising confidences up to 1, as {STAGES} do, not {ends}")
    if not all(type(each.instructions) is str for each in stages.values()):
        raise BadInput("a stage's instructions must be text")
    if validate is not None and not shared:
        raise BadInput("every stage has validators of its own, so the others would never run. Give them a stage.")
