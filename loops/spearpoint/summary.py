"""A search in words, for the report, the terminal and the pages."""

from collections.abc import Iterator
from typing import Any

from ...engine import BadInput, Run
from .candidates import key, spell_candidate
from .held_out import Submission
from .migration import migrate
from .rewriting import shown_to
from .scoring import Gain
from .state import Outcome, Search
from .trials import column


def search_of(run: Run[Any]) -> Search:
    try:
        return run.state if isinstance(run.state, Search) else Search.model_validate(migrate(run.state))
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    raise BadInput(f"the run {run.id!r} belongs to the loop {run.loop!r}, which is not a Spearpoint search")


def confirmed_gain(search: Search) -> Gain | None:
    """That of the last change that was kept."""
    return next((past.decision.gain for past in reversed(search.history) if past.decision.kept), None)


def history_lines(search: Search) -> list[str]:
    """Each iteration in which something happened, in words."""
    lines: list[str] = []
    for past in search.history:
        if past.decision.changed or past.outcome != Outcome.MAINTAINED or past is search.history[-1]:
            lines += [f"{past.iteration}. {past.outcome}. {past.decision}"]
        lines += [f"   {_submitted(entry)}" for entry in past.submissions]
    return lines


def summary_lines(run: Run[Any]) -> list[str]:
    search = search_of(run)
    lines = [f"Warning: {warning}" for warning in warnings(run, search)]
    if not (best := search.scores):
        return lines

    def figure(value: float | None, form: str = "{:.3f}") -> str:
        return "unknown" if value is None else form.format(value)

    steady, attempts = best.consistency, search.attempts or sum(each.attempts for each in search.proposed.values())
    paradox = {True: "yes", False: "no", None: "unknown"}[steady.reasoning_paradox]
    always = f", pass^{steady.k} {steady.pass_at_k:.3f}, gap {steady.gap:.3f}" if steady.k > 1 else ""
    guess = f"Best guess, not confirmed: {spell_candidate(search.guess)}"
    return [
        f"Best: {spell_candidate(search.candidate)}",
        *([guess] if key(search.guess) != key(search.candidate) else []),
        f"SNR {best.snr:.3f}, from {search.evaluations[0].scores.snr:.3f} at the start; CLEAR {best.clear:.3f}; "
        f"{len(search.candidates):,} candidates in {attempts:,} attempts",
        f"pass^1 {steady.pass_at_1:.3f}{always}; reasoning paradox: {paradox}",
        f"Cost {figure(best.axes.cost, '${:.4g}')}, latency {figure(best.axes.latency, '{:.3g} s')}, "
        f"assurance {figure(best.axes.assurance)}, Ihsan {figure(best.ihsan)}",
        *(["What each component contributes, with its 95% interval:"] if search.findings else []),
        *(f"  {finding}" for finding in search.findings),
        *lines,
    ]


def _submitted(entry: Submission) -> str:
    if entry.scores is None:
        return f"{entry.battlefield}: not entered, as the budget left does not cover it"
    rate, kami = entry.scores.axes.efficacy, entry.scores.kami
    return f"{entry.battlefield}: {entry.status} with {rate:.3f} against {entry.score_to_beat:g}, KAMI {kami:.3f}"


def warnings(run: Run[Any], search: Search) -> list[str]:
    return [*_warnings(run, search), *_about_texts(search)]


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
    if faulty := [trial for trial in search.trials if trial.first_error]:
        errors = int((column(faulty, "error") == 1).sum())
        yield f"{errors} of {search.attempts} attempts ended in an error. The first: {faulty[0].first_error}"
    for check in [*search.checks, *search.standards]:
        if check.status in ("failed", "warning"):
            yield f"{check.name}: {check.detail}"


def _about_texts(search: Search) -> Iterator[str]:
    if search.rewrite_errors:
        yield f"{len(search.rewrite_errors)} rewrites failed. The first, of {search.rewrite_errors[0]}"
    shown = {task for name, versions in search.texts.items() for task in shown_to(versions, search.candidate[name])}
    if shown and (best := search.evaluation(search.candidate)):
        pairs = zip(search.evaluations[0].by_task.split(), best.by_task.split(), strict=False)
        if sum(float(new) - float(old) for task, (old, new) in enumerate(pairs) if task not in shown) <= 0:
            yield "the gain is all on tasks whose failures the rewriter saw, so it may not hold on others."
