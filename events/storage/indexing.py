"""What the index of the ReasoningBank holds for an event, whichever database keeps it."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from ..chain import Row, payload_of
from ..errors import LedgerError

TOKENIZER = "porter unicode61"


class Entry(NamedTuple):
    scope: str
    number: int
    body: str
    text: str  # what a search looks in
    outcome: tuple[str, str, bool] | None  # bank, strategy and success, if it counts towards a success rate


def scope(bank: str, kind: str) -> str:
    """A bank's memories of one kind, as a single word that the search index neither splits nor stems."""
    return sha256(f"{kind}:{bank}".encode()).hexdigest()[:24] + "0"


def entries(row: Row) -> list[Entry]:
    """A damaged event has none. It is for `verify` to report, and must not keep the rest of the ledger shut."""
    found: list[Entry] = []
    try:
        bank, memories = memories_in(row)
        for memory in memories:
            kind, strategy, success = memory.get("kind", "experience"), memory.get("strategy"), memory.get("success")
            text = " ".join(memory.get(part, "") for part in ("title", "text", "strategy"))
            counts = kind == "experience" and strategy and success is not None
            outcome = (str(bank), str(strategy), bool(success)) if counts else None
            found.append(Entry(scope(bank, kind), int(memory["number"]), orjson.dumps(memory).decode(), text, outcome))
    except (LedgerError, ValueError, TypeError, KeyError, AttributeError):
        return []
    return found


def memories_in(row: Row) -> tuple[str, list[dict[str, Any]]]:
    """The bank that a row writes to, and what it writes."""
    if row.kind not in ("step", "finished") or b'"memories"' not in row.payload:
        return "", []
    payload = payload_of(row)
    return payload.get("bank") or "", payload.get("memories") or []


def is_one_statement(rows: Iterable[Row], snapshot: object) -> bool:
    """True of nearly every append: a lone row with nothing to cache, which needs no transaction around it."""
    return isinstance(rows, list) and len(rows) == 1 and snapshot is None and rows[0].payload.find(b'"memories"') < 0
