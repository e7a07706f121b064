"""A `LoopState` as bytes, so that a resume need not fold the whole log. A snapshot is only a cache."""

from functools import cache
from hashlib import sha256
from typing import Any

import orjson
from pydantic import TypeAdapter

from ..events.errors import ValueRefused
from .loop_state import LoopState

_MARK = b"snapshot "
_VERSION = _MARK + b"2"  # raise it whenever `LoopState` changes: older snapshots then only show how far a run got


@cache
def _adapter() -> TypeAdapter[LoopState]:
    return TypeAdapter(LoopState)


def pack(view: LoopState) -> bytes:
    body = _adapter().dump_json(view, warnings=False)
    return b"\n".join((_VERSION, sha256(body).hexdigest().encode(), body))


def _opened(snapshot: bytes) -> tuple[bytes, dict[str, Any]]:
    version, digest, body = snapshot.split(b"\n", 2)
    if not version.removeprefix(_MARK).isdigit() or digest != sha256(body).hexdigest().encode():
        raise ValueError("its checksum is wrong")
    return version, orjson.loads(body)


def events_seen(snapshot: bytes) -> int:
    """How many events the run had when any version wrote this. Raises `ValueError` if it is damaged."""
    return int(_opened(snapshot)[1]["seq"])


def unpack(snapshot: bytes) -> LoopState | None:
    """None if another version wrote it. Raises `ValueError` if it is damaged."""
    version, fields = _opened(snapshot)
    if version != _VERSION:
        return None
    fields["head"] = bytes.fromhex(fields["head"])
    if question := fields["question"]:
        question["hash"] = bytes.fromhex(question["hash"])
    try:
        return _adapter().validate_python(fields)
    except ValueRefused as refusal:
        raise ValueError(refusal.why) from None
