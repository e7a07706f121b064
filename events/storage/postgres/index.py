"""Writes the index of the memories in a PostgreSQL ledger: a cache of what the events hold.

Text is split and stemmed here, by SQLite's tokenizer, and the server indexes the terms. Its own parser would drop stop
words, keep `a.b` or `x-1` whole, follow the database's locale and refuse long texts, so that one bank would recall
differently on the two databases.
"""

import sqlite3
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256

from ...chain import Row
from ..indexing import TOKENIZER, Runs, entries, scope
from .rows import select
from .server import Connection

ANY = b""  # a term that every memory has
WRITTEN = """strpos(payload, '"memories"') > 0"""

_PER_EVENT = 2**22  # more memories than fit in an event. An id is made of the event's position, so a rebuild keeps it.
_INSERT = """INSERT INTO memories SELECT id, scope, %s, %s, number, body, terms::bigint[]
    FROM unnest(%s::bigint[], %s::text[], %s::bigint[], %b::text[], %s::text[]) AS m(id, scope, number, body, terms)"""
# A tally is spread over 16 rows, so that runners who use one strategy seldom wait for each other's commits.
_TALLY = """INSERT INTO tallies VALUES (%s, sha256(%s), pg_backend_pid() %% 16, %s, %s, %s)
    ON CONFLICT (scope, digest, slot) DO UPDATE
    SET tried = tallies.tried + excluded.tried, succeeded = tallies.succeeded + excluded.succeeded"""

_local = threading.local()


def terms(texts: Sequence[str]) -> list[set[bytes]]:
    if not hasattr(_local, "db"):
        _local.db = sqlite3.connect(":memory:")
        _local.db.text_factory = bytes
        _local.db.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize='{TOKENIZER}')")
        _local.db.execute("CREATE VIRTUAL TABLE terms USING fts5vocab(texts, instance)")
    found: dict[int, set[bytes]] = {number: set() for number in range(len(texts))}
    try:
        _local.db.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(texts))
        for number, term in _local.db.execute("SELECT doc, term FROM terms"):
            found[number].add(term)
    finally:
        _local.db.rollback()
    return list(found.values())


def keys(scopes: Iterable[str], words: Collection[bytes]) -> str:
    """An array of numbers that stand for the terms. They differ from bank to bank, so none slows another's search."""
    digests = (sha256(within.encode() + term).digest() for within in scopes for term in words)
    return "{" + ",".join(str(int.from_bytes(digest[:8], signed=True)) for digest in digests) + "}"


def runs_in(db: Connection, known: dict[str, tuple[str, bool]] | None = None) -> Runs:
    return Runs(lambda run_id: next((row for _, row in select(db, "run_id = %s", "seq", run_id, 1)), None), known)


def add(db: Connection, rows: Iterable[tuple[int, Row]], runs: Runs) -> None:
    """Inside the transaction that writes the rows, so that they are found from the moment it commits."""
    outcomes: Counter[tuple[str, str, bool]] = Counter()
    for position, row in rows:
        if found := entries(row, runs.loop):
            scopes, numbers, bodies, texts, counted = map(list, zip(*found, strict=True))
            ids = [position * _PER_EVENT + count for count in range(len(found))]
            arrays = [keys(within, {ANY, *words}) for within, words in zip(scopes, terms(texts), strict=True)]
            db.execute(_INSERT, [row.run_id, row.seq, ids, [within[0] for within in scopes], numbers, bodies, arrays])
            outcomes.update(outcome for each in counted for outcome in each)
    for (bank, strategy, success), count in sorted(outcomes.items()):  # one order for all, so no deadlock
        name = strategy.encode()  # text cannot hold a NUL
        db.execute(_TALLY, [scope(bank, "experience"), name, name, count, count * success])
