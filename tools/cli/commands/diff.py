"""`loopledger diff`."""

from os.path import commonprefix
from typing import Annotated

import typer

from ...audit.diff import Diff, Difference, diff
from ...wording import brief, count, one_line
from ..terminal import DEFAULT_DB, Db, Json, emit, reading, say, table

_WIDTH = 60


def command(
    a: Annotated[str, typer.Argument(metavar="A", help="One run's id.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="The other's.", show_default=False)],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show where two runs part, and how they differ at the end."""
    with reading(db) as ledger:
        found = diff(ledger, a, b)
    if as_json:
        emit(found)
        return
    say(f"They share their first {count(found.shared, 'event')}." if found.shared else "They share no events.")
    say(one_line(_parting(found)))
    if found.parting and found.parting.seq_a and found.parting.seq_b:
        say("", table(["Where they part", a, b], [_row(found.parting)]))
    rows = [_row(difference) for difference in found.differences]
    say("", table(["At the end", a, b], rows) if rows else "At the end they do not differ.")


def _parting(found: Diff) -> str:
    parting = found.parting
    if parting is None:
        return "All their steps are alike."
    place = f"iteration {parting.iteration}, phase {parting.phase!r}"
    if parting.seq_a and parting.seq_b:
        return f"They part in {place}: event {parting.seq_a} of {found.a!r}, event {parting.seq_b} of {found.b!r}."
    longer, seq = (found.a, parting.seq_a) if parting.seq_a else (found.b, parting.seq_b)
    return f"Their steps are alike until {place}, where only {longer!r} goes on (event {seq})."


def _row(difference: Difference) -> list[str]:
    """Long values are shown from just before the place where they differ."""
    texts = [brief(difference.a, None), brief(difference.b, None)]
    alike = len(commonprefix(texts))  # noqa: RUF071 (these are texts, not paths)
    if max(map(len, texts)) > _WIDTH and alike > _WIDTH // 2:
        texts = ["…" + text[alike - _WIDTH // 4 :] for text in texts]
    return [difference.path, *(one_line(text, _WIDTH) for text in texts)]
