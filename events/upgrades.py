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


def _started(payload: Payload) -> Payload:
    return _with_loop_version(payload) | {"shared_bank": payload["bank"] != "default"}


def _call_finished(payload: Payload) -> Payload:
    """An attempt without a reserve that failed or was cut off was booked as free, and a failed proposer as `ok`."""
    unknown = payload.get("metered") and "outcome" in payload and not (payload.get("nanos") or payload.get("tokens"))
    match payload:
        case {"name": "propose", "result": {"command": dict(), "commit": _, "refusal": _, "error": str() as message}}:
            payload |= {"outcome": "failed", "returned": True, "error": {"type": "FailedResult", "message": message}}
        case _:
            pass
    return payload | {"cost_unknown": bool(unknown)}


# For a kind and one of its versions, what makes the next version's payload of that one. A version that only added
# fields, whose defaults are right for old events, needs no entry.
UPGRADES: dict[tuple[str, int], Callable[[Payload], Payload]] = {
    ("started", 1): _started,
    ("step", 1): lambda payload: payload | {"untimed": True},
    ("call_finished", 1): _call_finished,
    ("asked", 1): lambda payload: payload | {"also": "waiting"},
    ("answered", 1): lambda payload: payload | {"also": "paused"},
    ("revised", 1): _with_loop_version,
}
ONCE_HALTED = ("asked", "answered")  # the kinds that are given an `also` there


def upgraded(kind: str, version: int, payload: Payload) -> Payload:
    for older in range(version, KINDS[kind].version):
        payload = UPGRADES.get((kind, older), dict)(payload)
    return payload
