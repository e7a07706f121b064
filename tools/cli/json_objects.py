"""A run and its parts as `--json` prints them."""

from typing import Any

from ...engine import Best, Run, Spend


def run_object(run: Run) -> dict[str, Any]:
    error = run.error
    return {
        "id": run.id,
        "loop": run.loop,
        "version": run.version,
        "status": run.status,
        "reason": run.reason,
        "explanation": run.explanation,
        "iterations": run.iterations,
        "state": run.state,
        "best": best_object(run.best),
        "spent": spend_object(run.spent),
        "unknown_costs": run.unknown_costs,
        "paid": spend_object(run.paid),
        "inherited": spend_object(run.inherited),
        "unused": spend_object(run.unused),
        "pareto": {"front": run.pareto.front},
        "stall": run.stall,
        "question": run.question,
        "questions": run.questions,
        "wake_at": run.wake_at,
        "unread": run.unread,
        "children": run.children,
        "caller": run.caller,
        "error": error and {"type": error.type, "message": error.message},
        "head": run.head,
        "replaced": run.replaced,
        "tags": run.tags,
        "started": run.started,
        "parent": run.parent and {"run_id": run.parent.run_id, "seq": run.parent.seq},
    }


def best_object(best: Best | None) -> dict[str, Any] | None:
    return best and {"score": best.score, "iteration": best.iteration, "candidate": best.candidate, "state": best.state}


def spend_object(spend: Spend) -> dict[str, float]:
    return {"usd": spend.usd, "tokens": spend.tokens}
