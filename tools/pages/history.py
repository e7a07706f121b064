"""A state's field `history`, where it is a list of records, as a table of what was tried."""

from typing import Any, NamedTuple

from .. import wording

_ROWS = 100
_COLUMNS = 10


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    total: int


def history_table(state: dict[str, Any]) -> Table | None:
    """The latest records, with a column for each key that holds a number or a text."""
    match history := state.get("history"):
        case [dict(), *_]:
            records: list[Any] = [record for record in history[-_ROWS:] if type(record) is dict]
        case _:
            return None
    cells = [{name: _cell(value) for name, value in record.items()} for record in records]
    names = [name for name in dict.fromkeys(name for row in cells for name in row) if any(r.get(name) for r in cells)]
    rows = [[row.get(name, "") for name in names[:_COLUMNS]] for row in cells]
    return Table([wording.shortened(name) for name in names[:_COLUMNS]], rows, len(history)) if names else None


def _cell(value: object) -> str:
    match value:
        case float():
            return wording.figure(value)
        case int():
            return wording.preview(value, 30)
        case str():
            return wording.shortened(" ".join(value[:1000].split()), 160 if " " in value.strip() else 24)
        case _:
            return ""
