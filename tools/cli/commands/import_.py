"""`loopledger import`."""

import sys
from typing import Annotated

import typer

from ...export.transfer import import_run
from ...wording import count
from ..options import DEFAULT_DB, Db, Json, expanded
from ..terminal import emit, say


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="What `export` wrote; - is standard input.", show_default=False)
    ],
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="Refuse the export unless one of its events has this hash.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Verify an exported run and add it to the ledger: all of it, or nothing."""
    imported = import_run(expanded(db), sys.stdin.buffer if file == "-" else file, head=head)
    if as_json:
        emit(imported)
        return
    had = imported.events - imported.added
    if not imported.added:
        say(f"The ledger already has all {count(had, 'event')} of run {imported.id!r}.")
    else:
        earlier = f" The ledger had the {had:,} before them." if had else ""
        say(f"Imported {count(imported.added, 'event')} of run {imported.id!r}.{earlier}")
    say(f"Head {imported.head}")
