"""An erased run as the commands print it: as JSON, as a page of facts, and many in a table."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ...engine import Tombstone
from ...engine.records import dollars
from ..wording import erasure, money, one_line
from .json_objects import spend_object
from .terminal import table
from .views import grid


def tombstone_object(erased: Tombstone) -> dict[str, Any]:
    accounts = {name: spend_object(spend) for name, spend in erased.accounts.items()}
    return {
        "id": erased.id,
        "status": "erased",
        **vars(erased),
        "paid": spend_object(erased.paid),
        "accounts": accounts,
    }


def tombstone_view(erased: Tombstone) -> Iterator[RenderableType]:
    facts = [
        ("Events", f"{erased.events:,}"),
        ("Calls", f"{erased.calls:,}"),
        ("Memories", f"{erased.memories:,}"),
        ("Spent", money(erased.paid)),
        *((f"Account {name}", money(spend)) for name, spend in erased.accounts.items()),
        *[("Recalled by", ", ".join(erased.recalled_by))] * bool(erased.recalled_by),
        ("Head", erased.head),
    ]
    yield Text.assemble((one_line(erased.id), "bold"), "  ", ("erased", "red"))
    yield from (one_line(f"It was {erasure(erased)}. This is all that is left of it."), "", grid(facts))


def tombstone_table(erased: Sequence[Tombstone]) -> RenderableType:
    rows = (
        [each.id, f"{each.events:,}", dollars(each.paid.nanos), f"{each.at:%Y-%m-%d %H:%M}", each.by, each.why]
        for each in erased
    )
    return table(["Id", "Events", "Spent", "Erased (UTC)", "By", "Why"], rows, right=["Events", "Spent"])
