"""Rows, and the hash chain that ties each to the one before it. `docs/format.md` gives the framing."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple, cast

import orjson
from pydantic import ValidationError

from .errors import BadInput, Damaged, ValueRefused
from .models import FORMAT, KINDS, Event

GENESIS = bytes(32)
MAX_EVENT_BYTES = 64 * 2**20

_numbers = struct.Struct(">qqqqqIII").pack


class Row(NamedTuple):
    """An event as it is stored."""

    run_id: str
    seq: int
    kind: str
    version: int
    at: int
    active: int
    iteration: int
    phase: str
    payload: bytes
    hash: bytes


as_row = cast(Callable[[Any], Row], partial(cast(Any, tuple).__new__, Row))  # `Row._make`, at twice the speed


def link(previous: bytes, columns: Sequence[Any]) -> bytes:
    """The hash of a row that follows the hash `previous`, from its other columns."""
    run_id, seq, kind, version, at, active, iteration, phase, payload = columns[:9]
    run_id, kind, phase = run_id.encode(), kind.encode(), phase.encode()
    numbers = _numbers(seq, version, at, active, iteration, len(run_id), len(kind), len(phase))
    return sha256(b"".join((previous, numbers, run_id, kind, phase, sha256(payload).digest()))).digest()


def seal(
    previous: bytes, columns: tuple[str, int, str, int, int, int, int, str], fields: dict[str, Any]
) -> tuple[Row, Event]:
    """A new row, from its columns up to the payload, and the event that a reader makes of it. Takes `fields` over."""
    kind = columns[2]
    try:
        payload = orjson.dumps(fields)
    except orjson.JSONEncodeError as error:
        raise ValueRefused(str(error), f"the {kind} event") from None
    if len(payload) > MAX_EVENT_BYTES:
        why = f"it takes {len(payload) / 2**20:.0f} MB and the limit is 64 MB. Keep large data in files"
        raise ValueRefused(why, f"the {kind} event")
    row = as_row((*columns, payload, link(previous, (*columns, payload))))
    return row, _event(row, fields)


def unseal(row: Row, previous: bytes | None) -> Event:
    """The event in a row. Unless `previous` is None, the row must follow that hash."""
    if previous is not None:
        try:
            intact = link(previous, row) == row.hash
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
        fields["iteration"],
        fields["phase"],
        _,
        fields["hash"],
    ) = row
    return KINDS[row.kind].__pydantic_validator__.validate_python(fields)
