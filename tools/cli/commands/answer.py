"""`loopledger answer`."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..answers import answer_as_typed
from ..terminal import DEFAULT_DB, Db, Json, RunId, emit, say, writing
from ..views import next_step, run_object


class _Answer(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options = any(re.match(r"-\d", word) for word in args)  # a negative number is no option
        return super().parse_args(ctx, args)


command_class = _Answer


def command(
    run_id: RunId,
    value: Annotated[str, typer.Argument(metavar="JSON", help="The answer. Text needs no quotes of its own.")],
    question: Annotated[
        str | None, typer.Option(metavar="Q", help="Answer only if this is the id of the open question.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers. By default, your user name.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason, for the record.", show_default=False)] = "",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Answer the question that a run is waiting on."""
    with writing(db) as ledger:
        run = answer_as_typed(ledger, run_id, value, question, by, why)
        emit(run_object(run)) if as_json else say(f"Run {run.id!r} has its answer.", *next_step(run, db))
