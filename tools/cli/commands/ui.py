"""`loopledger ui`."""

from contextlib import suppress
from typing import Annotated

import typer

from ...pages.server import Server
from ..options import DEFAULT_DB, Db, Json, reading
from ..terminal import emit, note, say


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes any free one.")] = 8642,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Serve live, read-only pages of a ledger's runs to this machine."""
    with Server(lambda: reading(db), port) as server, suppress(KeyboardInterrupt):
        emit({"url": server.url}) if as_json else say(server.url)
        note("Open it in a browser. Ctrl-C stops the server.")
        server.serve_forever()
