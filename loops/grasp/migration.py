"""Turns the state of a run that followed one guess at a time, version 1, into today's."""

from typing import Any

_GONE = ("focus", "record", "postponed")


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """The position, its guesses and its tallies stay. The bank is consulted anew at the next Generate."""
    kept = {name: value for name, value in state.items() if name not in _GONE}
    return kept | {"counts": {name: count for name, count in state.get("counts", {}).items() if name != "stalls"}}
