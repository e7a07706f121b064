"""`loopledger run improve`: its options, and how its iterations are shown."""

import secrets
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from .....engine import BadInput, Run
from .....engine.records import Records, models
from .....loops.improve import improve_loop
from .....loops.improve.branch import Branch, branch_name
from .....loops.improve.decision import figure
from .....loops.improve.git import Git
from .....loops.improve.protection import check_guarded
from .....loops.improve.settings import Settings
from .....loops.improve.state import Attempt
from ....wording import count, one_line
from ...jobs import Job, RunOptions, run_jobs
from ...options import is_new, option, writing
from ...terminal import table

_COLOURS = {"baseline": "cyan", "kept": "green", "rejected": "yellow", "error": "red"}
_ROWS = 20


def command(
    options: RunOptions,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git repository, or a folder in one.")],
    propose: Annotated[
        str, option("CMD", "Changes the files, having read $LOOPLEDGER_HISTORY and $LOOPLEDGER_LESSONS.")
    ],
    measure: Annotated[str, option("CMD", "Prints the score: a number last, or `name: value` lines.")],
    gate: Annotated[str | None, option("CMD", "Must exit with 0, or the change is rejected.")] = None,
    protect: Annotated[list[str] | None, option("GLOB", "Files that may not change. May be repeated.")] = None,
    edit: Annotated[list[str] | None, option("GLOB", "The only files that may change. May be repeated.")] = None,
    metric: Annotated[str | None, option("NAME", "The metric that is the score.")] = None,
    minimize: Annotated[bool, typer.Option("--minimize", help="Lower scores are better.")] = False,
    objective: Annotated[
        list[str] | None, option("NAME:min|max", "A further metric for the Pareto front. May be repeated.")
    ] = None,
    repeats: Annotated[int, option("N", "Measure each version at least N times.")] = 1,
    max_repeats: Annotated[int, option("N", "The most times that a noisy measure is taken of a change.")] = 25,
    reserve: Annotated[float | None, option("USD", "The most that one proposal costs. --budget needs it.")] = None,
    reserve_tokens: Annotated[int | None, option("N", "The same, for a budget in tokens.")] = None,
    max_failures: Annotated[int, option("N", "End after N iterations in a row without a score.")] = 5,
    propose_timeout: Annotated[float, option("SECONDS", "For one run of the proposer.")] = 3600,
    gate_timeout: Annotated[float, option("SECONDS", "For one run of the gate.")] = 3600,
    measure_timeout: Annotated[float, option("SECONDS", "For one run of the measure.")] = 3600,
) -> None:
    """Change a git repository, measure it, and keep only what is better, on the branch loopledger/ID."""
    loop = improve_loop(
        repo,
        propose=propose,
        measure=measure,
        gate=gate,
        protect=protect or (),
        edit=edit or (),
        metric=metric,
        minimize=minimize,
        objectives=dict(map(_objective, objective or ())),
        repeats=repeats,
        max_repeats=max_repeats,
        reserve=reserve,
        reserve_tokens=reserve_tokens,
        max_failures=max_failures,
        propose_timeout=propose_timeout,
        gate_timeout=gate_timeout,
        measure_timeout=measure_timeout,
    )
    _check(Settings.model_validate(loop.config), options)
    if options.limits.budget is not None and reserve is None:
        raise BadInput("--budget needs --reserve USD: the most that one proposal costs, or 0 if it is free.")
    run_jobs([Job(loop, {})], options)


def _objective(given: str) -> tuple[str, Any]:
    name, _, direction = given.replace("=", ":").rpartition(":")
    if not name or direction not in ("min", "max"):
        raise BadInput(f"--objective takes NAME:min or NAME:max, such as memory:min, not {given!r}.")
    return name, direction


def _check(settings: Settings, options: RunOptions) -> None:
    """Refuse now what the loop would refuse once the run, or its new settings, were on record."""
    git = Git(Path(settings.repo))
    git.head()
    if options.id is not None and not is_new(options.db):
        with writing(options.db, create=True) as ledger:
            if Records(ledger).last(options.id):
                run = ledger.get(options.id)
                if run.source == "improve" and run.state.get("best"):
                    settings.check_yardstick(run.state["yardstick"])
                    _check_same_repository(run, git)
                return
    check_guarded(settings)
    Branch(git, branch_name(options.id or secrets.token_hex(8)), key="").check()


def _check_same_repository(run: Run, git: Git) -> None:
    """By its commits and not its path, since it may have moved."""
    if git("cat-file", "--batch-check", stdin=run.state["best"]["commit"]).endswith("missing"):
        raise BadInput(f"Run {run.id!r} is of {run.config['repo']}; {git.folder} lacks its commits. Use another id.")


def step_line(run: Run, step: models.Step) -> Text | None:
    if step.phase not in ("baseline", "decide"):
        return None
    attempt = Attempt.model_validate(run.state["history"][-1])
    line = Text.assemble(
        f"{attempt.iteration:>3}  ", _outcome(attempt, 8), f"  {_figure(attempt.score):>10}  {_story(attempt)}"
    )
    for said in attempt.output.splitlines()[-3:]:
        line.append(f"\n{'':27}{one_line(said, 200)}", "dim")
    return line


def run_view(run: Run) -> RenderableType | None:
    attempts = [Attempt.model_validate(attempt) for attempt in run.state["history"]]
    if not attempts:
        return None
    start, best = attempts[0], Attempt.model_validate(run.state["best"])
    rows = (
        [each.iteration, _outcome(each), _figure(each.score), (each.commit or "")[:10], _story(each)]
        for each in attempts[-_ROWS:]
    )
    parts: list[RenderableType] = [table(["#", "outcome", "score", "commit", "change"], rows, right=["#", "score"])]
    if len(attempts) > _ROWS:
        parts.append(f"and {len(attempts) - _ROWS:,} earlier, which --json gives")
    if front := run.pareto.front:
        names = list(run.pareto.directions)
        points = ([p.iteration, p.candidate[:10], *map(_figure, p.objectives.values())] for p in front)
        parts += ["", Text("Pareto front", "bold"), table(["#", "commit", *names], points, right=["#", *names])]
    if run.reason == "too_many_failures":
        last = attempts[-1]
        parts += ["", Text(one_line(f"The last failure: {last.reason}."), "red")]
        parts += [Text(f"  {one_line(said, 200)}") for said in last.output.splitlines()[-3:]]
        parts.append("Once that is mended, `loopledger fork` and `resume` go on from the best version.")
    kept = sum(attempt.outcome == "kept" for attempt in attempts)
    result = f"{run.state['metric'] or 'score'} {_figure(start.score)}" + (f" to {_figure(best.score)}" if kept else "")
    parts += ["", one_line(f"Kept {kept} of {count(len(attempts) - 1, 'change')}: {result}.")]
    if kept:
        # A fork has no branch until it has done something.
        inherited = run.parent and run.history[-1].seq <= run.parent.seq
        revision = f"{best.commit:.10}" if inherited else branch_name(run.id)
        parts.append(one_line("To take it: " + shlex.join(["git", "-C", run.config["repo"], "merge", revision])))
    return Group(*parts)


def _outcome(attempt: Attempt, width: int = 0) -> Text:
    return Text(f"{attempt.outcome:<{width}}", _COLOURS[attempt.outcome or "error"])


def _figure(value: float | None) -> str:
    return "" if value is None else figure(value)


def _story(attempt: Attempt) -> str:
    summary = "" if attempt.outcome == "error" else one_line(attempt.summary, 60)
    return one_line(": ".join(filter(None, [summary, attempt.reason])))
