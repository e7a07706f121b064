"""Tells what stands between a client and the server. A hold is a session's lock, so a session must be one client's."""

import selectors
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psycopg

from ...errors import BadInput

Connection = psycopg.Connection[tuple[Any, ...]]

_POOL_WAIT = 2.0  # seconds after which a pooler is taken to have no server connection to spare


def backend(db: Connection, *, patient: bool) -> int:
    """The id of the server's process that answers. Behind a pooler, the first statement waits for one to be free."""
    db.pgconn.send_query(b"SELECT pg_backend_pid()")
    with selectors.DefaultSelector() as selector:
        selector.register(db.fileno(), selectors.EVENT_READ)
        while db.pgconn.is_busy():
            if not selector.select(None if patient else _POOL_WAIT):
                raise psycopg.OperationalError("the pooler has no connection to spare")
            db.pgconn.consume_input()
    (result, *_) = iter(db.pgconn.get_result, None)
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.OperationalError(result.get_error_message())
    return int(result.get_value(0, 0) or 0)


def check_own_session(db: Connection, another: Callable[[], Connection], location: str) -> None:
    """A pooler that lends by the transaction gives two clients the same process in turn, or one client several."""
    ours, theirs = [backend(db, patient=True)], list[int]()
    if ours == [db.info.backend_pid]:  # no pooler
        return
    with suppress(psycopg.OperationalError), closing(another()) as other:
        for _ in range(8):
            theirs.append(backend(other, patient=False))
            ours.append(backend(db, patient=True))
    if len(set(ours)) > 1 or len(set(theirs)) > 1 or ours[0] in theirs:
        raise BadInput(
            f"{location} is a pooler in transaction or statement mode, which would let two runners hold one run. "
            "Set its pool_mode to session, or connect to the server itself."
        )
