"""Writes the index of the memories in a PostgreSQL ledger: a cache of what the events hold.

Text is split and stemmed by `words`, and the server indexes the terms. Its own parser would drop stop
words, keep `a.b` or `x-1` whole, follow the database's locale and refuse long texts, so that one bank would recall
differently on the two databases.
"""

from collections import Counter
from collections.abc import Iterable
from hashlib import sha256

from ...chain import Row
from ..indexing import Entry, Runs, counts_of, entries, scope
from .rows import select
from .server import Connection

ANY = ""  # a term that every memory has
WRITTEN = """strpos(payload, '"memories"') > 0"""

_PER_EVENT = 2**22  # more memories than fit in an event. An id is made of the event's position, so a rebuild keeps it.
_INSERT = """INSERT INTO memories (run_id, seq, id, scope, part, number, body, words, size, model, vector, terms)
    SELECT %s, %s, id, scope, part, number, body, words, size, model, vector, terms::bigint[] FROM unnest(
        %s::bigint[], %s::text[], %s::text[], %s::bigint[], %b::text[], %b::text[], %s::int[], %b::text[], %b::bytea[],
        %s::text[]) AS m(id, scope, part, number, body, words, size, model, vector, terms)"""
# A tally or a count is spread over 16 rows, so that runners who share it seldom wait for each other's commits.
COUNT = """INSERT INTO bank_counts SELECT scope, name, pg_backend_pid() %% 16, amount
    FROM unnest(%b::text[], %b::text[], %s::bigint[]) AS c(scope, name, amount)
    ON CONFLICT (scope, name, slot) DO UPDATE SET amount = bank_counts.amount + excluded.amount"""
TALLY = """INSERT INTO tallies VALUES (%s, sha256(%s), pg_backend_pid() %% 16, %s, %s, %s)
    ON CONFLICT (scope, digest, slot) DO UPDATE
    SET tried = tallies.tried + excluded.tried, succeeded = tallies.succeeded + excluded.succeeded"""


def keys(scopes: Iterable[str], terms: Iterable[str]) -> str:
    """An array of numbers that stand for the terms. They differ from bank to bank, so none slows another's search."""
    digests = (sha256((within + term).encode()).digest() for term in terms for within in scopes)
    return "{" + ",".join(str(int.from_bytes(digest[:8], signed=True)) for digest in digests) + "}"


def runs_in(db: Connection, known: dict[str, tuple[str, bool]] | None = None) -> Runs:
    return Runs(lambda run_id: next((row for _, row in select(db, "run_id = %s", "seq", run_id, 1)), None), known)


def add(db: Connection, rows: Iterable[tuple[int, Row]], runs: Runs) -> None:
    """Inside the transaction that writes the rows, so that they are found from the moment it commits."""
    outcomes: Counter[tuple[str, str, bool]] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for position, row in rows:
        if found := list(enumerate(entries(row, runs.loop), position * _PER_EVENT)):
            columns = zip(*(_columns(*each) for each in found), strict=True)
            db.execute(_INSERT, [row.run_id, row.seq, *map(list, columns)])
            outcomes.update(outcome for _, entry in found for outcome in entry.outcomes)
            counts.update({(within, name): amount for within, name, amount in counts_of(found)})
    if counts:
        db.execute(COUNT, [*map(list, zip(*((*key, amount) for key, amount in sorted(counts.items())), strict=True))])
    for (bank, strategy, success), count in sorted(outcomes.items()):  # one order for all, so no deadlock
        name = strategy.encode()  # text cannot hold a NUL
        db.execute(TALLY, [scope(bank, "experience"), name, name, count, count * success])


def _columns(memory_id: int, entry: Entry) -> tuple[object, ...]:
    place = memory_id, entry.scopes[0], entry.scopes[-1], entry.number
    terms = keys(entry.scopes, {ANY, *entry.terms})
    return *place, entry.body, " ".join(entry.terms), entry.size, entry.model, entry.vector, terms
