"""`loopledger run grasp`, and how its runs are shown."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from .....engine import BadInput, Run
from .....engine.records import models
from .....loops.grasp import STRATEGIES, grasp_loop, metrics, read_puzzles
from .....loops.grasp.board import drawn
from .....loops.grasp.run_metrics import Metrics
from .....loops.grasp.settings import PATHS
from .....loops.grasp.state import Puzzle, Tally
from ....wording import count, one_line
from ...jobs import Job, RunOptions, run_jobs
from ...terminal import table

_INSIGHTS_SHOWN = 3
_NAMED = 20


def command(
    options: RunOptions,
    puzzles: Annotated[
        str | None,
        typer.Argument(
            metavar="INPUT", help="81 cells, a file of puzzles, or - for standard input.", show_default=False
        ),
    ] = None,
    strategies: Annotated[
        str | None,
        typer.Option(metavar="A,B,…", help=f"The strategies to use. By default all: {', '.join(STRATEGIES)}."),
    ] = None,
    paths: Annotated[
        int, typer.Option(metavar="N", min=1, help="Where it must guess, follow N guesses and compare them.")
    ] = PATHS,
    reflection_interval: Annotated[int, typer.Option(metavar="N", min=1, help="Reflect every N moves.")] = 5,
    history_window: Annotated[int, typer.Option(metavar="N", min=1, help="Keep the last N moves in mind.")] = 20,
    stuck_threshold: Annotated[
        int, typer.Option(metavar="N", min=1, help="End as stuck after N iterations in a row without a move.")
    ] = 10,
    interactive: Annotated[bool, typer.Option("--interactive", help="Play move by move, with hints.")] = False,
) -> None:
    """Solve Sudoku puzzles, one run each, and learn from them. By default a run has 100 iterations and 300 seconds."""
    loop = grasp_loop(
        strategies=STRATEGIES if strategies is None else re.findall(r"[^\s,]+", strategies.lower().replace("_", "-")),
        reflection_interval=reflection_interval,
        history_window=history_window,
        stuck_threshold=stuck_threshold,
        interactive=interactive,
        paths=paths,
    )
    run_jobs([Job(loop, {"grid": grid}) for grid in _read(puzzles)], options)


def _read(given: str | None) -> list[str]:
    if given is None and sys.stdin.isatty():
        raise BadInput("give a puzzle of 81 cells, a file of puzzles, or - for standard input.")
    if given is None or given == "-":
        return read_puzzles(sys.stdin.buffer, "standard input")
    if not os.path.exists(given) and len(re.findall(r"[0-9._*x,]", given)) > max(
        8, len(re.findall("[a-w]", given)) * 3
    ):
        return read_puzzles(given, "the puzzle")
    return read_puzzles(Path(given))


def step_line(run: Run, step: models.Step) -> str | None:
    """One line for each iteration, once Review has judged it."""
    if step.phase != "review" or not (state := Puzzle.model_validate(run.state)).verdicts or _playing(run, state):
        return None
    moves = [state.batch[verdict.index] for verdict in state.verdicts if not verdict.cause]
    strategies = Counter(move.strategy for move in moves)
    played = [f"{moves[0].strategy} {moves[0]}"] if len(moves) == 1 else [f"{s} ×{n}" for s, n in strategies.items()]
    rejected = [f"rejected {state.batch[v.index]}: {v.cause}" for v in state.verdicts if v.cause]
    if state.paths:
        played[:1] = [f"{count(len(state.paths), 'path')} followed: {''.join(played[:1])}"]
    return f"{step.iteration:>4}  {state.grid.count('0'):>2} empty  {', '.join(played + rejected)}"


def _playing(run: Run, state: Puzzle) -> bool:
    return run.config["interactive"] and not state.automatic


def run_view(run: Run) -> RenderableType:
    state, figures = Puzzle.model_validate(run.state), metrics(run)
    parts: list[RenderableType] = [] if run.question else [*_grids(state.givens or state.grid, state.grid), ""]
    if run.reason == "unsolvable":
        parts += [Text(f"No solution: {_why_unsolvable(state)}.", "red"), ""]
    elif state.decisions and run.reason != "solved":
        parts += [Text(f"Not proven: the grid rests on {', '.join(str(d.move) for d in state.decisions)}."), ""]
    parts += _work([figures])
    parts += [Text(f"  {one_line(insight)}") for insight in state.insights[-_INSIGHTS_SHOWN:]]
    return Group(*parts)


def _why_unsolvable(state: Puzzle) -> str:
    searched = state.counts.backtracks or state.counts.failed_paths
    return ("every guess leads to a dead end, and then " if searched else "") + state.contradiction


def _grids(givens: str, grid: str) -> Iterator[Text]:
    """The puzzle beside the position, which sets givens apart from placed digits even where there is no colour."""
    (ruler, *before), (_, *after) = drawn(givens).splitlines(), drawn(grid).splitlines()
    yield Text(f"{'   Givens':<{len(ruler)}}      Givens and placed digits", "bold")
    yield Text(f"{ruler}   {ruler}", "dim")
    for left, right in zip(before, after, strict=True):
        line = Text(left[:3], "dim")
        for given in left[3:]:
            line.append(given, "bold" if given.isdigit() else "dim")
        line.append("   " + right[:3], "dim")
        for given, digit in zip(left[3:], right[3:], strict=True):
            line.append(digit, "bold" if given.isdigit() else "cyan" if digit.isdigit() else "dim")
        yield line


def _work(runs: Sequence[Metrics]) -> Iterator[RenderableType]:
    totals: dict[str, Tally] = {}
    for figures in runs:
        for name, tally in figures.strategies.items():
            totals[name] = totals.get(name, Tally()).plus(**tally.model_dump())
    order = sorted(totals, key=lambda name: STRATEGIES.index(name) if name in STRATEGIES else len(STRATEGIES))
    headings = ["strategy", "attempts", "found nothing", "moves", "rejected"]
    if order:
        rows = (
            [name, *(f"{number:,}" if number else "-" for number in totals[name].model_dump().values())]
            for name in order
        )
        yield from (table(headings, rows, right=headings[1:]), "")
    if paths := sum(figures.paths for figures in runs):
        yield Text(f"{count(paths, 'path')} followed, of which {sum(f.failed_paths for f in runs):,} failed.")
    insights, patterns = sum(figures.insights for figures in runs), sum(figures.patterns for figures in runs)
    yield Text(f"{count(insights, 'insight')}, with {count(patterns, 'pattern')} among them.")


def _undecided(runs: Sequence[Run]) -> Iterator[Text]:
    """Proving that there is no solution can take a long search, so a limit says nothing either way."""
    if ids := [run.id for run in runs if run.reason in ("max-iterations", "timeout")]:
        named = ", ".join(ids[:_NAMED]) + (f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else "")
        yield Text(f"Neither solved nor proven unsolvable within the limits: {one_line(named)}.")


def summary(runs: Sequence[Run]) -> RenderableType:
    iterations, seconds = [run.iterations for run in runs], sum(run.seconds for run in runs)
    unsolvable = [run for run in runs if run.reason == "unsolvable"][:_NAMED]
    return Group(
        Text(f"Iterations: {fmean(iterations):.1f} on average, {max(iterations):,} at most. Work: {seconds:.1f} s."),
        *(Text(f"{one_line(run.id)}: {_why_unsolvable(Puzzle.model_validate(run.state))}.") for run in unsolvable),
        *_undecided(runs),
        "",
        *_work([metrics(run) for run in runs]),
    )
