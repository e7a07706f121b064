"""The improve loop as Python code asks for it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from ...engine import Loop
from .build import rebuild
from .state import Improvement


def improve_loop(
    repo: str | os.PathLike[str],
    *,
    propose: str,
    measure: str,
    gate: str | None = None,
    protect: str | Sequence[str] = (),
    edit: str | Sequence[str] = (),
    metric: str | None = None,
    minimize: bool = False,
    objectives: Mapping[str, Literal["max", "min"]] | None = None,
    repeats: int = 1,
    max_repeats: int = 25,
    reserve: float | None = None,
    reserve_tokens: int | None = None,
    max_failures: int = 5,
    propose_timeout: float = 3600,
    gate_timeout: float = 3600,
    measure_timeout: float = 3600,
) -> Loop[Improvement]:
    """A loop that improves a git repository with shell commands. Start it with `{}`.

    The best version is on the branch `loopledger/ID`, and `run.best.candidate` is its commit. `run.state.history` says
    what became of every change. The run ends after 10 measured changes in a row without a gain, unless you give it
    another `stop.patience`. A new run needs `protect`, `edit` or both.

    Args:
        repo: The repository, or a folder in it. The commands run in a copy of that folder.
        propose: The command that changes the files.
        measure: The command that prints the score.
        gate: A command that must succeed before a change is measured, such as the tests.
        protect: Patterns, as in `.gitignore`, of the files that a proposal may not change, add or delete.
        edit: Patterns of the only files that a proposal may change.
        metric: The name of the score, if the measure prints several numbers.
        minimize: Lower scores are better.
        objectives: Further metrics for the Pareto front, each with `"min"` or `"max"`. The score alone decides what is
            kept.
        repeats: The fewest measurements of each version.
        max_repeats: The most measurements of each version, when the measure is noisy.
        reserve: The most that one proposal costs, in dollars. A budget in dollars needs it.
        reserve_tokens: The same, for a budget in tokens.
        max_failures: The run ends as `too_many_failures` after this many iterations in a row without a score.
        propose_timeout: How many seconds the proposer may take each time.
        gate_timeout: The same for the gate.
        measure_timeout: The same for the measure.
    """
    folder = Path(repo).expanduser().resolve()
    inside = (f"{folder}/", f"{Path(repo).expanduser().absolute()}/")

    def relative(given: str | Sequence[str]) -> list[str]:
        globs = [given] if isinstance(given, str) else given
        return [next((f"/{g[len(root) :]}" for root in inside if g.startswith(root)), g) for g in globs]

    return rebuild(
        {
            "repo": str(folder),
            "commands": {"propose": propose, **({} if gate is None else {"gate": gate}), "measure": measure},
            "protect": relative(protect),
            "edit": relative(edit),
            "metric": metric,
            "minimize": minimize,
            "objectives": dict(objectives or {}),
            "repeats": repeats,
            "max_repeats": max_repeats,
            "reserve": reserve,
            "reserve_tokens": reserve_tokens,
            "max_failures": max_failures,
            "propose_timeout": propose_timeout,
            "gate_timeout": gate_timeout,
            "measure_timeout": measure_timeout,
        }
    )
