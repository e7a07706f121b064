"""`loopledger answer`."""

from typing import Annotated

import typer

from ....engine.records import Records
from ..answers import NegativeNumbers, answer_as_typed, asked_for
from ..hints import next_step
from ..json_objects import run_object
from ..options import DEFAULT_DB, Db, Json, RunId, writing
from ..terminal import emit, say
from ..views import question_text

command_class = NegativeNumbers


def command(
    run_id: RunId,
    value: Annotated[
        str | None, typer.Argument(metavar="JSON", help="The answer. Text needs no quotes. Without it, you are asked.")
    ] = None,
    question: Annotated[
        str | None, typer.Option(metavar="Q", help="The question's id. Needed if several are open.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers. By default, your user name.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason, for the record.", show_default=False)] = "",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Answer the question that a run is waiting on."""
    with writing(db) as ledger:
        if value is None:
            asked = Records(ledger).question(run_id, question)
            value, question = asked_for("answer", asked.schema, question_text(asked)), asked.id
        run = answer_as_typed(ledger, run_id, value, question, by, why)
        emit(run_object(run)) if as_json else say(f"Run {run.id!r} has its answer.", *next_step(ledger, run, db))
