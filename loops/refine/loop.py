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
    """A loop that refines a draft until it is good enough. Start it with `{"task": ...}`.

    The answer is `run.best.state.draft`. Each of your functions is a recorded call, and may be async or an effect. A
    draft is any JSON value, or the type that `generate` or `refine` is annotated to return.

    Args:
        generate: `generate(task)` returns the first draft. Leave it out to start from `{"task": ..., "draft": ...}`.
        validate: `validate(draft)` returns a confidence from 0 to 1, or a result that has one. It can also be a
            `Validator`, or a dict of several by name. Leave it out if each draft carries its own confidence.
        refine: `refine(draft, feedback)` returns the next draft. It is given a `Feedback`.
        threshold: The run ends as `threshold_met` at this confidence.
        epsilon: The least gain over the best draft that counts as progress.
        stall_after: The run ends as `progress_stalled` after this many iterations in a row without progress.
        max_iterations: The run ends as `max_iterations` after this many.
        stages: Each stage's name, with the confidence at which it ends or with a `Stage`. The last stage lasts until
            the threshold. The default is `{"LAYOUT": 0.80, "STYLE": 0.90, "POLISH": 0.95}`.
        from_best: After a worse draft, or one that could not be validated, go on from the best draft.
        drafts: How many drafts each iteration writes at once, in threads. The most is 64.
        embed: Turns texts into vectors, so that the lessons of earlier runs are found by meaning as well as by words.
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
    """Print the stage, confidence and feedback of each draft of `run` on standard error. Pass it as `on_step=`."""
    if run.phase == "feedback":
        print(run.state.history[-1], file=sys.stderr)


def _check(threshold: float, epsilon: float, drafts: int) -> None:
    if not 0 <= threshold <= 1:
        raise BadInput(f"the threshold must be from 0 to 1, not {threshold!r}")
    if not 0 <= epsilon < math.inf:
        raise BadInput(f"epsilon must be 0 or more, not {epsilon!r}")
    if drafts > _MOST_DRAFTS:
        raise BadInput(f"drafts must be {_MOST_DRAFTS} or fewer, not {drafts}")
