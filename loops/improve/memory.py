"""What a run tells the bank of its changes, and what it reads there of earlier runs."""

from typing import Any

from pydantic import ValidationError

from ...engine import Context
from .settings import Settings
from .state import Attempt, Lesson

_RECALLED = 200  # the newest
_LESSONS = 50
_OUTPUT = 300  # characters
_STRATEGY = "improve"


def remember(ctx: Context[Any], settings: Settings, repository: str, attempt: Attempt) -> None:
    """An iteration in which nothing was changed teaches nothing."""
    if attempt.commit is None or attempt.outcome is None:
        return
    lesson = Lesson(
        run=ctx.run_id,
        repo=settings.repo,
        measure=settings.commands["measure"],
        outcome=attempt.outcome,
        reason=attempt.reason,
        summary=attempt.summary,
        commit=attempt.commit,
        files=attempt.files[:10],
        score=attempt.score,
        output=attempt.output[-_OUTPUT:],
    )
    change = f"{lesson.summary or 'A change'} ({', '.join(lesson.files)})"
    ctx.remember(
        f"{change}: {lesson.outcome}, {lesson.reason}. Repository {repository}.",
        strategy=_STRATEGY,
        success=attempt.outcome == "kept",
        importance=0.8 if attempt.outcome == "kept" else 0.4,
        data={"improve": lesson.model_dump(), "repository": repository, "shared": ctx.bank is not None},
    )


def recalled(ctx: Context[Any], repository: str) -> list[Lesson]:
    """Those of this repository, and in a named bank then those of others. Kept changes have first claim on half."""
    found = _newest(ctx, repository, "repository", repository)
    if ctx.bank is not None:
        found += [each for each in _newest(ctx, _STRATEGY, "shared", True) if each not in found]
    kept = [place for place, each in enumerate(found) if each.outcome == "kept"][: _LESSONS // 2]
    chosen = list(dict.fromkeys([*kept, *range(len(found))]))[:_LESSONS]
    return [found[place] for place in sorted(chosen)]


def _newest(ctx: Context[Any], word: str, field: str, value: object) -> list[Lesson]:
    """The word only finds them. A summary could hold it too, so the data decides."""
    found: list[Lesson] = []
    for memory in ctx.recall(word, _RECALLED, kind="experience", newest=True):
        try:
            found += [Lesson.model_validate(memory.data["improve"])] * (memory.data[field] == value)
        except (TypeError, LookupError, ValidationError):
            continue  # another loop shares the bank
    return [each for each in found if each.run != ctx.run_id]
