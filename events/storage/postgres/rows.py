"""Rows into and out of the table of events, byte for byte."""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, LiteralString

from psycopg import errors

from ...chain import Row
from .. import refusals
from ..log import PAGE_BYTES
from .server import Connection

_INSERT = """INSERT INTO events (run_id, seq, kind, version, at, active, iteration, phase, payload, hash)
    VALUES (%s, %s::bigint, %s, %s::bigint, %s::bigint, %s::bigint, %s::bigint, %s, convert_from(%s, 'UTF8'), %s)
    RETURNING pos"""


_INSERT_MANY = """INSERT INTO events (run_id, seq, kind, version, at, active, iteration, phase, payload, hash)
    SELECT run_id, seq, kind, version, at, active, iteration, phase, convert_from(payload, 'UTF8'), hash
    FROM unnest(%b::text[], %b::bigint[], %b::text[], %b::bigint[], %b::bigint[], %b::bigint[], %b::bigint[],
        %b::text[], %b::bytea[], %b::bytea[])
    WITH ORDINALITY AS new (run_id, seq, kind, version, at, active, iteration, phase, payload, hash, place)
    ORDER BY place RETURNING pos"""


def insert(db: Connection, rows: Sequence[Row]) -> list[int]:
    """In one statement. Gives the rows' positions in the ledger."""
    statement, values = (
        (_INSERT, rows[0]) if len(rows) == 1 else (_INSERT_MANY, list(map(list, zip(*rows, strict=True))))
    )
    try:
        return sorted(position for (position,) in db.execute(statement, values).fetchall())
    except errors.UniqueViolation as error:
        said = error.diag.message_detail or ""
        raise refusals.taken(next((row for row in rows if f"({row.run_id}, {row.seq})" in said), rows[0])) from None


def insert_all(db: Connection, rows: Iterable[Row]) -> Iterator[list[tuple[int, Row]]]:
    """Gives the rows with their positions, a page at a time. Each page is one trip to the server."""
    for page in pages(rows):
        yield list(zip(insert(db, page), page, strict=True))


def pages(rows: Iterable[Row]) -> Iterator[list[Row]]:
    page, room = list[Row](), PAGE_BYTES
    for row in rows:
        page.append(row)
        if (room := room - len(row.payload)) < 0 or len(page) == 500:
            yield page
            page, room = [], PAGE_BYTES
    if page:
        yield page


def is_stored(db: Connection, row: Row) -> bool:
    query = "SELECT FROM events WHERE run_id = %s AND seq = %s AND hash = %s"
    return db.execute(query, [row.run_id, row.seq, row.hash]).rowcount > 0


def select(db: Connection, where: LiteralString, order: LiteralString, *values: object) -> list[tuple[int, Row]]:
    """Rows with their positions. The last value is the most rows; large ones may make it fewer."""
    query = f"""SELECT pos, run_id, seq, kind, version, at, active, iteration, phase,
        convert_to(payload, 'UTF8'), hash FROM (
            SELECT *, sum(octet_length(payload)) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) AS weight
            FROM (SELECT * FROM events WHERE {where} ORDER BY {order} LIMIT %s) AS page
        ) AS weighed WHERE weight - octet_length(payload) <= {PAGE_BYTES} ORDER BY {order}"""
    found = db.execute(query.encode(), values, binary=True).fetchall()
    return [(columns[0], Row._make(columns[1:])) for columns in found]


def scan(db: Connection, where: LiteralString = "true") -> Iterator[tuple[int, Row]]:
    """The whole ledger. Positions are taken before commits, so only a snapshot or a lock makes this miss nothing."""
    after = -(2**63)
    while page := select(db, f"pos > %s AND {where}", "pos", after, 1000):
        yield from page
        after = page[-1][0]


class Spool:
    """Rows set aside in a file, so that a stream of any length can be sent again after a broken connection."""

    def __init__(self, rows: Iterable[Row], file: IO[bytes]) -> None:
        self._file, self._count = file, 0
        self.last: Row | None = None
        for row in rows:
            marshal.dump(tuple(row), file)
            self.last, self._count = row, self._count + 1

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        return (Row._make(marshal.load(self._file)) for _ in range(self._count))
