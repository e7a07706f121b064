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
    """A loop that improves the git repository at `repo` with shell commands. Start it with `{}`.

    The best version is on the branch `loopledger/ID`, and `run.state.history` says what became of every change.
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
