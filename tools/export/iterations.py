"""A run's iterations as CSV, one row each, that a spreadsheet opens without running anything."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...engine import Ledger, Run
from ...engine.records import Records, decode, jsonable, models, time_of
from ...projections import LoopState, Spend
from .destination import File, destination
from .spreadsheet import write_csv

_COLUMNS = [
    *("run_id", "iteration", "complete", "score", "eligible", "candidate", "best", "stall"),
    *("steps", "calls", "usd", "tokens", "seconds", "total_usd", "total_tokens", "ended_at"),
    *("paid_usd", "inherited_usd"),
]


def export_csv(ledger: Ledger, id: str, to: File) -> int:
    """Write a CSV file with one row for each iteration of a run, and return the number of rows.

    | Columns | Meaning |
    |---|---|
    | `run_id`, `iteration`, `complete` | An unfinished last iteration has a row too, so the spend adds up. |
    | `score`, `eligible`, `candidate`, `objective.NAME` | The iteration's best measurement. |
    | `best`, `stall` | The run's best score and stall count after it. |
    | `steps`, `calls`, `usd`, `tokens`, `seconds` | The iteration's own. `calls` counts attempts. |
    | `paid_usd`, `inherited_usd` | The parts of `usd` that the run and a fork's parent paid. The rest is children's. |
    | `total_usd`, `total_tokens`, `ended_at` | The run's spend so far, and the time in UTC. |

    A baseline or an ineligible measurement is given only if there is no other, and `seconds` leaves out paused time.

    Args:
        ledger: The ledger.
        id: The run.
        to: A path or a binary file.
    """
    run = ledger.get(id)
    columns = _COLUMNS + [f"objective.{name}" for name in run.pareto.directions]
    with destination(ledger, to) as stream:
        return write_csv(stream, columns, _rows(Records(ledger), run))


class _Iteration:
    def __init__(self, view: LoopState) -> None:
        self.number, self.spent, self.active = view.iterations + 1, view.spending.charged, view.active
        self.steps = self.calls = 0
        self.paid = self.inherited = Spend()
        self.seen: list[models.Observation] = []
        self._started: set[str] = set()

    def count(self, event: models.CallEvent) -> None:
        """An attempt counts once, whether it has a start, an end or both. A served call is none."""
        if isinstance(event, models.CallFinished):
            self.calls += event.key not in self._started and not event.served
            self._started.discard(event.key)
        else:
            self.calls += 1
            self._started.add(event.key)


def _rows(records: Records, run: Run) -> Iterator[dict[str, Any]]:
    """An iteration that was begun and not completed has a row too, so that the spend adds up to the run's."""
    view = LoopState()
    current, own, charged = _Iteration(view), Spend(), Spend()
    for event in records.advance(run.id, view, run.seq):
        if isinstance(event, models.CallEvent):
            current.count(event)
            if event.run_id == run.id:
                current.paid += view.spending.own - own
            else:
                current.inherited += view.spending.charged - charged
        own, charged = view.spending.own, view.spending.charged
        if isinstance(event, models.Step):
            current.steps += 1
            current.seen += event.observations or ()
            if event.closes:
                yield _row(current, records.run_at(view), view)
                current = _Iteration(view)
    if current.steps or current.calls or run.spent != current.spent:
        yield _row(current, records.run_at(view), view)


def _row(iteration: _Iteration, run: Run, view: LoopState) -> dict[str, Any]:
    spent: Spend = run.spent - iteration.spent
    lead = _leading(iteration.seen, view.stall.minimize)
    measured = (seen for seen in [lead, *reversed(iteration.seen)] if seen.objectives)
    objectives = next((seen.objectives for seen in measured if seen.candidate == lead.candidate), None) or {}
    return {
        "run_id": run.id,
        "iteration": iteration.number,
        "complete": run.iterations == iteration.number,
        "score": lead.score,
        "eligible": None if lead.score is None else lead.eligible,
        "candidate": jsonable(decode(lead.candidate)),
        "best": run.best and run.best.score,
        "stall": run.stall,
        "steps": iteration.steps,
        "calls": iteration.calls,
        "usd": spent.usd,
        "tokens": spent.tokens,
        "seconds": (view.active - iteration.active) / 1e6,
        "total_usd": run.spent.usd,
        "total_tokens": run.spent.tokens,
        "paid_usd": iteration.paid.usd,
        "inherited_usd": iteration.inherited.usd,
        "ended_at": time_of(view.at).isoformat(),
    } | {f"objective.{name}": value for name, value in objectives.items()}


def _leading(observations: Iterable[models.Observation], minimize: bool) -> models.Observation:
    """The measurement that stands for an iteration: the best of its own, not a baseline, and eligible if any is."""
    sign = -1 if minimize else 1
    return max(
        observations,
        key=lambda seen: (seen.score is not None, not seen.baseline, seen.eligible, sign * (seen.score or 0)),
        default=models.Observation(),
    )
