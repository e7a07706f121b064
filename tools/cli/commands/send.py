"""`loopledger send`."""

from typing import Annotated

import typer

from ....engine.records import decode, view_of
from ..answers import NegativeNumbers, as_typed, asked_for
from ..json_objects import run_object
from ..options import DEFAULT_DB, Db, Json, RunId, writing
from ..terminal import emit, say

command_class = NegativeNumbers


def command(
    run_id: RunId,
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="What the run gives to ctx.receive.")],
    value: Annotated[
        str | None, typer.Argument(metavar="JSON", help="The message. Text needs no quotes. Without it, you are asked.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="A message with this key is sent once.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Send a message to a run, which keeps it until a phase receives it."""
    with writing(db) as ledger:
        if value is None:
            value = asked_for("message", decode(view_of(ledger.get(run_id)).open_step.topics.get(topic, {})))
        is_new = as_typed(value, lambda message: ledger.send(run_id, topic, message, key=key))
        run = ledger.get(run_id)
        if as_json:
            emit(run_object(run) | {"sent": is_new})
        else:
            say(
                f"{'Sent' if is_new else 'That key was sent before'}. Run {run.id!r} is {run.status}, with "
                f"{run.unread:,} unread."
            )
