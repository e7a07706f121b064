"""`loopledger what-if`."""

from ....engine import BadInput, Run
from ...audit.what_if import WhatIf, what_if
from ...wording import money, one_line
from ..hints import command_for
from ..json_objects import best_object, spend_object
from ..limits import Limits
from ..options import DEFAULT_DB, Db, Json, RunId, reading
from ..terminal import emit, say, table


def command(run_id: RunId, limits: Limits, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show where other stop rules would have ended a run, without running anything."""
    if not limits.flags():
        raise BadInput("what-if needs a stop rule to try, such as --patience 3, --target 0.9 or --budget 2.50.")
    with reading(db) as ledger:
        run = ledger.get(run_id)
        answer = what_if(ledger, run_id, limits.rules(run.stop, run.pareto.directions))
    if as_json:
        amounts = {"spent": spend_object(answer.spent), "saved": spend_object(answer.saved)}
        emit(vars(answer) | {"best": best_object(answer.best)} | amounts)
        return
    say(one_line(answer.explanation), "")
    columns = [["End", "Iterations", "Best", "Spent"], _column(run), _column(answer)]
    rows = [*zip(*columns, strict=True), *([("Saved", "", money(answer.saved))] if answer.saved else [])]
    say(table(["", "Recorded", " ".join(limits.flags())], rows))
    if answer.outcome == "past_record" and run.status == "finished":
        fork = command_for("fork", run_id, "--id", f"{run_id:.195}-more", *limits.flags(), db=db)
        say("", f"To go on from there: {fork}")


def _column(side: Run | WhatIf) -> list[str]:
    best = side.best
    figures = [f"{side.iterations:,}", f"{best.score:g} in iteration {best.iteration}" if best else "none"]
    figures.append(money(side.spent))
    if isinstance(side, Run) or side.reason:
        return [side.reason or getattr(side, "status", ""), *figures]
    if side.outcome == "unknown":
        return ["cannot tell", *(f"perhaps {figure}" for figure in figures)]
    return ["past the record", *(f"{figure} so far" for figure in figures)]
