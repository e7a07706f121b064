"""Keep or revert: the verdict on an iteration's proposals."""

from collections.abc import Sequence

from .attempt import Candidate, changes
from .guardrails import failed, guardrails
from .scoring import Evaluation, gain
from .settings import Settings
from .state import Decision, Outcome, Search

IMPROVEMENT = 0.01
REGRESSION = -0.005


def decide(settings: Settings, search: Search, shortlist: Sequence[Candidate]) -> Decision:
    """The verdict on the best proposal that can be kept, or on the best of all if none can."""
    old = search.evaluation(search.candidate)
    verdicts = [_judge(settings, search, old, search.evaluation(candidate)) for candidate in shortlist]
    best = max(verdicts, key=lambda verdict: (verdict.kept, verdict.gain.mean if verdict.gain else 0))
    return best.model_copy(update={"shortlist": list(shortlist)})


def _judge(settings: Settings, search: Search, old: Evaluation, new: Evaluation) -> Decision:
    change = gain(old, new, rivals=len(search.evaluations) - 1)
    checks = guardrails(settings, old, new, search.null)
    blocked = "; ".join(f"{check.name}: {check.detail}" for check in failed([*search.checks, *checks]))
    kept = False
    if new.broken:
        outcome, why = Outcome.FAILED, f"every attempt ended in an error: {new.scores.first_error}"
    elif change.mean <= 0:
        worse = change.mean < REGRESSION
        outcome, why = (Outcome.REGRESSED, "it scores lower") if worse else (Outcome.MAINTAINED, "it scores no higher")
    elif not change.real:
        outcome, why = Outcome.MAINTAINED, "the gain is inside the noise"
    elif blocked:
        outcome, why = Outcome.FAILED, f"it fails {blocked}"
    elif change.mean > IMPROVEMENT:
        kept, outcome, why = True, Outcome.IMPROVED, "the gain is beyond the noise"
    else:
        kept, outcome, why = True, Outcome.MAINTAINED, f"the gain is beyond the noise, though not above {IMPROVEMENT}"
    return Decision(
        proposal=new.candidate,
        changed=changes(old.candidate, new.candidate),
        gain=change,
        checks=checks,
        kept=kept,
        outcome=outcome,
        why=why,
    )
