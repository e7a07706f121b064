"""Rows, and the hash chain that ties each to the one before it. `docs/format.md` gives the framing."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from hashlib import sha256
from typing import Any, NamedTuple, cast

import orjson
from pydantic_core import SchemaValidator, ValidationError, core_schema

from .core_schemas import CONFIG, schema_for
from .errors import BadInput, Damaged, ValueRefused
from .lifecycle import KINDS
from .models import Event, Record, defaults_of, event_of
from .upgrades import upgraded
from .values.delta import size
from .values.tree import Tree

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


def seal(previous: bytes, columns: tuple[str, int, str, int, int, int, int, str], event: Event) -> Row:
    """The row of a new event, from its columns up to the payload. Fills those columns in on the event itself."""
    try:
        payload = orjson.dumps(event.stored(), _stored)
    except orjson.JSONEncodeError as error:
        raise ValueRefused(str(error), f"the {columns[2]} event") from None
    if len(payload) > MAX_EVENT_BYTES:
        why = f"it takes {len(payload) / 2**20:.0f} MB and the limit is 64 MB. Keep large data in files"
        raise ValueRefused(why, f"the {columns[2]} event")
    row = as_row((*columns, payload, link(previous, (*columns, payload))))
    _fill_columns(vars(event), row)
    return row


def _stored(record: Record) -> dict[str, Any]:
    return record.stored()


def check_fits(tree: Tree, what: str) -> None:
    """For what will be written only after money has been spent on it."""
    if size(tree) > MAX_EVENT_BYTES - 2**21:
        raise ValueRefused("an event may take 64 MB at most. Keep large data in files", what)


def unseal(row: Row, previous: bytes | None) -> Event:
    """The event in a row. Unless `previous` is None, the row must follow that hash."""
    if previous is not None:
        try:
            intact = link(previous, row) == row.hash
        except (struct.error, TypeError, AttributeError, UnicodeError):
            intact = False
        if not intact:
            raise Damaged(row.run_id, row.seq, "its hash does not match its contents")
    payload = payload_of(row)
    model, validate, defaults, containers = _reading(row.kind)
    try:
        fields = defaults | validate(payload)
    except (ValidationError, ValueRefused, TypeError):
        raise _not_of_its_kind(row) from None
    for name in containers:
        if name not in payload:
            fields[name] = fields[name].copy()
    _fill_columns(fields, row)
    return event_of(model, fields)


@cache
def _reading(kind: str) -> tuple[type[Event], Callable[[Any], dict[str, Any]], dict[str, Any], list[str]]:
    """A kind's model, what validates its payload, its defaults, and which of those are lists or dicts.

    Most of an event's fields are columns or at their defaults, so validating only the payload takes a quarter as long.
    """
    model = KINDS[kind].model
    payload = {
        name: core_schema.typed_dict_field(schema_for(field.rebuild_annotation()), required=field.is_required())
        for name, field in model.model_fields.items()
        if name not in Row._fields
    }
    validator = SchemaValidator(core_schema.typed_dict_schema(payload, config=CONFIG))
    defaults = defaults_of(model)
    containers = [name for name, default in defaults.items() if isinstance(default, list | dict)]
    return model, validator.validate_python, defaults, containers


def payload_of(row: Row) -> dict[str, Any]:
    """A row's payload in today's shape, whichever version wrote it. Its hash and its fields are not checked."""
    kind = KINDS.get(row.kind)
    if kind is None or (row.version != kind.version and row.version not in range(1, kind.version)):
        what = f"has format version {row.version}" if kind else f"is of the unknown kind {row.kind!r}"
        raise BadInput(
            f"event {row.seq} of run {row.run_id!r} {what}. A newer loopledger wrote it: upgrade to read it."
        )
    try:
        payload = orjson.loads(row.payload)
        if payload.__class__ is dict:
            return payload if row.version == kind.version else upgraded(row.kind, row.version, payload)
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    raise _not_of_its_kind(row)


def _not_of_its_kind(row: Row) -> Damaged:
    return Damaged(row.run_id, row.seq, f"its payload is not that of a {row.kind} event")


def _fill_columns(fields: dict[str, Any], row: Row) -> None:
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
