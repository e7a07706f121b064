"""`loopledger fork`."""

import json
from base64 import b64decode
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ....engine import BadInput
from ....engine.records import Records
from ..limits import Limits
from ..terminal import DEFAULT_DB, At, Db, Json, RunId, emit, note, say, writing
from ..views import next_step, run_object


def command(
    limits: Limits,
    run_id: RunId,
    new_id: Annotated[str, typer.Option("--id", metavar="NEW", help="The fork's id.")],
    at: At = None,
    fields: Annotated[
        list[str] | None, typer.Option("--set", metavar="FIELD=JSON", help="Change a field of the state. Repeatable.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Make a paused run that shares another's past.

    It may have other limits, state fields or a seed. This is how a finished run goes on.
    """
    with writing(db) as ledger:
        parent = ledger.get(run_id, at)
        stop = limits.rules(parent.stop, parent.pareto.directions)
        state = dict(_assignment(pair, parent.state) for pair in fields or ())
        run = ledger.fork(run_id, new_id, at=at, stop=stop, state=state, seed=seed)
        if as_json:
            emit(run_object(run))
        else:
            say(f"Run {run.id!r} is a fork of {run_id!r} at event {run.seq - 1}.", *next_step(run, db))
        ending = Records(ledger).end_due(run)
    if ending:
        note(f"Without higher limits it will end at once as {ending.reason}. {ending.explanation}")


def _assignment(pair: str, state: Mapping[str, Any]) -> tuple[str, Any]:
    """The value is JSON as `show --json` prints it, but text needs no quotes, even where it looks like a number."""
    name, equals, typed = pair.partition("=")
    if not equals:
        raise BadInput(f"--set takes FIELD=JSON, such as temperature=0.2, not {pair!r}.")
    try:
        value = json.loads(typed)
    except (ValueError, RecursionError):
        value = typed
    old = state.get(name)
    if isinstance(old, str):
        return name, value if isinstance(value, str | None) else typed
    if isinstance(old, bytes) and value is not None:
        try:
            return name, b64decode(value if isinstance(value, str) else typed, validate=True)
        except ValueError:
            raise BadInput(f"--set {name} takes its bytes as Base64, not {typed!r:.60}.") from None
    return name, float(value) if isinstance(old, int | float) and value in ("inf", "-inf") else value
