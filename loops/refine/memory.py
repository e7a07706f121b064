"""What a run tells the bank of its drafts, and what it reads there of earlier runs.

Drafts are their owner's, so nothing is written or read unless the run names a bank.
"""

import json
import re
from difflib import SequenceMatcher
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from ...engine import Context
from ...projections import Memory
from .state import Attempt, Lesson

_LESSONS = 12  # for one refinement
_TASK, _FEEDBACK, _EDIT = 300, 500, 800  # characters that are kept
_HELPED = "worthwhile"  # the word that finds the edits that helped. `helped` would also find `did not help`
_LONG_LINE = 160
_COMPARED = 1000  # lines, between the first that differs and the last


def remember(ctx: Context[Any], task: Any, attempt: Attempt, source: Attempt | None) -> None:
    """`source` is the validation of the draft that this one was made from."""
    if ctx.bank is None:
        return
    about = _cut(_text(task), _TASK)
    helped = None if source is None else beats(attempt, source)
    text = f"{about}\nA draft scored {attempt.confidence:.2f}. {_cut(attempt.text, _FEEDBACK)}".strip()
    number = ctx.remember(text, strategy=attempt.stage if source is None else source.stage, success=helped)
    if source is None or source.error or not attempt.edit:
        return
    lesson = Lesson(
        task=about,
        stage=source.stage,
        feedback=_cut(source.text, _FEEDBACK),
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
    query = f"{_cut(feedback, _FEEDBACK)}\n{_cut(_text(task), _TASK)}"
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


def beats(one: Attempt, other: Attempt) -> bool:
    """A run that an older version began has attempts with no score."""
    if one.error or other.error:
        return not one.error
    return one.confidence > other.confidence if one.score is None or other.score is None else one.score > other.score


def edit_between(old: Any, new: Any) -> str:
    """The lines that went, each after `- `, and those that came, after `+ `. A long line counts as its sentences."""
    before, after = _lines(old), _lines(new)
    same = next(
        (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), min(len(before), len(after))
    )
    before, after = before[same:], after[same:]
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    changed: list[str] = []
    for kind, a, b, c, d in SequenceMatcher(None, before[:_COMPARED], after[:_COMPARED]).get_opcodes():
        if kind != "equal":
            changed += [*(f"- {line}" for line in before[a:b]), *(f"+ {line}" for line in after[c:d])]
    return _cut("\n".join(changed), _EDIT)


def _lines(draft: Any) -> list[str]:
    return [
        part
        for line in _text(draft).splitlines()
        for part in (re.split(r"(?<=[.!?;])\s+|(?<=[。>])", line) if len(line) > _LONG_LINE else [line])
    ]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    plain = TypeAdapter[Any](Any).dump_python(value)
    return json.dumps(plain, indent=1, ensure_ascii=False, skipkeys=True, default=_spelt)


def _spelt(value: Any) -> Any:
    """A set's own order differs from one process to the next, which a replay would notice."""
    return sorted(map(str, cast(set[Any], value))) if isinstance(value, set | frozenset) else str(value)


def _cut(text: str, most: int) -> str:
    """From the middle, since an edit's end says what came."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
