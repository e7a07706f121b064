"""What if a run had had other stop rules? Its record is folded again under them, by the engine's own decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...engine import BadInput, Best, Ledger
from ...engine.records import Records
from ...engine.stop import Rule
from ...projections import Spend
from ..wording import count


@dataclass(frozen=True)
class WhatIf:
    """Where a run would have ended under other stop rules.

    Attributes:
        id: The run.
        outcome: `ends` if it would have ended as `reason`. `past_record` if it would have gone on beyond its last
            event; the figures are then those at the end of the record. `unknown` if the record cannot tell; the figures
            then assume that all went as recorded.
        reason: How it would have ended. `None` unless the outcome is `ends`.
        iterations: How many it would have completed.
        best: Its best measurement by then.
        spent: What it would have spent.
        saved: How much less that is than it did spend.
        seq: The last recorded event that would have happened.
        explanation: All this in a sentence.
    """

    id: str
    outcome: Literal["ends", "past_record", "unknown"]
    reason: str | None
    iterations: int
    best: Best | None
    spent: Spend
    saved: Spend
    seq: int
    explanation: str


def what_if(ledger: Ledger, id: str, stop: Sequence[Rule]) -> WhatIf:
    """Work out where a run would have ended under other stop rules, without running anything.

    Args:
        ledger: The ledger.
        id: The run.
        stop: Rules that replace the run's rules of the same kind, from its first event on. Each keeps what you do not
            set, such as a patience's `min_delta`. The other rules stay as they were at each point.
    """
    if not stop:
        raise BadInput("what-if needs at least one stop rule to try, such as a patience or a budget.")
    actual, records = ledger.get(id), Records(ledger)
    view, ending, doubt = records.under_rules(actual, stop)
    tried = records.run_at(view)
    best, spent, done = tried.best, tried.spent, count(view.iterations, "iteration")
    if ending:
        verdict = f"would have ended {ending.reason} after {done}. {ending.explanation}"
    else:
        there = f"ended {actual.reason}" if actual.reason else f"is {actual.status}"
        verdict = f"would have gone past the end of the record, where it {there} after {done}."
    if doubt:
        explanation = f"The record cannot tell: {doubt}. Had all gone as recorded, it {verdict}"
        return WhatIf(id, "unknown", None, view.iterations, best, spent, actual.spent - spent, view.seq, explanation)
    outcome, reason = ("ends", ending.reason) if ending else ("past_record", None)
    return WhatIf(id, outcome, reason, view.iterations, best, spent, actual.spent - spent, view.seq, f"It {verdict}")
