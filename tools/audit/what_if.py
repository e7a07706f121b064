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
    """`reason` is None unless the `outcome` is `ends`. `seq` is the last recorded event that would have happened.

    With `past_record` the figures are those at the record's end. With `unknown` they assume that all went as recorded.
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
    """Where the run would have ended had `stop` stood in for its rules of the same kinds from the start."""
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
