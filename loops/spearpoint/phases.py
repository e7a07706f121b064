"""The five phases: evaluate, ablate, architect, submit, analyze."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, cast

from ...engine import BadInput, CallFailed, Context, effect
from .ablation import Finding, ablations, verdict
from .architect import Brief, Measured, default_architect
from .attempt import Candidate, changes, key, spell
from .decision import decide
from .evaluator import Evaluator
from .guardrails import benchmark_checks, standards
from .held_out import Submission, plan, won
from .memory import Recalled
from .scoring import gain
from .settings import Settings, distinct
from .state import Decision, Iteration, Outcome, Search

Changes = dict[str, Any]


@dataclass(frozen=True)
class Phases:
    settings: Settings
    attempt: Callable[..., Any]
    null_attempt: Callable[..., Any] | None
    propose: Callable[[Brief], Any] | None
    executor: Executor | None

    def evaluate(self, search: Search, ctx: Context) -> Changes:
        """Measure the candidate in use, unless that has been paid for, and check the benchmark."""
        settings = self.settings
        if not search.seeds:
            search = search.model_copy(update={"seeds": ctx.random.sample(range(2**31), settings.trials)})
        candidate = search.candidate or settings.start
        evaluator = self._evaluator(search, ctx)
        measured = self._measure(evaluator, search, [candidate], baseline=True)
        null = search.null
        if self.null_attempt and not null:
            (null,) = evaluator.measure([{}], settings.suite, self.null_attempt)
        current = measured.evaluation(candidate)
        return {
            "candidate": candidate,
            "scores": current.scores,
            "checks": benchmark_checks(settings, null, search.seeds),
            "standards": standards(settings, current),
            "seeds": search.seeds,
            "evaluations": measured.evaluations,
            "null": null,
            "purse": evaluator.purse,
        }

    def ablate(self, search: Search, ctx: Context) -> Changes:
        """Switch each component off in turn, as far as the budget allows while it still covers a proposal."""
        evaluator, memory = self._evaluator(search, ctx), Recalled(ctx, self.settings.name)
        in_use = {(name, key(option)) for name, option in search.candidate.items()}
        known = {hint.component: hint.gain for hint in memory.hints() if (hint.component, key(hint.option)) in in_use}
        without = ablations(self.settings.components, search.candidate, known)
        wanted = self._affordable(evaluator, search, list(without.values()), spare=1)
        measured = self._measure(evaluator, search, wanted)
        current, findings = measured.evaluation(search.candidate), list[Finding]()
        for name, candidate in without.items():
            if key(candidate) in map(key, wanted):
                change = gain(measured.evaluation(candidate), current, rivals=len(measured.evaluations) - 1)
                option, judged = search.candidate[name], verdict(change.mean)
                findings.append(Finding(component=name, option=option, contribution=change, verdict=judged))
                if not any(f.component == name and f.contribution.mean == change.mean for f in search.findings):
                    memory.add(name, option, change.mean, f"over switching it off: {judged}")
        return {"findings": findings, "evaluations": measured.evaluations, "purse": evaluator.purse}

    def architect(self, search: Search, ctx: Context) -> Changes:
        """Measure the architect's proposals, and pick the one to hold against the candidate in use."""
        evaluator, memory = self._evaluator(search, ctx), Recalled(ctx, self.settings.name)
        current, rejected = search.evaluation(search.candidate), set(map(key, search.rejected))
        brief = Brief(
            components=self.settings.components,
            candidate=search.candidate,
            scores=current.scores,
            findings=search.findings,
            measured=[
                Measured(candidate=known.candidate, scores=known.scores, rejected=key(known.candidate) in rejected)
                for known in search.evaluations
            ],
            hints=memory.hints(),
            seed=ctx.random.randrange(2**31),
        ).model_copy(deep=True)
        try:
            answer = ctx.call(effect(self.propose, mutates=True), brief) if self.propose else default_architect(brief)
            proposals = self._proposals(answer, search.candidate)
        except CallFailed as failure:
            why = f"the architect raised {failure.type}: {failure.message}"
            return {"decision": Decision(outcome=Outcome.FAILED, why=why)}
        except ValueError as error:
            return {"decision": Decision(outcome=Outcome.FAILED, why=str(error))}
        if not proposals:
            return {"decision": Decision(outcome=Outcome.MAINTAINED, why="the architect has nothing left to propose")}

        # With too little money for any, one is still asked for, so that a reserve that does not fit ends the run.
        shortlist = self._affordable(evaluator, search, proposals, spare=0) or proposals[:1]
        measured = self._measure(evaluator, search, shortlist)
        for new in measured.evaluations[len(search.evaluations) :]:
            if len(changed := changes(search.candidate, new.candidate)) == 1:
                ((name, (old, option)),) = changed.items()
                memory.add(name, option, round(new.scores.snr - current.scores.snr, 9), f"over {spell(old)}")
        decision = decide(self.settings, measured, shortlist)
        return {"decision": decision, "evaluations": measured.evaluations, "purse": evaluator.purse}

    def submit(self, search: Search, ctx: Context) -> Changes:
        """Try the candidate that is to stand on the held-out suites. The decision is made, so they cannot sway it."""
        if not self.settings.enable_campaign:
            return {"submissions": []}
        evaluator, candidate = self._evaluator(search, ctx), search.standing
        earlier = [entry for past in search.history for entry in past.submissions if entry.scores]
        done = {entry.battlefield for entry in earlier if key(entry.candidate) == key(candidate)}
        fields = {field.name: field for field in self.settings.battlefields if field.name not in done}
        costs = {name: max(field.cost_usd, evaluator.most(len(field.tasks))) for name, field in fields.items()}
        shares, submissions = plan(costs, evaluator.left), list[Submission]()
        for name in sorted(costs, key=costs.__getitem__):
            scores, bar = None, fields[name].score_to_beat
            if name in shares:
                scores = evaluator.measure([candidate], distinct(fields[name].tasks))[0].scores
            submissions.append(
                Submission(
                    battlefield=name,
                    candidate=candidate,
                    status="unaffordable" if not scores else "won" if scores.axes.efficacy > bar else "lost",
                    score_to_beat=bar,
                    share_usd=shares.get(name, 0),
                    scores=scores,
                )
            )
        return {"submissions": submissions, "purse": evaluator.purse}

    def analyze(self, search: Search, ctx: Context) -> Changes:
        """Keep the proposal or revert it, and write the iteration down."""
        decision = search.decision
        assert decision
        standing = search.evaluation(search.standing)
        ctx.observe(score=standing.scores.snr, candidate=standing.candidate)
        ctx.remember(
            f"{self.settings.name}, iteration {ctx.iteration}: {decision.outcome}. {decision}",
            success=decision.kept,
            importance=0.8 if decision.kept else 0.4,
            data={"system": self.settings.name, "iteration": ctx.iteration, "outcome": decision.outcome.value},
        )
        won_before = won([entry for past in search.history for entry in past.submissions])
        on_target = standing.scores.snr >= self.settings.target_snr and (decision.kept or not search.history)
        record = on_target or (decision.kept and not set(won(search.submissions)) <= set(won_before))
        ranks = dict(zip((key(point.candidate) for point in ctx.pareto.points), ctx.pareto.ranks(), strict=True))
        iteration = Iteration(
            iteration=ctx.iteration,
            before=search.candidate,
            findings=search.findings,
            decision=decision,
            submissions=search.submissions,
            outcome=Outcome.SOTA_ACHIEVED if record else decision.outcome,
            pareto_rank=ranks.get(key(decision.proposal or search.candidate)),
        )
        rejected = distinct([*search.rejected, *decision.shortlist])
        return {
            "candidate": standing.candidate,
            "scores": standing.scores,
            "history": [*search.history, iteration],
            "rejected": [candidate for candidate in rejected if key(candidate) != key(standing.candidate)],
            "standards": standards(self.settings, standing),
            "decision": None,
        }

    def _evaluator(self, search: Search, ctx: Context) -> Evaluator:
        if search.evaluations and search.evaluations[0].suite != self.settings.digest:
            raise BadInput(
                "the tasks, trials, caps, experts or the components' names are not those that this run began with, so "
                "new scores could not be compared with its old ones. Put them back, or start a run with another id."
            )
        return Evaluator(self.settings, self.attempt, self.executor, search, ctx)

    def _measure(
        self, evaluator: Evaluator, search: Search, candidates: Sequence[Candidate], baseline: bool = False
    ) -> Search:
        """The search with these candidates measured. Only a baseline, or later a kept candidate, can be the best."""
        fresh = evaluator.measure(_unmeasured(search, candidates), self.settings.suite)
        for new in fresh:
            axes = None if new.broken else dict(new.scores.axes)
            evaluator.ctx.observe(new.scores.snr, axes, new.candidate, eligible=baseline, baseline=baseline)
        return search.model_copy(update={"evaluations": [*search.evaluations, *fresh]})

    def _affordable(
        self, evaluator: Evaluator, search: Search, candidates: list[Candidate], spare: int
    ) -> list[Candidate]:
        """Those already measured, and the first of the others that leave money for `spare` more evaluations."""
        price = search.price or evaluator.most(len(self.settings.suite))
        count = max(0, int(evaluator.left / price + 1e-9) - spare) if price else len(candidates)
        beyond = set(map(key, _unmeasured(search, candidates)[count:]))
        return [candidate for candidate in candidates if key(candidate) not in beyond]

    def _proposals(self, answer: Any, current: Candidate) -> list[Candidate]:
        """An architect may give None, one candidate or several, and leave out the components that stay."""
        given = cast("list[Any]", answer) if isinstance(answer, list | tuple) else [] if answer is None else [answer]
        proposals: list[Candidate] = []
        for one in given:
            if not isinstance(one, dict):
                raise ValueError(f"the architect gave {one!r:.80}, where a dict of options was expected")
            proposals.append(self.settings.admitted(current | cast("Candidate", one), "the architect"))
        return [proposal for proposal in distinct(proposals) if key(proposal) != key(current)]


def _unmeasured(search: Search, candidates: Sequence[Candidate]) -> list[Candidate]:
    known = {key(evaluation.candidate) for evaluation in search.evaluations}
    return [candidate for candidate in candidates if key(candidate) not in known]
