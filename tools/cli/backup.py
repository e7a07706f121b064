"""`loopledger backup`."""

import os
from typing import Annotated

import typer

from ...events import BadInput
from .terminal import DEFAULT_DB, Db, Json, emit, reading, say


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The copy, which must not exist yet.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Copy the whole ledger to one file, even while runs are going."""
    with reading(db) as ledger:
        try:
            ledger.backup(file)
        except OSError as error:
            raise BadInput(f"cannot write {file!r}: {error.strerror}.") from None
    size = os.path.getsize(file)
    emit({"file": file, "bytes": size}) if as_json else say(f"Wrote {file} ({size:,} bytes).")
