"""What the index of the ReasoningBank holds for an event, whichever database keeps it."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from ..chain import Row, payload_of
from ..errors import LedgerError
from .log import DEFAULT_BANK

TOKENIZER = "porter unicode61"


class Entry(NamedTuple):
    scopes: list[str]  # the bank's, and then that of its loop's part of the bank, if it has one
    number: int
    body: str
    text: str  # what a search looks in
    outcomes: list[tuple[str, str, bool]]  # bank or part, strategy and success, if it counts towards a success rate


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
        bank, memories = memories_in(row)
        banks = list(dict.fromkeys([str(bank), part_of(bank, loop_of(row.run_id) if bank == DEFAULT_BANK else None)]))
        for memory in memories:
            kind, strategy, success = memory.get("kind", "experience"), memory.get("strategy"), memory.get("success")
            text = " ".join(memory.get(part, "") for part in ("title", "text", "strategy"))
            counts = kind == "experience" and strategy and success is not None
            outcomes = [(each, str(strategy), bool(success)) for each in banks if counts]
            scopes = [scope(each, kind) for each in banks]
            found.append(Entry(scopes, int(memory["number"]), orjson.dumps(memory).decode(), text, outcomes))
    except (LedgerError, ValueError, TypeError, KeyError, AttributeError):
        return []
    return found


def memories_in(row: Row) -> tuple[str, list[dict[str, Any]]]:
    """The bank that a row writes to, and what it writes."""
    if row.kind not in ("step", "finished") or b'"memories"' not in row.payload:
        return "", []
    payload = payload_of(row)
    return payload.get("bank") or "", payload.get("memories") or []
