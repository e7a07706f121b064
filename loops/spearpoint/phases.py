"""The five phases: evaluate, ablate, architect, submit, analyze. However a run ends, it first tests its best guess."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ...engine import BadInput, CallFailed, Context
from . import exploration, memory
from .allowance import Allowance, limit_of
from .architect import Brief, measure, proposals
from .campaign import campaign
from .candidates import Candidate, changes, key
from .components import Text
from .confirmation import REGRESSION, confirm
from .experiment import Experiment
from .guardrails import benchmark_checks, failed, leakage, standards
from .held_out import won
from .migration import take_over_attempts
from .observing import observe, pareto_rank
from .probes import probes
from .rewriting import rewrites
from .scoring import Gain
from .settings import Settings
from .state import Decision, Iteration, Outcome, Search, Version

Changes = dict[str, Any]


@dataclass(frozen=True)
class Phases:
    settings: Settings
    attempt: Callable[..., Any]
    null_attempt: Callable[..., Any] | None
    propose: Callable[[Brief], Any] | None
    executor: Executor | None

    def evaluate(self, search: Search, ctx: Context) -> Changes:
        """Once: measure the start in full, check the benchmark, and read what earlier runs found."""
        if failed([leak := leakage(self.settings)]):
            raise BadInput(f"{leak.detail}, so no change could be kept. Take them out of one of the two suites.")
        experiment, settings = self._experiment(search, ctx), self.settings
        search, buyer = experiment.search, experiment.buyer
        if search.scores:
            return experiment.changes()
        search.candidate, search.seeds = settings.start, ctx.random.sample(range(2**31), settings.trials)
        search.hints, search.earlier = memory.recalled(ctx, settings), memory.recalled_evidence(ctx, settings)
        for name in (name for name, part in settings.components.items() if isinstance(part, Text)):
            texts = [search.candidate[name], *(hint.option for hint in search.hints if hint.component == name)]
            search.texts = search.texts | {name: [Version(text=text) for text in dict.fromkeys(texts)]}
        some = experiment.tasks if settings.batch else experiment.tasks[: 1 + len(experiment.tasks) // 20]
        seeds = search.seeds[: 1 if settings.batch else None]
        experiment.attempt([(search.candidate, (task, seed)) for task in some for seed in seeds])  # to see the price
        search.seeds = search.seeds[: Allowance(experiment).seeds()]
        experiment.attempt(experiment.missing(search.candidate, search.seeds))
        if experiment.missing(search.candidate, search.seeds):
            ctx.finish("budget_exhausted")
            return experiment.changes()
        start = experiment.evaluation(search.candidate, search.seeds, experiment.tasks)
        ctx.observe(start.scores.snr, None if start.broken else dict(start.scores.axes), start.candidate, baseline=True)
        if self.null_attempt and (grid := buyer.grid({}, search.seeds, system=self.null_attempt)):
            search.null = experiment.scored({}, grid)
        search.evaluations, search.scores, search.standards = [start], start.scores, standards(settings, start)
        search.checks = [*benchmark_checks(settings, search.null), *probes(experiment)]
        return experiment.changes()

    def ablate(self, search: Search, ctx: Context) -> Changes:
        """Estimate what each component contributes, from all the attempts. The first time, that takes a design."""
        experiment = self._experiment(search, ctx)
        is_stale = not search.estimate
        if not self._has_reached_target(search, ctx):
            if self.propose:
                is_stale |= bool(exploration.try_ablations(experiment))
            elif is_stale:
                exploration.try_design(experiment)
        if is_stale:
            experiment.refit(explores=not self.propose)
        assert experiment.search.estimate
        experiment.search.findings = experiment.search.estimate.findings
        return experiment.changes()

    def architect(self, search: Search, ctx: Context) -> Changes:
        """Try the candidates that may be the best, or those that the user's architect proposes."""
        experiment = self._experiment(search, ctx)
        before = next((each.decision.proposal for each in reversed(search.history) if each.decision.proposal), None)
        search = experiment.search
        search.ending, search.is_concluded = None, False
        if not search.estimate:
            experiment.refit(explores=not self.propose)
        if self._has_reached_target(search, ctx):
            search.decision = Decision(outcome=Outcome.MAINTAINED, why="the target is reached")
        elif self.propose:
            search.decision = self._follow_architect(experiment, self.propose)
        else:
            search.decision = _about_the_guess(search, before or search.candidate, exploration.explore(experiment))
        return experiment.changes()

    def submit(self, search: Search, ctx: Context) -> Changes:
        """When the search is over or on target: confirm its best guess, and try the answer on the held-out suites."""
        experiment = self._experiment(search, ctx)
        experiment.search.submissions = []
        is_last = search.ending or ctx.iteration >= (limit_of(ctx, "max_iterations") or ctx.iteration + 1)
        is_due = is_last or exploration.is_on_target(experiment) or self._has_reached_target(search, ctx)
        if is_due and not (search.decision and search.decision.kept):
            self._conclude(experiment, is_last=bool(is_last))
        return experiment.changes()

    def analyze(self, search: Search, ctx: Context) -> Changes:
        """Keep or revert what was tested, and write the iteration down."""
        experiment = self._experiment(search, ctx)
        self._record(experiment, ctx.iteration)
        search = experiment.search
        memory.remember_iteration(ctx, self.settings.name, search.history[-1])
        if search.ending and not self._has_reached_target(search, ctx):
            ctx.finish(search.ending)
        return experiment.changes()

    def confirm(self, search: Search, ctx: Context) -> Changes:
        """The closing phase does what `submit` would have, if a stop rule came first, and remembers the findings."""
        if not search.scores:
            return {}
        experiment = self._experiment(search, ctx)
        search = experiment.search
        if not search.is_concluded:
            last = search.history[-1] if search.history and search.decision is None else None
            search.decision = search.decision or (last and last.decision.model_copy(update={"kept": False}))
            search.history = search.history[:-1] if last else search.history
            self._conclude(experiment, is_last=True)
            self._record(experiment, len(search.history) + 1)
        memory.remember_effects(ctx, self.settings, search)
        return experiment.changes()

    def _experiment(self, search: Search, ctx: Context) -> Experiment:
        experiment = Experiment(self.settings, self.attempt, self.executor, search, ctx)
        if search.scores and not search.trials:
            take_over_attempts(experiment)
        return experiment

    def _has_reached_target(self, search: Search, ctx: Context) -> bool:
        standing, target = search.evaluation(search.standing), limit_of(ctx, "target")
        return standing is not None and target is not None and standing.scores.snr >= target

    def _follow_architect(self, experiment: Experiment, architect: Callable[[Brief], Any]) -> Decision:
        search, allowance = experiment.search, Allowance(experiment)
        before, keep = search.guess, allowance.kept()
        try:
            shortlist = proposals(experiment, architect, keep)
        except CallFailed as failure:
            return Decision(outcome=Outcome.FAILED, why=f"the architect raised {failure.type}: {failure.message}")
        except ValueError as error:
            return Decision(outcome=Outcome.FAILED, why=str(error))
        is_unpaid, shortlist = shortlist is None, [*(shortlist or ()), *rewrites(experiment, 1, keep)]
        known = len(search.proposed)
        if measure(experiment, shortlist, keep) or len(search.proposed) > known:
            experiment.refit(explores=False)
        if is_unpaid or allowance.affordable() < 1:
            search.ending = "budget_exhausted"
        measured = [
            (each, search.proposed[n]) for each in shortlist if (n := search.number_of(each)) in search.proposed
        ]
        if key(search.guess) != key(before):
            return _about_the_guess(search, before, shortlist)
        if not measured:
            why = (
                "the budget covers no more proposals" if search.ending else "the architect has nothing left to propose"
            )
            return Decision(outcome=Outcome.MAINTAINED, why=why)
        assert search.scores and search.estimate
        candidate, scores = max(measured, key=lambda each: each[1].snr)
        outcome, why = Outcome.MAINTAINED, "it is not the best guess"
        if scores.errors == scores.attempts:
            outcome, why = Outcome.FAILED, f"every attempt ended in an error: {scores.first_error}"
        elif scores.snr - search.estimate.guess.snr < REGRESSION:
            outcome, why = Outcome.REGRESSED, "it scores lower than the best guess"
        gain = Gain(mean=round(scores.snr - search.scores.snr, 9), low=None, high=None, confidence=0.95)
        about: dict[str, Any] = {
            "changed": changes(before, candidate),
            "gain": gain,
            "snr": scores.snr,
            "ihsan": scores.ihsan,
        }
        return Decision(proposal=candidate, shortlist=shortlist, outcome=outcome, why=why, **about)

    def _conclude(self, experiment: Experiment, *, is_last: bool) -> None:
        search = experiment.search
        earlier, decision = search.decision, confirm(experiment)
        if decision.tested or not earlier or (earlier.outcome == Outcome.MAINTAINED and not self.propose):
            search.decision = decision.model_copy(update={"shortlist": earlier.shortlist if earlier else []})
        search.concluded = search.attempts
        search.is_concluded = is_last or self._has_reached_target(search, experiment.ctx)
        if decision.outcome == Outcome.FAILED and decision.proposal:
            search.rejected = [*search.rejected, decision.proposal]
        if search.is_concluded:
            search.submissions = campaign(experiment)

    def _record(self, experiment: Experiment, iteration: int) -> None:
        search, ctx = experiment.search, experiment.ctx
        decision, standing = search.decision, search.evaluation(search.standing)
        assert decision and standing
        observe(experiment, decision)
        search.standards = standards(self.settings, standing)
        won_before = won([entry for past in search.history for entry in past.submissions])
        is_first = self._has_reached_target(search, ctx) and (decision.kept or not search.history)
        is_first |= decision.kept and not set(won(search.submissions)) <= set(won_before)
        is_record = is_first and not failed([*search.checks, *search.standards, *decision.checks])
        if search.estimate:
            search.findings = search.estimate.findings
        past = Iteration(
            iteration=iteration,
            before=search.candidate,
            findings=search.findings,
            decision=decision,
            submissions=search.submissions,
            outcome=Outcome.SOTA_ACHIEVED if is_record else decision.outcome,
            pareto_rank=pareto_rank(experiment, decision.proposal or search.candidate),
        )
        search.history = [*search.history, past]
        search.candidate, search.scores, search.decision = standing.candidate, standing.scores, None


def _about_the_guess(search: Search, before: Candidate, shortlist: list[Candidate]) -> Decision:
    assert search.estimate
    guess, changed = search.estimate.guess, changes(before, search.guess)
    return Decision(
        proposal=guess.candidate,
        shortlist=shortlist,
        changed=changed,
        gain=search.estimate.gain,
        snr=guess.snr,
        ihsan=guess.ihsan,
        outcome=Outcome.MAINTAINED,
        why="it is now the best guess" if changed else "the best guess stands",
    )
