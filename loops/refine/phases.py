"""The confidence loop's phases: draft, validate, give feedback, refine."""

from typing import Any

from ...engine import BadInput, CallFailed, Context, LedgerError, Loop
from . import memory
from .edits import edit_between
from .judge import NoVerdict
from .stages import Stages
from .state import Attempt, Feedback, Refinement
from .writers import Function, written

State = Refinement[Any]
Changes = dict[str, Any]
_ERRORS_IN_A_ROW = 3


def add_phases(
    loop: Loop[State], write: Function | None, stages: Stages, rewrite: Function, from_best: bool, drafts: int
) -> None:
    def to_refine(state: State, draft: Any, at: int) -> Changes:
        attempt = state.history[at]
        text, goal = attempt.text, stages.goal(attempt.stage)
        if not text and attempt.confidence < goal:
            text = f"The confidence is {attempt.confidence:.3f}, and must reach {goal:g}."
        at = -1 if at == len(state.history) - 1 else at
        return {"draft": draft, "at": at, "confidence": attempt.confidence, "stage": attempt.stage, "feedback": text}

    # An iteration ends on the way back here, before the next draft, so none is paid for that will not be validated.
    @loop.phase(next=["refine", "generate", "validate"])
    def begin(state: State, ctx: Context[State]) -> Changes | None:
        if not state.history:
            ctx.goto("generate" if state.draft is None else "validate")
            return None
        changes: Changes = {}
        if from_best and ctx.best and (best := ctx.best.state).history[-1].beats(state.history[state.at]):
            changes = to_refine(state, best.draft, len(best.history) - 1)
        told = changes.get("feedback", state.feedback)
        return changes | {"lessons": memory.recalled(ctx, state.task, told, len(state.history))}

    @loop.phase(next=["validate"])
    def generate(state: State, ctx: Context[State]) -> Changes:
        if write is None:
            raise BadInput('this loop has no `generate`, so start it with {"task": ..., "draft": ...}')
        first, *others = written(ctx, write, [(state.task,)] * drafts)
        return {"draft": first, "waiting": others}

    @loop.phase
    def refine(state: State, ctx: Context[State]) -> Changes:
        told = Feedback(
            task=state.task,
            text=state.feedback,
            stage=state.stage,
            confidence=state.confidence,
            history=state.history,
            at=state.at,
            instructions=stages.instructions(state.stage),
            lessons=state.lessons,
        )
        new = written(ctx, rewrite, [(state.draft, told.model_copy(update={"variant": n})) for n in range(drafts)])
        edits = [edit_between(state.draft, each) for each in new] if from_best or ctx.bank else []
        return {"draft": new[0], "waiting": new[1:], "edits": edits, "source": state.at % len(state.history)}

    @loop.phase
    def validate(state: State, ctx: Context[State]) -> Changes:
        source = None if state.source is None else state.history[state.source]
        before = source.confidence if source else 0.0 if state.leader else state.confidence
        try:
            found = stages.judge(state.draft, ctx)
        except (CallFailed, NoVerdict) as error:
            stage = source.stage if source else stages.named(before)
            found: Changes = {"confidence": before, "stage": stage, **_unjudged(state, ctx.iteration, error)}
        else:
            found["change"] = round(found["confidence"] - before, 12)
            ctx.observe(score=found["score"])
        attempt = Attempt(iteration=ctx.iteration, edit=next(iter(state.edits), ""), **found)
        memory.remember(ctx, state.task, attempt, source)
        history = [*state.history, attempt]
        return {"confidence": attempt.confidence, "stage": attempt.stage, "feedback": "", "history": history, "at": -1}

    @loop.phase(next=["begin", "validate"])
    def feedback(state: State, ctx: Context[State]) -> Changes:
        draft, at, latest = state.draft, len(state.history) - 1, state.history[-1]
        if state.leader and not latest.beats(state.history[state.leader.at]):
            draft, at = state.leader.draft, state.leader.at
        if state.waiting and not _meets_target(latest, ctx):
            ctx.goto("validate")
            rest = {"waiting": state.waiting[1:], "edits": state.edits[1:]}
            return {"draft": state.waiting[0], "leader": {"draft": draft, "at": at}, **rest}
        return to_refine(state, draft, at) | {"leader": None, "waiting": [], "edits": [], "source": None}


def _meets_target(attempt: Attempt, ctx: Context[State]) -> bool:
    targets = [rule.limit for rule in ctx.stop if rule.kind == "target" and rule.limit is not None]
    return attempt.score is not None and any(attempt.score >= target for target in targets)


def _unjudged(state: State, iteration: int, error: CallFailed | NoVerdict) -> dict[str, Any]:
    """The refiner is told of the error, since a broken draft is its likeliest cause."""
    said = f"{error.type}: {error.message}" if isinstance(error, CallFailed) else str(error)
    judged = max((attempt.iteration for attempt in state.history if not attempt.error), default=0)
    if iteration - judged >= _ERRORS_IN_A_ROW and not state.waiting:  # in iterations, however many drafts each has
        raise LedgerError(f"validation failed {_ERRORS_IN_A_ROW} times in a row, last with {said}") from error
    return {"error": said, "text": f"The draft could not be validated. {said}"}
