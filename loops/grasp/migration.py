"""Turns the state of a run that followed one guess at a time, version 1, into today's."""

from typing import Any

from .settings import Settings
from .strategy_order import SHIPPED

_GONE = ("focus", "record", "postponed")
_NEW = [SHIPPED[name] for name in ("hidden-pairs", "hidden-triples", "naked-quads")]


def migrate(settings: Settings, state: dict[str, Any]) -> dict[str, Any]:
    """The position, its guesses and its tallies stay. The bank is consulted anew at the next Generate."""
    if "postponed" not in state:
        return state
    kept = {name: value for name, value in state.items() if name not in _GONE}
    counts = {name: count for name, count in state["counts"].items() if name != "stalls"}
    return kept | {"counts": counts, "order": _order(settings, state)}


def _order(settings: Settings, state: dict[str, Any]) -> list[list[str]]:
    """The iteration may have been cut off after a paid reply, so it must come to the same strategies as before."""
    asking = settings.interactive and not state["automatic"]
    plain = asking or all(settings.tiers.get(name, 1) <= 1 for name in state["tallies"])
    groups: dict[tuple[bool, bool, int], list[str]] = {}
    for strategy in sorted(settings.all_strategies, key=lambda strategy: not strategy.sound):
        postponed = not plain and strategy.name in state["postponed"]
        groups.setdefault((strategy in _NEW, postponed, strategy.tier), []).append(strategy.name)
    return [groups[rank] for rank in sorted(groups)]
