"""Rows, and the hash chain that ties each to the one before it. `docs/format.md` gives the framing."""

import struct
from hashlib import sha256
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from .errors import BadInput, Damaged, ValueRefused
from .models import FORMAT, KINDS, Event

GENESIS = bytes(32)
MAX_EVENT_BYTES = 64 * 2**20

_numbers = struct.Struct(">qqqqII").pack


class Row(NamedTuple):
    """An event as it is stored."""

    run_id: str
    seq: int
    kind: str
    version: int
    at: int
    active: int
    payload: bytes
    hash: bytes


def link(
    previous: bytes, run_id: str, seq: int, kind: str, version: int, at: int, active: int, payload: bytes
) -> bytes:
    """The hash of a row that follows the hash `previous`."""
    run, name = run_id.encode(), kind.encode()
    numbers = _numbers(seq, version, at, active, len(run), len(name))
    return sha256(b"".join((previous, numbers, run, name, sha256(payload).digest()))).digest()


def seal(
    previous: bytes, run_id: str, seq: int, kind: str, at: int, active: int, fields: dict[str, Any]
) -> tuple[Row, Event]:
    """A new row, and the event that a reader will make of it. Takes `fields` over."""
    try:
        payload = orjson.dumps(fields)
    except orjson.JSONEncodeError as error:
        raise ValueRefused(str(error), f"the {kind} event") from None
    if len(payload) > MAX_EVENT_BYTES:
        why = f"it takes {len(payload) / 2**20:.0f} MB and the limit is 64 MB. Keep large data in files"
        raise ValueRefused(why, f"the {kind} event")
    digest = link(previous, run_id, seq, kind, FORMAT, at, active, payload)
    row = Row(run_id, seq, kind, FORMAT, at, active, payload, digest)
    return row, _event(row, fields)


def unseal(row: Row, previous: bytes | None) -> Event:
    """The event in a row. Unless `previous` is None, the row must follow that hash."""
    if previous is not None:
        try:
            intact = link(previous, *row[:7]) == row.hash
        except (struct.error, TypeError, AttributeError, UnicodeError):
            intact = False
        if not intact:
            raise Damaged(row.run_id, row.seq, "its hash does not match its contents")
    if row.version != FORMAT or row.kind not in KINDS:
        what = f"has format version {row.version}" if row.kind in KINDS else f"is of the unknown kind {row.kind!r}"
        raise BadInput(
            f"event {row.seq} of run {row.run_id!r} {what}. A newer loopledger wrote it: upgrade to read it."
        )
    try:
        return _event(row, orjson.loads(row.payload))
    except (orjson.JSONDecodeError, ValidationError, ValueRefused, TypeError):
        raise Damaged(row.run_id, row.seq, f"its payload is not that of a {row.kind} event") from None


def _event(row: Row, fields: dict[str, Any]) -> Event:
    (
        fields["run_id"],
        fields["seq"],
        fields["kind"],
        fields["version"],
        fields["at"],
        fields["active"],
        _,
        fields["hash"],
    ) = row
    return KINDS[row.kind].__pydantic_validator__.validate_python(fields)
