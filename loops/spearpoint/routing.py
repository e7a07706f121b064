"""Routing: how hard a task looks, and which expert gets it."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Literal, cast, get_args

from pydantic import BaseModel, ConfigDict

from ...engine import BadInput
from .attempt import Amount
from .candidates import key, spell

Level = Literal["TRIVIAL", "SIMPLE", "MODERATE", "COMPLEX", "FRONTIER"]
LEVELS: tuple[Level, ...] = get_args(Level)

ROUTING = "routing"
POLICIES = {"off": len(LEVELS), "by-level": 0, "one-up": 1, "one-down": -1}
"""The options of the routing component, and how many levels each adds to a task's own."""

_CUTS = (0.2, 0.4, 0.6, 0.8)
_CROWDED = 0.9  # of a suite in one level
_CLAUSE = re.compile(r"[,;:]\s|\b(?:and|or|but|if|unless|because|although|while|which|whereas|when)\b")
_STEP = re.compile(
    r"^\s*(?:\d+[.)]|[-*])\s|\b(?:first|second|third|then|next|afterwards|finally|steps?)\b", re.MULTILINE
)
_TOOL = re.compile(r"```|https?://|\b(?:search|browse|query|execute|run|fetch|download|calculate|compile|api|sql)\b")


class Expert(BaseModel):
    """A model or a worker to which tasks can be routed.

    Attributes:
        name: What your attempt finds in `candidate["expert"]`.
        level: The hardest tasks that it handles: `TRIVIAL`, `SIMPLE`, `MODERATE`, `COMPLEX` or `FRONTIER`.
        usd: About what one task costs with it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    level: Level
    usd: Amount


class Complexity(BaseModel):
    score: float
    level: Level
    parts: dict[str, float]


def complexity(task: Any) -> Complexity:
    """Guess how hard a task is from cues in its English text.

    The score is 0.15 length + 0.25 clauses + 0.20 long words + 0.25 steps + 0.10 tools + 0.05 context, where each part
    is from 0 to 1. Cuts at 0.2, 0.4, 0.6 and 0.8 separate the five levels of an `Expert`. If those cuts put nine in ten
    of a search's tasks in one level, the search cuts its tasks into fifths instead.

    Args:
        task: A text, or a dict with `prompt`, `question`, `text` or `input`, and optionally `tools` and `context`.

    Returns:
        An object with the `score`, the `level` and the score's `parts`.
    """
    fields = cast("dict[str, Any]", task) if isinstance(task, dict) else {}
    texts: list[Any] = [*(fields[name] for name in ("prompt", "question", "text", "input") if name in fields), task]
    text = spell(texts[0]).lower()
    words = re.findall(r"\w+", text)
    tools = fields.get("tools")
    listed = len(cast("list[Any]", tools)) if isinstance(tools, list) else bool(tools)
    # Each part is a count over the count at which it is full.
    parts = {
        "length": (0.15, len(words) / 100),
        "clauses": (0.25, len(_CLAUSE.findall(text)) / 8),
        "long_words": (0.20, sum(len(word) >= 9 for word in words) / 10),
        "steps": (0.25, len(_STEP.findall(text)) / 4),
        "tools": (0.10, (listed + len(_TOOL.findall(text))) / 3),
        "context": (0.05, len(key(fields["context"]).split()) / 500 if fields.get("context") else 0),
    }
    score = round(sum(weight * min(1, part) for weight, part in parts.values()), 9)
    level = LEVELS[bisect_right(_CUTS, score)]
    return Complexity(score=score, level=level, parts={name: min(1, part) for name, (_, part) in parts.items()})


def leveller(suite: Sequence[Any], difficulty: Callable[[Any], Any]) -> Callable[[Any], Level]:
    """`difficulty` gives a task's level or a number. Numbers are cut into fifths of the suite, unless they lie from 0
    to 1 and the fixed cuts tell its tasks apart.
    """

    def rated(task: Any) -> Any:
        rating = difficulty(task)
        if rating not in LEVELS and not (isinstance(rating, Real) and rating == rating):
            raise BadInput(f"difficulty must give a number or one of {', '.join(LEVELS)}, not {rating!r:.80}")
        return rating

    numbers = sorted(rating for rating in map(rated, suite) if not isinstance(rating, str)) or [0]
    crowd = max(Counter(bisect_right(_CUTS, number) for number in numbers).values()) / len(numbers)
    is_fixed = 0 <= numbers[0] <= numbers[-1] <= 1 and (crowd < _CROWDED or numbers[0] == numbers[-1])
    fifths = [numbers[max(0, len(numbers) * fifth // 5 - 1)] for fifth in range(1, 5)]

    def level(task: Any) -> Level:
        rating = rated(task)
        if isinstance(rating, str):
            return cast(Level, rating)
        return LEVELS[bisect_right(_CUTS, rating) if is_fixed else bisect_left(fifths, rating)]

    return level


def route(level: Level, experts: Sequence[Expert], policy: str) -> Expert:
    """The cheapest expert that is up to the level, or the cheapest of the strongest if none is."""
    need = min(LEVELS.index(level) + POLICIES[policy], max(LEVELS.index(expert.level) for expert in experts))
    return min((expert for expert in experts if LEVELS.index(expert.level) >= need), key=lambda expert: expert.usd)
