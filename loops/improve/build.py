"""The improve loop: propose a change, gate it, measure it, and keep it or throw it away."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ...engine import CallFailed, Context, LedgerError, Loop, Spend, effect, stop
from ..costs import reported, reserve_of
from ..settings import checked
from . import memory
from .calls import Calls, Measurement, Proposal
from .decision import compared, evidence, judged, measured, scores
from .protection import check_guarded
from .settings import Settings
from .state import Attempt, Improvement, Outcome

P = ParamSpec("P")
R = TypeVar("R")
Changes = dict[str, Any] | None


def rebuild(config: dict[str, Any]) -> Loop[Improvement]:
    """The loop for recorded settings. It does not look at the repository, so a replay needs neither that nor git."""
    settings = checked(Settings, config)
    score = settings.metric or "score"
    loop = Loop(
        "improve",
        state=Improvement,
        objectives={score: "min" if settings.minimize else "max", **settings.objectives} if settings.objectives else {},
        stop=[stop.patience(10)],
        ends=["too_many_failures"],
        minimize=settings.minimize,
        version=2,
        source="improve",
        config=settings.model_dump(),
    )

    def calls(state: Improvement, ctx: Context[Improvement]) -> Calls:
        settings.check_yardstick(state.yardstick)
        return Calls(settings, ctx.run_id, ctx.uid, ctx.iteration, state.lessons)

    reserve = reserve_of(settings.reserve, settings.reserve_tokens)

    def cost(proposal: Proposal) -> Spend | None:
        return reported(proposal.usd, proposal.tokens, reserve)

    def observe(attempt: Attempt, ctx: Context[Improvement]) -> None:
        assert attempt.score is not None
        further = {name: attempt.metrics[name] for name in settings.objectives}
        ctx.observe(
            score=attempt.score,
            objectives={score: attempt.score, **further} if further else None,
            candidate=attempt.commit,
            eligible=attempt.outcome != "rejected",
        )

    def learn(state: Improvement, ctx: Context[Improvement], best: Attempt) -> dict[str, Any]:
        repository = _call(ctx, calls(state, ctx).identify, _commit(best))
        return {"repository": repository, "lessons": memory.recalled(ctx, repository)}

    def give_up(attempt: Attempt, outcome: Outcome, reason: str, output: str, ctx: Context[Improvement]) -> Changes:
        ctx.goto("decide")
        return {"trying": attempt.model_copy(update={"outcome": outcome, "reason": reason, "output": output})}

    @loop.phase(next=["gate", "measure", "decide", "baseline"])
    def propose(state: Improvement, ctx: Context[Improvement]) -> Changes:
        if state.best is None:
            ctx.goto("baseline")
            return None
        # The call fails only before the proposer starts, so a failure is free.
        paid = effect(calls(state, ctx).propose, reserve=reserve, cost=cost, failed_cost=lambda _: 0.0)
        proposal = _call(
            ctx, effect(paid, error_in=lambda proposal: proposal.error), _commit(state.best), state.history
        )
        attempt = Attempt(
            iteration=ctx.iteration, commit=proposal.commit, summary=proposal.summary, files=proposal.files
        )
        if proposal.error:
            return give_up(attempt, "error", proposal.error, proposal.output, ctx)
        if proposal.refusal:
            return give_up(attempt, "rejected", proposal.refusal, "", ctx)
        ctx.goto("gate" if "gate" in settings.commands else "measure")
        return {"trying": attempt}

    @loop.phase(next=["measure", "decide"])
    def gate(state: Improvement, ctx: Context[Improvement]) -> Changes:
        assert state.trying
        if "gate" not in settings.commands:  # dropped since the run was paused here
            return None
        ran = _call(ctx, calls(state, ctx).gate, _commit(state.trying))
        return give_up(state.trying, "rejected", ran.error, ran.output, ctx) if ran.error else None

    @loop.phase(next=["decide"])
    def measure(state: Improvement, ctx: Context[Improvement]) -> Changes:
        assert state.trying and state.best
        trying, best = state.trying, state.best
        taken: dict[str, list[Measurement]] = {_commit(best): [], _commit(trying): []}
        old, new = taken.values()

        def take(commit: str) -> None:
            reading = _call(ctx, calls(state, ctx).measure, commit, state.metric, len(taken[commit]) + 1)
            taken[commit].append(reading)

        def failed() -> Measurement | None:
            return next((each[-1] for each in (new, old) if each and each[-1].error), None)

        while not (state.noisy or failed()) and len(new) < settings.repeats:
            take(_commit(trying))
        if state.noisy is None and not failed():  # the baseline did not look
            take(_commit(best))
        noisy = bool(state.noisy) or len(set(scores(new))) > 1 or len({*best.samples, *scores(old)}) > 1
        while noisy and not failed() and _needs_more(scores(old), scores(new), settings):
            is_bests_turn = len(old) < len(new) or (len(old) == len(new) and len(old) % 2)  # AB, BA, AB and so on
            take(_commit(best if is_bests_turn else trying))
        if reading := failed():
            whose = "" if new and reading is new[-1] else "on the best version, "
            return give_up(trying, "error", f"{whose}{reading.error}", reading.output, ctx)
        attempt = measured(trying, new)
        return {"trying": compared(attempt, best, scores(old)) if noisy else attempt, "noisy": noisy}

    @loop.phase(next=["propose", "measure"])
    def decide(state: Improvement, ctx: Context[Improvement]) -> Changes:
        assert state.trying and state.best
        if state.noisy is None and not state.trying.outcome:
            ctx.goto("measure")
            return None
        attempt = state.trying if state.trying.outcome else judged(state.trying, state.best, settings.minimize)
        best = attempt if attempt.outcome == "kept" else state.best
        # The branch moves in the step that records the score, so it is right whichever rule then ends the run.
        _call(ctx, effect(calls(state, ctx).settle, always_redo=True), attempt, _commit(best), _commit(state.best))
        failures = state.failures + 1 if attempt.score is None else 0
        if attempt.score is not None:
            observe(attempt, ctx)
        elif failures >= settings.max_failures:
            ctx.finish("too_many_failures")
            failures = 0  # a fork that goes on from here gets as many tries again
        learnt = {} if state.repository else learn(state, ctx, best)  # an older version began the run
        memory.remember(ctx, settings, learnt.get("repository", state.repository), attempt)
        return {"best": best, "trying": None, "history": [*state.history, attempt], "failures": failures, **learnt}

    @loop.phase(next=["propose"])
    def baseline(state: Improvement, ctx: Context[Improvement]) -> Changes:
        check_guarded(settings)
        taken = _call(ctx, calls(state, ctx).baseline)
        start = Attempt(
            iteration=ctx.iteration, outcome="baseline", commit=taken.commit, reason="; ".join(taken.warnings)
        )
        attempt = measured(start, taken.readings)
        observe(attempt, ctx)
        # The metric is fixed here, so that a change cannot get its score from another line of the output.
        metric = taken.readings[0].metric
        noisy = len(set(attempt.samples)) > 1
        return {
            "metric": metric,
            "yardstick": settings.yardstick,
            "noisy": noisy,
            "best": attempt,
            "history": [attempt],
            **learn(state, ctx, attempt),
        }

    return loop


def _needs_more(old: list[float], new: list[float], settings: Settings) -> bool:
    if len(old) != len(new) or len(new) < settings.repeats:
        return True
    return len(new) < settings.max_repeats and evidence(old, new, settings.minimize) == "unsure"


def _call(ctx: Context[Improvement], fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """`ctx.call` under the method's bare name, with the loop's own errors passed on as they were worded."""
    call = effect(fn)
    try:
        return ctx.call(effect(call, name=call.name.rpartition(".")[2]), *args, **kwargs)
    except CallFailed as failure:
        if failure.type in ("LedgerError", "GitError"):
            raise LedgerError(failure.message) from failure
        raise


def _commit(attempt: Attempt) -> str:
    assert attempt.commit
    return attempt.commit
