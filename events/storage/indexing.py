"""What the index of the ReasoningBank holds for an event, whichever database keeps it."""

from hashlib import sha256
from typing import NamedTuple

import orjson

from ..chain import Row
from .log import memories_in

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
    except (ValueError, TypeError, KeyError, AttributeError):
        return []
    return found
