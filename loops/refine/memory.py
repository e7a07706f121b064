"""What a run tells the bank of its drafts, and what it reads there of earlier runs.

Drafts are their owner's, so nothing is written or read unless the run names a bank.
"""

from typing import Any

from pydantic import ValidationError

from ...engine import Context
from ...projections import Memory
from .edits import as_text, shortened
from .state import Attempt, Lesson

_LESSONS = 12  # for one refinement
_TASK, _FEEDBACK = 300, 500  # characters that are kept
_HELPED = "worthwhile"  # the word that finds the edits that helped. `helped` would also find `did not help`


def remember(ctx: Context[Any], task: Any, attempt: Attempt, source: Attempt | None) -> None:
    """`source` is the validation of the draft that this one was made from."""
    if ctx.bank is None:
        return
    about = shortened(as_text(task), _TASK)
    helped = None if source is None else attempt.beats(source)
    text = f"{about}\nA draft scored {attempt.confidence:.2f}. {shortened(attempt.text, _FEEDBACK)}".strip()
    number = ctx.remember(text, strategy=attempt.stage if source is None else source.stage, success=helped)
    if source is None or source.error or not attempt.edit:
        return
    lesson = Lesson(
        task=about,
        stage=source.stage,
        feedback=shortened(source.text, _FEEDBACK),
        edit=attempt.edit,
        helped=bool(helped),
        before=source.confidence,
        after=attempt.confidence,
    )
    edit = " ".join(attempt.edit.split())
    ctx.remember(
        str(lesson),
        kind="lesson",
        title=f"{'Helped' if helped else 'Did not help'}: {edit}",  # so that an edit is recalled only once
        strategy=_HELPED if helped else "",
        success=helped,
        importance=0.8 if helped else 0.4,
        evidence=[number],
        data={"refine": lesson.model_dump()},
    )


def recalled(ctx: Context[Any], task: Any, feedback: str, written: int) -> list[Lesson]:
    """Those nearest to the feedback and the task, and with them the newest that helped, whatever they were about.

    `written` is at least the number of this run's own lessons, which are passed over.
    """
    if ctx.bank is None:
        return []
    most = _LESSONS + min(written, 3 * _LESSONS)
    query = f"{shortened(feedback, _FEEDBACK)}\n{shortened(as_text(task), _TASK)}"
    near = _lessons(ctx, ctx.recall(query, most, kind="lesson"))
    newest = _lessons(ctx, ctx.recall(_HELPED, most, kind="lesson", newest=True))
    ranked = [*near[: 2 * _LESSONS // 3], *(each for each in newest if each.helped), *near]
    return list({(each.helped, each.edit): each for each in ranked}.values())[:_LESSONS]


def _lessons(ctx: Context[Any], memories: list[Memory]) -> list[Lesson]:
    found: list[Lesson] = []
    for memory in memories:
        try:
            found += [Lesson.model_validate(memory.data["refine"])] * (memory.run_id != ctx.run_id)
        except (TypeError, LookupError, ValidationError):
            continue  # another loop shares the bank
    return found
