"""The confidence loop: draft, validate, give feedback, refine."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ...engine import BadInput, CallFailed, Context, LedgerError, Loop, Run, effect, stop
from ..settings import check_counts
from .judge import Judge, NoVerdict, Validate, judge_with
from .state import Attempt, Feedback, Refinement

Function = Callable[..., Any]
State = Refinement[Any]

STAGES = {"LAYOUT": 0.80, "STYLE": 0.90, "POLISH": 0.95}
_ERRORS_IN_A_ROW = 3


def refine_loop(
    *,
    generate: Function | None = None,
    validate: Validate | None = None,
    refine: Function,
    threshold: float = 0.95,
    epsilon: float = 0.01,
    stall_after: int = 3,
    max_iterations: int = 10,
    stages: Mapping[str, float] | None = None,
) -> Loop[State]:
    """A loop that refines a draft until its confidence meets `threshold`, stalls, or runs out of iterations.

    `generate(task)` gives the first draft, `validate(draft)` its confidence and `refine(draft, feedback)` the next
    draft. Each may be an effect. `validate` may also be a dict of named validators, which are fused, or left out if
    drafts carry their own confidence. `stages` maps each stage's name to the confidence at which it ends.

    Start it with `{"task": ...}`. The answer is `run.best.state.draft`.
    """
    return build(generate, validate, refine, threshold, epsilon, stall_after, max_iterations, stages)


def build(
    generate: Function | None,
    validate: Validate | None,
    refine: Function | None,
    threshold: float,
    epsilon: float,
    stall_after: int,
    max_iterations: int = 10,
    stages: Mapping[str, float] | None = None,
    config: dict[str, Any] | None = None,
) -> Loop[State]:
    stages = STAGES if stages is None else dict(stages)
    _check(threshold, epsilon, stages)
    check_counts(stall_after=stall_after, max_iterations=max_iterations)
    judge = judge_with(validate, threshold)
    kind, write, rewrite = _writers(generate, refine)
    loop = Loop[State](
        "refine",
        state=Refinement[kind],
        stop=[
            stop.target(threshold, reason="threshold_met"),
            stop.patience(stall_after, min_delta=epsilon, reason="progress_stalled"),
            stop.max_iterations(max_iterations),
        ],
        version=2,
        source="refine" if config else None,
        config=config,
    )
    _add_phases(loop, write, judge, rewrite, threshold, stages)
    return loop


def _add_phases(
    loop: Loop[State],
    write: Function | None,
    judge: Judge,
    rewrite: Function,
    threshold: float,
    stages: Mapping[str, float],
) -> None:
    # An iteration ends on the way back here, before the next draft, so none is paid for that will not be validated.
    @loop.phase(next=["refine", "generate", "validate"])
    def begin(state: State, ctx: Context[State]) -> None:
        if not state.history:
            ctx.goto("generate" if state.draft is None else "validate")

    @loop.phase(next=["validate"])
    def generate(state: State, ctx: Context[State]) -> dict[str, Any]:
        if write is None:
            raise BadInput('this loop has no `generate`, so start it with {"task": ..., "draft": ...}')
        return {"draft": ctx.call(write, state.task)}

    @loop.phase
    def refine(state: State, ctx: Context[State]) -> dict[str, Any]:
        told = Feedback(
            task=state.task, text=state.feedback, stage=state.stage, confidence=state.confidence, history=state.history
        )
        return {"draft": ctx.call(rewrite, state.draft, told)}

    @loop.phase
    def validate(state: State, ctx: Context[State]) -> dict[str, Any]:
        try:
            found = judge(state.draft, ctx)
        except (CallFailed, NoVerdict) as error:
            found = _unjudged(state, error)
        else:
            found["change"] = round(found["confidence"] - state.confidence, 12)
            ctx.observe(score=_score(found["confidence"], blocked=bool(found.get("blocked"))))
        stage = next((name for name, end in stages.items() if found["confidence"] < end), list(stages)[-1])
        attempt = Attempt(iteration=ctx.iteration, stage=stage, **found)
        return {"confidence": attempt.confidence, "stage": stage, "feedback": "", "history": [*state.history, attempt]}

    @loop.phase
    def feedback(state: State, ctx: Context[State]) -> dict[str, Any]:
        text = state.history[-1].text
        if not text and state.confidence < threshold:
            text = f"The confidence is {state.confidence:.3f}, and must reach {threshold:g}."
        return {"feedback": text}


def print_progress(run: Run[State]) -> None:
    """For `on_step=`: print each iteration's stage, confidence, change and what to mend, on standard error."""
    if run.phase == "feedback":
        print(run.state.history[-1], file=sys.stderr)


def _score(confidence: float, blocked: bool) -> float:
    """A blocked draft scores below 0, so it meets no target, whenever that is set, and loses to any other draft.

    Among blocked drafts a gain is still progress, or mending the other faults first would be a stall.
    """
    return min(round(confidence - 1, 12), -0.001) if blocked else confidence


def _unjudged(state: State, error: CallFailed | NoVerdict) -> dict[str, Any]:
    """The refiner is told of the error, since a broken draft is its likeliest cause."""
    said = f"{error.type}: {error.message}" if isinstance(error, CallFailed) else str(error)
    before = state.history[1 - _ERRORS_IN_A_ROW :]
    if sum(bool(attempt.error) for attempt in before) == _ERRORS_IN_A_ROW - 1:
        raise LedgerError(f"validation failed {_ERRORS_IN_A_ROW} times in a row, last with {said}") from error
    return {"confidence": state.confidence, "error": said, "text": f"The draft could not be validated. {said}"}


def _writers(generate: Function | None, refine: Function | None) -> tuple[Any, Function | None, Function]:
    """The type of a draft, which either function's annotation may declare, and the two as calls that give one."""
    if not callable(refine) or not (generate is None or callable(generate)):
        raise BadInput("generate and refine must be functions or effects")
    declared = [kind for each in (generate, refine) if each and (kind := effect(each).result_type) is not Any]
    kind: Any = declared[0] | declared[1] if len(set(declared)) > 1 else next(iter(declared), Any)

    def writer(role: str, fn: Function) -> Function:
        def some(draft: Any) -> Any:
            if draft is None:
                raise ValueError(f"{role} returned None: it must return the draft")
            return draft

        return effect(effect(fn).then(some), returns=kind, mutates=True)

    return kind, generate and writer("generate", generate), writer("refine", refine)


def _check(threshold: float, epsilon: float, stages: Mapping[str, float]) -> None:
    if not 0 <= threshold <= 1:
        raise BadInput(f"the threshold must be from 0 to 1, not {threshold!r}")
    if not 0 <= epsilon < math.inf:
        raise BadInput(f"epsilon must be 0 or more, not {epsilon!r}")
    ends = list(stages.values())
    if not ends or ends != sorted(set(ends)) or not all(0 < end <= 1 for end in ends):
        raise BadInput(f"stages must end at rising confidences up to 1, as {STAGES} do, not {dict(stages)}")
