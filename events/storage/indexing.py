"""What the index of the ReasoningBank holds for an event, whichever database keeps it."""

import math
import zlib
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from ..chain import Row, payload_of
from ..errors import LedgerError
from .log import DEFAULT_BANK
from .words import terms_of

# A scope's counts are named by a term, for the memories that hold it, or by one of these, which no term can be.
MEMORIES = "#memories"
LENGTH = "#length"  # in terms, of all together
VECTORS = "#vectors "  # with a model's name
CHECKSUM = "#checksum "  # the same: the sum of `checksum` over those vectors
SIZES = 256  # a search gives `id * SIZES + size` for each memory, so that it can be ranked without being read
SIZE_STEPS = 16  # for each doubling of a memory's length


class Entry(NamedTuple):
    scopes: list[str]  # the bank's, and then that of its loop's part of the bank, if it has one
    number: int
    body: str
    terms: list[str]
    model: str | None
    vector: bytes | None
    outcomes: list[tuple[str, str, bool]]  # bank or part, strategy and success, if it counts towards a success rate

    @property
    def size(self) -> int:
        return size_of(len(self.terms))


class Runs:
    """What the indexes need to know of a run, from its first event or an ancestor's."""

    def __init__(
        self, first_row: Callable[[str], Row | None], known: dict[str, tuple[str, bool]] | None = None
    ) -> None:
        self._first_row, self._known = first_row, {} if known is None else known

    def loop(self, run_id: str) -> str | None:
        return (found := self._look_up(run_id)) and found[0]

    def loop_unless_child(self, run_id: str) -> str | None:
        found = self._look_up(run_id)
        return found[0] if found and not found[1] else None

    def _look_up(self, run_id: str) -> tuple[str, bool] | None:
        if (found := self._known.get(run_id)) is None:
            row = self._first_row(run_id)
            with suppress(LedgerError, LookupError, TypeError):  # damage is for `verify` to report
                while row and row.kind == "forked":
                    parent = self._first_row(payload_of(row)["parent"]["run_id"])
                    row = parent if parent and parent.seq < row.seq else None
                if row and row.kind == "started":
                    started = payload_of(row)
                    if len(self._known) > 10_000:
                        self._known.clear()
                    found = started["definition"]["name"], "caller" in started and row.run_id == run_id
                    self._known[run_id] = found
        return found


def part_of(bank: str, loop: str | None) -> str:
    """What the runs of one loop wrote is indexed as a bank of its own too, under a name that no user can give."""
    return bank if loop is None else f"{bank}\0{loop}"


def scope(bank: str, kind: str) -> str:
    """A bank's memories of one kind, as a single word that the search index neither splits nor stems."""
    return sha256(f"{kind}:{bank}".encode()).hexdigest()[:24] + "0"


def entries(row: Row, loop_of: Callable[[str], str | None]) -> list[Entry]:
    """A damaged event has none. It is for `verify` to report, and must not keep the rest of the ledger shut."""
    found: list[Entry] = []
    try:
        bank, memories, model, vectors = memories_in(row)
        banks = list(dict.fromkeys([str(bank), part_of(bank, loop_of(row.run_id) if bank == DEFAULT_BANK else None)]))
        for memory, vector in zip(memories, vectors, strict=True):
            outcomes = [(each, *outcome) for each in banks] if (outcome := outcome_of(memory)) else []
            scopes = [scope(each, memory.get("kind", "experience")) for each in banks]
            body, terms = orjson.dumps(memory).decode(), terms_in(memory)
            found.append(Entry(scopes, int(memory["number"]), body, terms, model if vector else None, vector, outcomes))
    except (LedgerError, ValueError, TypeError, KeyError, AttributeError):
        return []
    return found


def outcome_of(memory: dict[str, Any]) -> tuple[str, bool] | None:
    """Its strategy and its success, if it counts towards a success rate."""
    kind, strategy, success = memory.get("kind", "experience"), memory.get("strategy"), memory.get("success")
    return (str(strategy), bool(success)) if kind == "experience" and strategy and success is not None else None


def terms_in(memory: dict[str, Any]) -> list[str]:
    return terms_of(" ".join(memory.get(part, "") for part in ("title", "text", "strategy")))


def size_of(length: int) -> int:
    return min(round(SIZE_STEPS * math.log2(1 + length)), SIZES - 1)


def checksum(memory_id: int, vector: bytes) -> int:
    return zlib.crc32(vector, zlib.crc32(memory_id.to_bytes(8)))


def counts_of(indexed: Iterable[tuple[int, Entry]]) -> list[tuple[str, str, int]]:
    """What these entries, each with its id, add to the counts: scope, name and amount, in one order for all writers."""
    scopes: dict[tuple[str, ...], Counter[str]] = {}
    for memory_id, entry in indexed:
        counts = scopes.get(key := tuple(entry.scopes)) or scopes.setdefault(key, Counter())
        counts.update({MEMORIES, *entry.terms})
        counts[LENGTH] += len(entry.terms)
        if entry.vector:
            counts[f"{VECTORS}{entry.model}"] += 1
            counts[f"{CHECKSUM}{entry.model}"] += checksum(memory_id, entry.vector)
    merged: dict[str, Counter[str]] = {}
    for key, counts in scopes.items():
        for each in key:
            merged.setdefault(each, Counter()).update(counts)
    return [(each, *count) for each in sorted(merged) for count in sorted(merged[each].items())]


class Written(NamedTuple):
    bank: str
    memories: list[dict[str, Any]]
    model: str
    vectors: list[bytes | None]  # one for each memory


def memories_in(row: Row) -> Written:
    if row.kind not in ("step", "finished") or b'"memories"' not in row.payload:
        return Written("", [], "", [])
    payload = payload_of(row)
    memories: list[dict[str, Any]] = payload.get("memories") or []
    embedded: dict[str, Any] = payload.get("embedded") or {"model": "", "vectors": [""] * len(memories)}
    vectors = [b64decode(vector) or None for vector in embedded["vectors"]]
    return Written(payload.get("bank") or "", memories, embedded["model"].replace("\0", ""), vectors)
