"""`loopledger diff`."""

import sys
from collections import Counter
from os.path import commonprefix
from typing import Annotated

import typer

from ....engine import BadInput
from ....engine.records import jsonable
from ...audit.diff import Diff, Difference, Item, diff, diff_field
from ...export.spreadsheet import write_csv
from ...wording import brief, count, one_line
from ..hints import shell_line
from ..options import DEFAULT_DB, Db, Json, reading
from ..terminal import emit, note, say, table

_WIDTH = 60


def command(
    a: Annotated[str, typer.Argument(metavar="A", help="One run's id.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="The other's.", show_default=False)],
    field: Annotated[
        str | None, typer.Option(metavar="PATH", help="List every item of this field of the state that differs.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="With --field: print CSV.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show where two runs part, and how they differ at the end."""
    if csv and (as_json or field is None):
        raise BadInput("--csv goes with --field, and not with --json.")
    with reading(db) as ledger:
        if field is not None:
            _list(diff_field(ledger, a, b, field), a, b, csv, as_json)
            return
        found, replaced = diff(ledger, a, b), {id: len(ledger.get(id).replaced) for id in (a, b)}
    if as_json:
        emit(found)
        return
    shared = "event" if found.shared == 1 else count(found.shared, "event")
    say(f"They share their first {shared}." if found.shared else "They share no events.")
    say(one_line(_parting(found)))
    if found.parting and found.parting.seq_a and found.parting.seq_b:
        say("", table(["Where they part", a, b], [_row(found.parting)]))
    rows = [_row(difference) for difference in found.differences]
    say("", table(["At the end", a, b], rows) if rows else "At the end they do not differ.")
    if found.counts:
        counts = ([name, f"{number:,}"] for name, number in found.counts.items())
        say("", table(["Field", "Items that differ"], counts, right=["Items that differ"]))
        most = max(found.counts, key=found.counts.__getitem__)
        note(f"To list them: {shell_line('diff', a, b, '--field', most, db=db)}")
    say(*(f"Run {id!r} has {count(number, 'replaced result')}." for id, number in replaced.items() if number))


def _list(items: list[Item], a: str, b: str, csv: bool, as_json: bool) -> None:
    if csv:
        write_csv(sys.stdout.buffer, ["path", "key", "change", "a", "b"], map(jsonable, items))
    elif as_json:
        for item in items:
            emit(item)
    elif items:
        say(table(["Item", a, b], map(_item_row, items)), "")
        say(", ".join(f"{number:,} {change}" for change, number in Counter(i.change for i in items).items()) + ".")
    else:
        say("They do not differ there.")


def _item_row(item: Item) -> list[str]:
    path, a, b = _row(item)
    return [path, "-" if item.change == "added" else a, "-" if item.change == "removed" else b]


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
