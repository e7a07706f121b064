"""A `LoopState` as bytes, so that a resume need not fold the whole log.

A snapshot is only a cache. It is committed with the event that follows it, which holds its digest.
"""

from functools import cache
from hashlib import sha256
from typing import Any

import orjson
from pydantic_core import SchemaSerializer, SchemaValidator

from ..events.core_schemas import CONFIG, schema_for
from ..events.errors import ValueRefused
from .loop_state import LoopState

_MARK = b"snapshot "
_VERSION = _MARK + b"5"  # raise it whenever `LoopState` changes: older snapshots then only show how far a run got


@cache
def _serializer() -> SchemaSerializer:
    return SchemaSerializer(schema_for(LoopState), CONFIG)


@cache
def _validator() -> SchemaValidator:
    return SchemaValidator(schema_for(LoopState), CONFIG)


def pack(view: LoopState) -> bytes:
    return _framed(_VERSION, _serializer().to_json(view, warnings=False))


def count_only(events: int) -> bytes:
    """Stands in for no event, and shows only how many the run had."""
    return _framed(_MARK + b"0", orjson.dumps({"seq": events}))


def _framed(version: bytes, body: bytes) -> bytes:
    return b"\n".join((version, sha256(body).hexdigest().encode(), body))


def digest(snapshot: bytes) -> str:
    """What its event holds. `unpack` checks that it is true."""
    return snapshot[:100].split(b"\n")[1][:32].decode()


def _opened(snapshot: bytes) -> tuple[bytes, dict[str, Any]]:
    version, checksum, body = snapshot.split(b"\n", 2)
    if not version.removeprefix(_MARK).isdigit() or checksum != sha256(body).hexdigest().encode():
        raise ValueError("its checksum is wrong")
    return version, orjson.loads(body)


def events_seen(snapshot: bytes) -> int:
    """How many events the run had when any version wrote this. Raises `ValueError` if it is damaged."""
    version, fields = _opened(snapshot)
    return int(fields["seq"]) + (int(version.removeprefix(_MARK)) >= 3)  # from then on, with the event that follows


def unpack(snapshot: bytes) -> LoopState | None:
    """None if another version wrote it. Raises `ValueError` if it is damaged."""
    version, fields = _opened(snapshot)
    if version != _VERSION:
        return None
    fields["head"] = bytes.fromhex(fields["head"])
    try:
        return _validator().validate_python(fields)
    except ValueRefused as refusal:
        raise ValueError(refusal.why) from None
