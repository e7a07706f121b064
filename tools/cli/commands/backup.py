"""`loopledger backup`."""

import os
from typing import Annotated

import typer

from ..options import DEFAULT_DB, Db, Json, reading
from ..terminal import emit, say


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The copy, which must not exist yet.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Copy the whole ledger to one file, even while runs are going."""
    with reading(db) as ledger:
        ledger.backup(path := os.path.expanduser(file))
    emit({"file": file}) if as_json else say(f"Wrote {file} ({os.path.getsize(path):,} bytes).")
