"""Held-out suites with a score to beat, and how a budget is shared among them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from .attempt import Amount, Grade
from .candidates import Candidate
from .scoring import Scores


class Battlefield(BaseModel):
    """A held-out suite: tasks that the search never sees, on which its answer is tried once.

    Attributes:
        name: The suite's name in the report.
        tasks: Its tasks. None may be among those of the search.
        score_to_beat: The suite is won with a pass rate above this.
        cost_usd: What trying it is expected to cost. The search leaves this much, or its own estimate if that is more.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    tasks: list[Any]
    score_to_beat: Grade
    cost_usd: Amount = 0


class Submission(BaseModel):
    """One candidate on one battlefield. It has no scores if its share of the budget did not cover every task."""

    battlefield: str
    candidate: Candidate
    status: Literal["won", "lost", "unaffordable"]
    score_to_beat: float
    share_usd: float
    scores: Scores | None = None


def plan(costs: Mapping[str, float], budget: float) -> dict[str, float]:
    """The battlefields that the budget covers, cheapest first, each with a share in proportion to its cost."""
    taken: dict[str, float] = {}
    for name in sorted(costs, key=costs.__getitem__):
        if sum(taken.values()) + costs[name] <= budget + 1e-12:
            taken[name] = costs[name]
    total = sum(taken.values())
    return {name: budget * (cost / total if total else 1 / len(taken)) for name, cost in taken.items()}


def won(submissions: Sequence[Submission]) -> list[str]:
    return list(dict.fromkeys(entry.battlefield for entry in submissions if entry.status == "won"))
