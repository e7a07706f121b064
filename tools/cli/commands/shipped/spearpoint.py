"""`loopledger run spearpoint`, and how its runs are shown."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from .....engine import BadInput, Run
from .....engine.records import models
from .....loops.spearpoint.build import read_config, rebuild
from .....loops.spearpoint.summary import history_lines, search_of, summary_lines
from ....wording import count, one_line
from ...dask_client import connect
from ...jobs import Job, RunOptions, run_jobs
from ...terminal import note


def command(
    options: RunOptions,
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.toml", help="The command, its components, the start and the tasks.")
    ],
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="Make N attempts at a time.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Make the attempts on the workers of this Dask scheduler.")
    ] = None,
) -> None:
    """Improve a system behind a shell command, keeping only the changes whose gain is beyond the noise."""
    if scheduler and workers > 1:
        raise BadInput("give --workers or --scheduler, not both: a cluster has its own workers.")
    settings = read_config(config, options.limits.budget)
    for suite in [settings, *settings.get("battlefields", ())]:
        first: Any = suite["tasks"][0]
        of = f" of {suite['name']}" if "name" in suite else ""
        columns = f", with the columns {', '.join(first)}" if hasattr(first, "keys") else ""
        note(
            one_line(
                f"Read {count(len(suite['tasks']), 'task')}{of}{columns}.",
                400,
            )
        )
    # Threads are enough, since each only waits for its command.
    with connect(scheduler) if scheduler else ThreadPoolExecutor(workers) if workers > 1 else nullcontext() as executor:
        run_jobs([Job(rebuild(settings, executor), {})], options)


def step_line(run: Run, step: models.Step) -> str | None:
    if step.phase == "analyze" or (step.phase == "confirm" and "history" in (step.changes or ())):
        past = search_of(run).history[-1]
        return f"{past.iteration:>3}  {past.outcome:<13}  {past.decision}"
    if step.phase == "evaluate" and step.iteration == 1 and (scores := search_of(run).scores):
        errors = f". {scores.errors} ended in an error; the first: {scores.first_error}" if scores.errors else ""
        return f"     {'START':<13}  SNR {scores.snr:.4f} from {scores.attempts} attempts{errors}"
    return None


def run_view(run: Run) -> RenderableType:
    history, summary = history_lines(search_of(run)), summary_lines(run)
    return Group(
        *map(Text, [*history, ""] if history else []),
        *(Text(line, "yellow" if line.startswith("Warning") else "") for line in summary),
    )
