"""A search's report, made from its record alone."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from ...engine import BadInput, Ledger, Run
from ...projections import Point
from .attempt import Candidate, spell
from .guardrails import Check
from .held_out import Submission, won
from .memory import views
from .scoring import Axes, Gain, Scores
from .state import Iteration, Outcome, Search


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
    """`final_snr` and `final_ihsan` are the last iteration's, whether or not it was kept; the answer is the best."""

    convergence_reason: str | None
    iterations_completed: int
    best_candidate: Candidate | None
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


def spearpoint_report(ledger: Ledger, run_id: str) -> SpearpointReport:
    """The report of a run, finished or not. Print it for a summary in words."""
    run = ledger.get(run_id)
    search = search_of(run)
    memories = list(ledger.bank(run.bank).trajectory(run_id))[::-1]
    ends = {seen.iteration: seen.seq for seen in run.history if seen.phase == "analyze"}
    results: list[IterationResult] = []
    spent = 0.0
    for past in search.history:
        seq = ends[past.iteration]
        before, spent = spent, ledger.get(run_id, at=seq).spent.usd
        counts = views([memory for memory in memories if memory.seq <= seq]).counts()
        results.append(_result(search, past, round(spent - before, 9), counts))

    def located(front: list[Point]) -> list[ParetoPoint]:
        return [ParetoPoint.model_validate({"candidate": point.candidate, **point.objectives}) for point in front]

    report = SpearpointReport(
        convergence_reason=run.reason,
        iterations_completed=run.iterations,
        best_candidate=search.candidate if search.scores else None,
        best_scores=search.scores,
        start_scores=search.evaluations[0].scores if search.evaluations else None,
        final_snr=results[-1].snr if results else None,
        final_ihsan=results[-1].ihsan if results else None,
        pareto_frontier=located(run.pareto.front),
        pareto_history=[located(front) for front in run.pareto.fronts()],
        battlefields_won=won([entry for past in search.history for entry in past.submissions]),
        total_cost_usd=run.spent.usd,
        evaluations=len(search.evaluations),
        iteration_history=results,
        memory_summary=views(memories).counts(),
        benchmark_checks=search.checks,
        warnings=list(_warnings(run, search)),
    )
    ending = f"{run.reason or run.status}, with ${run.spent.usd:g} spent."
    report._text = "\n".join([*history_lines(search), ending, *summary_lines(run)])  # pyright: ignore[reportPrivateUsage]
    return report


def search_of(run: Run[Any]) -> Search:
    try:
        if isinstance(run.state, Search) or "evaluations" in run.state:
            return Search.model_validate(run.state)
    except (ValidationError, TypeError):
        pass
    raise BadInput(f"the run {run.id!r} belongs to the loop {run.loop!r}, which is not a Spearpoint search")


def history_lines(search: Search) -> list[str]:
    """Each iteration in words. A finding is given once for each candidate."""
    lines: list[str] = []
    known: set[str] = set()
    for past in search.history:
        fresh = [finding for finding in past.findings if finding.component not in known]
        found = ", ".join(f"{f.component} {f.contribution.mean:+.3f} {f.verdict}" for f in fresh)
        lines += [f"{past.iteration}. {past.outcome}. {past.decision}"]
        lines += [f"   Ablation before it: {found}"] if found else []
        lines += [f"   {_submitted(entry)}" for entry in past.submissions]
        known = set() if past.decision.kept else known | {finding.component for finding in fresh}
    return lines


def summary_lines(run: Run[Any]) -> list[str]:
    search = search_of(run)
    lines = [f"Warning: {warning}" for warning in _warnings(run, search)]
    if not (best := search.scores):
        return lines

    def figure(value: float | None, form: str = "{:.3f}") -> str:
        return "unknown" if value is None else form.format(value)

    steady = best.consistency
    paradox = {True: "yes", False: "no", None: "unknown"}[steady.reasoning_paradox]
    always = f", pass^{steady.k} {steady.pass_at_k:.3f}, gap {steady.gap:.3f}" if steady.k > 1 else ""
    return [
        "Best: " + ", ".join(f"{name} = {spell(option)}" for name, option in search.candidate.items()),
        f"SNR {best.snr:.3f}, from {search.evaluations[0].scores.snr:.3f} at the start; CLEAR {best.clear:.3f}; "
        f"candidates measured: {len(search.evaluations)}",
        f"pass^1 {steady.pass_at_1:.3f}{always}; reasoning paradox: {paradox}",
        f"Cost {figure(best.axes.cost, '${:.4g}')}, latency {figure(best.axes.latency, '{:.3g} s')}, "
        f"assurance {figure(best.axes.assurance)}, Ihsan {figure(best.ihsan)}",
        *lines,
    ]


def _submitted(entry: Submission) -> str:
    if entry.scores is None:
        return f"{entry.battlefield}: not entered, as the budget left does not cover it"
    rate, kami = entry.scores.axes.efficacy, entry.scores.kami
    return f"{entry.battlefield}: {entry.status} with {rate:.3f} against {entry.score_to_beat:g}, KAMI {kami:.3f}"


def _warnings(run: Run[Any], search: Search) -> Iterator[str]:
    if run.reason == "budget_exhausted" and not search.scores:
        yield "the budget is too small for one evaluation. Raise budget_usd, or use fewer tasks or trials."
    for rule in run.stop:
        if rule.kind == "target" and (rule.limit or 0) > 1:
            yield f"the target of {rule.limit:g} cannot be reached, since SNR is at most 1."
        if rule.kind == "budget" and rule.limit is not None and run.spent.nanos > rule.limit:
            yield (
                f"a call cost more than was reserved for it, so ${run.spent.usd:g} of ${rule.limit / 1e9:g} was spent. "
                "Give the most that one can cost, as effect(attempt, reserve=...) or reserve_usd."
            )
    if faulty := [known.scores for known in search.evaluations if known.scores.errors]:
        total = sum(known.scores.attempts for known in search.evaluations)
        errors = sum(scores.errors for scores in faulty)
        yield f"{errors} of {total} attempts ended in an error. The first: {faulty[0].first_error}"
    for check in [*search.checks, *search.standards]:
        if check.status in ("failed", "warning"):
            yield f"{check.name}: {check.detail}"


def _result(search: Search, past: Iteration, cost_usd: float, memory_stats: dict[str, int]) -> IterationResult:
    decision = past.decision
    scores = search.evaluation(decision.proposal or past.before).scores
    return IterationResult(
        iteration=past.iteration,
        changed=decision.changed,
        gain=decision.gain,
        kept=decision.kept,
        why=decision.why,
        outcome=past.outcome,
        snr=scores.snr,
        ihsan=scores.ihsan,
        pareto_rank=past.pareto_rank,
        pareto_efficient=past.pareto_rank == 1,
        cost_usd=cost_usd,
        memory_stats=memory_stats,
        phase_results={
            "evaluate": {"candidate": past.before, **search.evaluation(past.before).scores.model_dump()},
            "ablate": {"findings": [finding.model_dump() for finding in past.findings]},
            "architect": {"shortlist": decision.shortlist, "candidate": decision.proposal, **scores.model_dump()},
            "submit": {"submissions": [entry.model_dump() for entry in past.submissions]},
            "analyze": {"kept": decision.kept, "guardrails": [check.model_dump() for check in decision.checks]},
        },
    )
