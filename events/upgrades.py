"""Lifts the payload of an older event to today's model. Nothing else knows an old shape.

This happens in memory, after the row's hash has been checked. Stored bytes are never rewritten.
"""

from collections.abc import Callable
from typing import Any

from .lifecycle import KINDS

Payload = dict[str, Any]


def _with_loop_version(payload: Payload) -> Payload:
    """Loops had no version, which makes theirs the first."""
    if definition := payload.get("definition"):
        definition["version"] = 1
    return payload


# For a kind and one of its versions, what makes the next version's payload of that one.
UPGRADES: dict[tuple[str, int], Callable[[Payload], Payload]] = {
    ("started", 1): _with_loop_version,
    ("revised", 1): _with_loop_version,
}


def upgraded(kind: str, version: int, payload: Payload) -> Payload:
    for older in range(version, KINDS[kind].version):
        payload = UPGRADES[kind, older](payload)
    return payload
