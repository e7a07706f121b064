"""A search's report, made from its record alone."""

from typing import Any

from pydantic import BaseModel

from ...engine import Ledger
from ...projections import LoopState, Point
from .ablation import Finding
from .candidates import Candidate, key
from .guardrails import Check
from .held_out import won
from .scoring import Axes, Gain, Scores
from .state import Iteration, Outcome, Search
from .summary import confirmed_gain, history_lines, search_of, summary_lines, warnings
from .trials import Trial, column
from .views import views


class ParetoPoint(Axes):
    candidate: Candidate


class IterationResult(BaseModel):
    """The figures are those of the iteration's proposal, or without one those of the candidate in use."""

    iteration: int
    changed: dict[str, tuple[Any, Any]]
    gain: Gain | None
    kept: bool
    why: str
    outcome: Outcome
    snr: float
    ihsan: float | None
    pareto_rank: int | None
    pareto_efficient: bool
    cost_usd: float
    memory_stats: dict[str, int]
    phase_results: dict[str, Any]


class SpearpointReport(BaseModel):
    """What a search found. Print it for a summary in words, or export it with `model_dump_json()`.

    Attributes:
        convergence_reason: How the run ended, or `None` if it has not.
        iterations_completed: Its iterations so far.
        best_candidate: The answer. This is the start until a change is confirmed.
        best_guess: The candidate that the evidence favours, even if its gain could not be confirmed.
        gain: The confirmed gain in score, with its `mean` and the `low` and `high` ends of its interval.
        findings: For each `component`, the `contribution` of its `option` `against` the "off" option, or against the
            best other one. If the 95% interval is above zero, the `verdict` is `essential` above 0.10, `beneficial`
            above 0.05, and otherwise `marginal`. It is `harmful` if the interval is below zero, `neutral` if it is
            within 0.02 of zero, and otherwise `None`.
        trials: A row for each candidate, as `pandas.DataFrame` takes it: its options, `iteration`, `attempts`,
            `pass_rate`, `score`, `usd`, `seconds`, `errors`, the estimated `snr`, and whether it is the `best`.
        best_scores: The answer's scores: `snr`, `clear`, `ihsan`, `kami`, the `axes` that they come from, and
            `consistency`.
        start_scores: The same for the start.
        final_snr: The score of the last iteration's proposal, kept or not.
        final_ihsan: That proposal's `ihsan` score.
        pareto_frontier: The candidates on the Pareto front of cost, latency, efficacy, assurance and reliability.
        pareto_history: That front after each iteration.
        battlefields_won: The names of the held-out suites that were won.
        total_cost_usd: What the run has spent.
        evaluations: How many candidates were tried.
        iteration_history: For each iteration, `changed`, `gain`, `kept`, `why`, `outcome`, `snr`, `ihsan`,
            `pareto_rank`, `pareto_efficient`, `cost_usd`, `memory_stats` and `phase_results`. The Pareto rank is 1 plus
            the number of candidates that dominate the proposal.
        memory_summary: The sizes of the `memory_views` of this run's memories.
        benchmark_checks: The checks of the tasks themselves, each with its `name`, `status` and `detail`.
        warnings: What needs your attention.
    """

    convergence_reason: str | None
    iterations_completed: int
    best_candidate: Candidate | None
    best_guess: Candidate | None
    gain: Gain | None
    findings: list[Finding]
    trials: list[dict[str, Any]]
    best_scores: Scores | None
    start_scores: Scores | None
    final_snr: float | None
    final_ihsan: float | None
    pareto_frontier: list[ParetoPoint]
    pareto_history: list[list[ParetoPoint]]
    battlefields_won: list[str]
    total_cost_usd: float
    evaluations: int
    iteration_history: list[IterationResult]
    memory_summary: dict[str, int]
    benchmark_checks: list[Check]
    warnings: list[str]
    _text: str = ""

    def __str__(self) -> str:
        return self._text


class _IterationEnds:
    """The last event of each iteration, with the dollars spent by then."""

    def __init__(self) -> None:
        self.ends: dict[int, tuple[int, float]] = {}
        self._view = LoopState()

    def apply(self, event: Any) -> None:
        self._view.apply(event)
        if event.kind == "step" and event.phase == "analyze":
            self.ends[event.iteration] = event.seq, self._view.spending.total.usd


