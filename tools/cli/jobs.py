"""The shared options of `run`, and `run_jobs`, which takes each job to its end.

A shipped loop has one module, `commands/shipped/<name>.py`, with a function `command`. Its docstring is its help:

    from ...jobs import Job, RunOptions, run_jobs

    def command(
        options: RunOptions,  # stands for --db, --json, --id, --seed, --tag, --bank and the limits
        puzzles: Annotated[str, typer.Argument(metavar="INPUT", help="...")],
        window: Annotated[int, typer.Option(help="...")] = 20,
    ) -> None:
        loop = grasp_loop(history_window=window)
        run_jobs([Job(loop, {"grid": grid}) for grid in read(puzzles)], options)

`run_jobs` sees to ids, progress, signals, printing, JSON and the exit status. For bad input, raise `LedgerError` first.
The limits (`options.limits.budget` and so on, None unless given) become the run's `stop=`. A parameter of the
command's own with a shared option's name, such as `target`, takes that flag over, and the shared one stays None.

The module may also have any of three hooks, which `resume` and `show` use too. In them, `run.state` is plain data.

    def step_line(run: Run, step: Step) -> str | Text | None   # after each step of a lone run, to standard error
    def run_view(run: Run) -> RenderableType | None            # under the standard facts, in place of front and state
    def summary(runs: Sequence[Run]) -> RenderableType | None  # after many runs, under the count of their ends

What they return is never read as markup, and its control characters are spelt out; `terminal.py` has `table`,
and `wording.py` `one_line`. A hook that raises is passed over, unless $LOOPLEDGER_DEBUG is set.

If the loop's `config["interactive"]` is true, its questions are put on the terminal and answered from standard input.
`resume` and `replay` build the loop with `loops.<name>.build.rebuild(config)`. For a run from elsewhere, `resume`
first has `config["commands"]` and any `base_url` in it confirmed.

In a test, `loopledger.tools.cli.main(["run", "grasp", ...])` returns the exit status, and `capsys` has the output.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NoReturn

import typer

from ...engine import BadInput, Ledger, Loop
from ...engine.records import check_id
from .errors import described
from .hints import shell_line
from .job_runner import JobRunner, RunRequest, Wait
from .limits import Limits
from .options import DEFAULT_DB, Db, Json, is_new, writing
from .typed_values import tags_of


@dataclass(frozen=True)
class RunOptions:
    db: Db = DEFAULT_DB
    as_json: Json = False
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The run's id. With one that exists, that run goes on.")
    ] = None
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed. By default it follows from the id.")] = None
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label the run. May be repeated.")] = None
    bank: Annotated[str | None, typer.Option(metavar="NAME", help="The bank that it remembers in.")] = None
    wait: Wait = False
    limits: Limits = field(default_factory=Limits)
    context: typer.Context = field(kw_only=True)


@dataclass(frozen=True)
class Job:
    """One run to make. `tags` are added to those of `--tag`."""

    loop: Loop[Any]
    initial: Any = None
    tags: Mapping[str, str] = field(default_factory=dict[str, str])
    deps: Any = None


def run_jobs(jobs: Sequence[Job], options: RunOptions, *, reference: str | None = None) -> NoReturn:
    """Run each job, as `ID` if there is one and else as `ID-1`, `ID-2`..., going on with any that the ledger has.

    `reference` is the `--loop` that a resume would need.
    """
    if not jobs:
        raise BadInput("the input has nothing to run.")
    name = f"{jobs[0].loop.name:.150}-{secrets.token_hex(4)}" if options.id is None else options.id
    check_id(name)
    tags = tags_of(options.tag)
    requests = [
        RunRequest(
            name if len(jobs) == 1 else f"{name}-{number}",
            job.loop,
            {
                "initial": job.initial,
                "seed": options.seed,
                "stop": options.limits.rules(job.loop.stop, job.loop.objectives),
                "tags": {**job.tags, **tags},
                "bank": options.bank,
            },
            job.deps,
            reference,
        )
        for number, job in enumerate(jobs, 1)
    ]
    check_id(requests[-1].id)
    if is_new(options.db) or len(requests) > 1:
        _dry_run(requests)
    command, *rest = options.context.obj
    again = shell_line(command, *(["--id", name] if options.id is None else []), *rest) if len(jobs) > 1 else None
    with writing(options.db, create=True) as ledger:
        runner = JobRunner(ledger, options.db, options.as_json, options.limits, options.wait)
        runner.take(requests[0]) if again is None else runner.take_all(requests, runner.take, again)
    raise typer.Exit(runner.outcome.status)


def _dry_run(requests: Sequence[RunRequest]) -> None:
    """Meet whatever the engine would refuse while there is no file to leave behind, and no job has been paid for."""
    with Ledger(":memory:") as ledger:
        for number, request in enumerate(requests, 1):
            try:
                ledger.start(request.loop, id=request.id, **request.start)
            except BadInput as error:
                raise BadInput(f"job {number} of the input: {error}" if len(requests) > 1 else str(error)) from None
            except Exception as error:  # from the model's own validators and defaults
                raise BadInput(f"run {request.id!r} cannot begin: {described(error)}") from None
