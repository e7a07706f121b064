"""A bare INSERT and COMMIT: what no engine can beat."""

import itertools
import json
import sqlite3
from collections.abc import Callable


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    db.execute("CREATE TABLE IF NOT EXISTS steps (n INTEGER PRIMARY KEY, payload TEXT)")
    (done,) = db.execute("SELECT coalesce(max(n) + 1, 0) FROM steps").fetchone()
    for n in itertools.count(done):
        db.execute("INSERT INTO steps VALUES (?, ?)", (n, json.dumps({"text": work(n)})))


def read(path: str) -> int:
    return sum(bool(json.loads(payload)) for (payload,) in sqlite3.connect(path).execute("SELECT payload FROM steps"))