def spearpoint_report(ledger: Ledger, run_id: str) -> SpearpointReport:
    """The report of the search `run_id` in `ledger`, finished or not. It needs none of your code."""
    run = ledger.get(run_id)
    search = search_of(run)
    memories = list(ledger.bank(run.bank).trajectory(run_id))[::-1]
    ends = ledger.project(run_id, _IterationEnds(), at=run.seq).ends
    if run.status == "finished":  # the last iteration has whatever was done in closing
        ends[len(search.history)] = run.seq, run.spent.usd
    results: list[IterationResult] = []
    spent = 0.0
    for past in search.history:
        before, (seq, spent) = spent, ends.get(past.iteration, (run.seq, run.spent.usd))
        counts = views([memory for memory in memories if memory.seq <= seq]).counts()
        results.append(_result(search, past, round(spent - before, 9), counts))

    def located(front: list[Point]) -> list[ParetoPoint]:
        return [ParetoPoint.model_validate({"candidate": point.candidate, **point.objectives}) for point in front]

    report = SpearpointReport(
        convergence_reason=run.reason,
        iterations_completed=run.iterations,
        best_candidate=search.candidate if search.scores else None,
        best_guess=search.guess if search.scores else None,
        gain=confirmed_gain(search),
        findings=search.findings,
        trials=_trials(search),
        best_scores=search.scores,
        start_scores=search.evaluations[0].scores if search.evaluations else None,
        final_snr=results[-1].snr if results else None,
        final_ihsan=results[-1].ihsan if results else None,
        pareto_frontier=located(run.pareto.front),
        pareto_history=[located(front) for front in run.pareto.fronts()],
        battlefields_won=won([entry for past in search.history for entry in past.submissions]),
        total_cost_usd=run.spent.usd,
        evaluations=len(search.candidates),
        iteration_history=results,
        memory_summary=views(memories).counts(),
        benchmark_checks=search.checks,
        warnings=warnings(run, search),
    )
    ending = f"{run.reason or run.status}, with ${run.spent.usd:g} spent."
    report._text = "\n".join([*history_lines(search), ending, *summary_lines(run)])  # pyright: ignore[reportPrivateUsage]
    return report


def _trials(search: Search) -> list[dict[str, Any]]:
    """A component whose name is one of the other columns has `option_` before it."""
    snr = search.estimated_snr | {n: each.snr for n, each in search.proposed.items()}
    snr |= {search.number_of(each.candidate) or 0: each.scores.snr for each in search.evaluations}
    own: dict[int, list[Trial]] = {}
    for trial in search.trials:
        own.setdefault(trial.candidate, []).append(trial)
    measured = {number: _of_scores(each) for number, each in search.proposed.items()}  # all that version 1 kept
    rows: list[dict[str, Any]] = []
    for number, figures in (measured | {number: _of_trials(each) for number, each in own.items()}).items():
        candidate = search.candidates[number]
        figures |= {"snr": snr.get(number), "best": key(candidate) == key(search.candidate)}
        rows.append({"option_" * (name in figures) + name: option for name, option in candidate.items()} | figures)
    return rows


def _of_trials(trials: list[Trial]) -> dict[str, Any]:
    figures: dict[str, Any] = {"iteration": trials[0].iteration, "attempts": sum(trial.count for trial in trials)}
    for name, heading in {"passed": "pass_rate", "score": "score", "usd": "usd", "seconds": "seconds"}.items():
        known = [value for value in column(trials, name).tolist() if value == value]
        figures[heading] = sum(known) / len(known) if known else None
    return figures | {"errors": int((column(trials, "error") == 1).sum())}


def _of_scores(scores: Scores) -> dict[str, Any]:
    means = {"pass_rate": scores.axes.efficacy, "score": None, "usd": scores.axes.cost, "seconds": scores.axes.latency}
    return {"iteration": None, "attempts": scores.attempts, **means, "errors": scores.errors}


def _result(search: Search, past: Iteration, cost_usd: float, memory_stats: dict[str, int]) -> IterationResult:
    decision, before = past.decision, search.evaluation(past.before)
    assert before
    snr, ihsan = (before.scores.snr, before.scores.ihsan) if decision.snr is None else (decision.snr, decision.ihsan)
    tested = search.evaluation(decision.proposal) if decision.proposal and decision.tested else None
    scores = tested.scores.model_dump() if tested else {"snr": snr, "ihsan": ihsan}
    return IterationResult(
        iteration=past.iteration,
        changed=decision.changed,
        gain=decision.gain,
        kept=decision.kept,
        why=decision.why,
        outcome=past.outcome,
        snr=snr,
        ihsan=ihsan,
        pareto_rank=past.pareto_rank,
        pareto_efficient=past.pareto_rank == 1,
        cost_usd=cost_usd,
        memory_stats=memory_stats,
        phase_results={
            "evaluate": {"candidate": past.before, **before.scores.model_dump()},
            "ablate": {"findings": [finding.model_dump() for finding in past.findings]},
            "architect": {"shortlist": decision.shortlist, "candidate": decision.proposal, **scores},
            "submit": {"submissions": [entry.model_dump() for entry in past.submissions]},
            "analyze": {"kept": decision.kept, "guardrails": [check.model_dump() for check in decision.checks]},
        },
    )
