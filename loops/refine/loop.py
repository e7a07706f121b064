"""The confidence loop, put together from its functions and settings."""

import math
import sys
from collections.abc import Mapping

from ...engine import BadInput, Loop, Run, stop
from ..settings import check_counts
from .judge import Validate
from .phases import State, add_phases
from .stages import Stage, Stages
from .state import Refinement
from .writers import Function, writers

_MOST_DRAFTS = 64


def refine_loop(
    *,
    generate: Function | None = None,
    validate: Validate | None = None,
    refine: Function,
    threshold: float = 0.95,
    epsilon: float = 0.01,
    stall_after: int = 3,
    max_iterations: int = 10,
    stages: Mapping[str, float | Stage] | None = None,
    from_best: bool = False,
    drafts: int = 1,
    embed: Function | None = None,
) -> Loop[State]:
    """A loop that refines a draft until its confidence meets `threshold`, stalls, or runs out of iterations.

    `generate(task)` gives the first draft, `validate(draft)` its confidence and `refine(draft, feedback)` the next
    draft. Each may be an effect. `validate` may also be a dict of named validators, which are fused, or left out if
    drafts carry their own confidence. `stages` maps each stage's name to the confidence at which it ends, or to a
    `Stage`. With `from_best`, a worse draft is given up for the best. `drafts` are written at once in each iteration.

    A run that names a bank gives the refiner the lessons of earlier runs, found by meaning too if there is an `embed`.

    Start it with `{"task": ...}`. The answer is `run.best.state.draft`.
    """
    check_counts(stall_after=stall_after, max_iterations=max_iterations, drafts=drafts)
    _check(threshold, epsilon, drafts)
    staged = Stages(stages, validate, threshold)
    kind, write, rewrite = writers(generate, refine)
    loop = Loop[State](
        "refine",
        state=Refinement[kind],
        stop=[
            stop.target(threshold, reason="threshold_met"),
            stop.patience(stall_after, min_delta=epsilon * staged.worth, reason="progress_stalled"),
            stop.max_iterations(max_iterations),
        ],
        version=2,
        embed=embed,
    )
    add_phases(loop, write, staged, rewrite, from_best, drafts)
    return loop


def print_progress(run: Run[State]) -> None:
    """For `on_step=`: print each iteration's stage, confidence, change and what to mend, on standard error."""
    if run.phase == "feedback":
        print(run.state.history[-1], file=sys.stderr)


def _check(threshold: float, epsilon: float, drafts: int) -> None:
    if not 0 <= threshold <= 1:
        raise BadInput(f"the threshold must be from 0 to 1, not {threshold!r}")
    if not 0 <= epsilon < math.inf:
        raise BadInput(f"epsilon must be 0 or more, not {epsilon!r}")
    if drafts > _MOST_DRAFTS:
        raise BadInput(f"drafts must be {_MOST_DRAFTS} or fewer, not {drafts}")
