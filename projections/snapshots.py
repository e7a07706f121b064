"""A `LoopState` as bytes, so that a resume need not fold the whole log. A snapshot is only a cache."""

from functools import cache
from hashlib import sha256

import orjson
from pydantic import TypeAdapter

from ..events.errors import ValueRefused
from .loop_state import LoopState

_MARK = b"snapshot "
_VERSION = _MARK + b"1"  # raise it whenever `LoopState` changes: older snapshots are then ignored


@cache
def _adapter() -> TypeAdapter[LoopState]:
    return TypeAdapter(LoopState)


def pack(view: LoopState) -> bytes:
    body = _adapter().dump_json(view, warnings=False)
    return b"\n".join((_VERSION, sha256(body).hexdigest().encode(), body))


def unpack(snapshot: bytes) -> LoopState | None:
    """None if another version wrote it. Raises `ValueError` if it is damaged."""
    version, digest, body = snapshot.split(b"\n", 2)
    if version != _VERSION and version.removeprefix(_MARK).isdigit():
        return None
    if version != _VERSION or digest != sha256(body).hexdigest().encode():
        raise ValueError("its checksum is wrong")
    fields = orjson.loads(body)
    fields["head"] = bytes.fromhex(fields["head"])
    if question := fields["question"]:
        question["hash"] = bytes.fromhex(question["hash"])
    try:
        return _adapter().validate_python(fields)
    except ValueRefused as refusal:
        raise ValueError(refusal.why) from None
