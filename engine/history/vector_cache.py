"""Keeps the vectors of the banks that this process has searched, and brings them up to date for each search."""

import os
import threading
from dataclasses import dataclass
from itertools import starmap
from weakref import WeakKeyDictionary

from ...events.storage.indexing import checksum
from ...events.storage.log import BankIndex
from ...projections.nearest import Vectors

_BYTES = 256 * 2**20  # for each ledger, beside the vectors that are being searched
_OVERTAKEN = 1000  # on PostgreSQL, a memory can commit after others that have higher ids

Place = tuple[str, str, str, str | None]  # bank, kind, model and loop


@dataclass
class _Cached:
    vectors: Vectors
    checksum: int = 0


_ledgers: WeakKeyDictionary[BankIndex, tuple[threading.Lock, dict[Place, _Cached]]] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_ledgers.clear)


def nearest(index: BankIndex, place: Place, vector: bytes, least: int) -> list[int]:
    lock, places = _ledgers.setdefault(index, (threading.Lock(), {}))
    with lock:
        cached = places.pop(place, None) or _Cached(Vectors(len(vector)))
        _catch_up(index, place, cached, len(vector))
        if cached.vectors.count:
            spare = sum(each.vectors.size for each in places.values()) - _BYTES
            while spare > 0:
                spare -= places.pop(next(iter(places))).vectors.size
        places[place] = cached
        return cached.vectors.nearest(vector, least)


def _catch_up(index: BankIndex, place: Place, cached: _Cached, dimensions: int) -> None:
    """Read what is new. If the checksum then differs, something older has come or gone, so read from further back."""
    (bank, kind, model, loop), vectors = place, cached.vectors
    for back in (0, _OVERTAKEN, None):
        start = 0 if back is None else max(vectors.count - back, 0)
        rows, expected = index.vectors(bank, kind, model, int(vectors.ids()[start - 1]) if start else 0, loop)
        kept = cached.checksum - sum(starmap(checksum, vectors.rows(start))) if start else 0
        cached.checksum = kept + sum(starmap(checksum, rows))
        vectors.replace(start, [row for row in rows if len(row[1]) == dimensions])
        if cached.checksum == expected or not start:
            return
