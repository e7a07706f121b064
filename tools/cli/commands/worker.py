"""`loopledger worker`."""

import threading
from contextlib import suppress
from typing import Annotated

import typer

from ....engine import BadInput, Run
from ....engine.records import Records
from ...wording import one_line
from ..json_objects import run_object
from ..loop_loader import LoopLoader
from ..options import DEFAULT_DB, Db, Json, writing
from ..shipped import SHIPPED
from ..terminal import emit, note, say
from ..views import run_line


def command(
    loops: Annotated[
        list[str], typer.Argument(metavar="LOOP", help="One or more, each as file.py:name or module:name.")
    ],
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="How many runs it works on at once.")] = 8,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="End once no run is ready or running.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Run every ready run of these loops, and print each as it halts or ends.

    SIGTERM or Ctrl-C lets the calls in flight finish, and leaves the runs ready for another worker.
    For loops that need `deps`, call `ledger.work` from Python instead.
    """
    for name in SHIPPED:
        if name in loops:
            raise BadInput(f"each run of {name} has its own settings. Build the loop in a file, and give file.py:name.")
    loader, printing = LoopLoader(), threading.Lock()
    found = [loader.named(reference) for reference in loops]

    def report(run: Run) -> None:
        with printing, suppress(BrokenPipeError):  # nobody is watching, which is no reason to stop
            emit(run_object(ledger.get(run.id))) if as_json else say(run_line(run))

    with writing(db, create=True) as ledger, suppress(KeyboardInterrupt):
        note(f"Working on {one_line(', '.join(loop.name for loop in found))}, {concurrency:,} at a time.")
        Records(ledger).work(found, concurrency, until_idle, report)
