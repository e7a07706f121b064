"""Checks an answer, or a fork's state, without the loop's code: against the JSON Schema that is on record."""

import datetime
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any, cast
from uuid import UUID

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from ...events.errors import BadInput

_FORMATS: dict[str, type] = {
    "time": datetime.time,
    "date": datetime.date,
    "date-time": datetime.datetime,
    "duration": datetime.timedelta,
    "uuid": UUID,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
}


def check_against(schema: Any, value: Any, what: str) -> None:
    """Without the loop's code, its recorded JSON Schema is all there is to check a value with."""
    from jsonschema import Draft202012Validator, FormatChecker, validators
    from jsonschema.exceptions import best_match  # pyright: ignore[reportUnknownVariableType]
    from referencing import Registry

    formats: Any = FormatChecker(formats=())
    # pydantic will read these, and jsonschema's own checks want a zone on every date and none on a time.
    for name, kind in _FORMATS.items():

        def fits(text: Any, kind: Any = kind) -> bool:
            if isinstance(text, str):  # a zone's offset had seconds before standard time, and RFC 3339 has none
                TypeAdapter[Any](kind).validate_python(re.sub(r"([+-]\d\d:\d\d):\d\d$", r"\1", text))
            return True

        formats.checks(name, ValueError)(fits)
    dialect: Any = cast(Any, validators).extend(
        Draft202012Validator, {"propertyNames": _misfit_keys, "multipleOf": _no_multiple, "pattern": _no_match}
    )
    # An empty registry, so that a schema from someone else's ledger cannot make us fetch a URL.
    validator: Any = dialect(schema, format_checker=formats, registry=Registry[Any]())
    try:
        problem = cast(Any, best_match(validator.iter_errors(value)))
    except re.error:  # a pattern for keys that only pydantic can read. It checks the value when the phase gets it
        return
    if problem:
        place = f" at {problem.json_path.removeprefix('$.')}" if problem.absolute_path else ""
        raise BadInput(f"{what} does not fit its type{place}: {problem.message:.300}")


def _misfit_keys(validator: Any, allowed: Any, value: Any, _: Any) -> Iterator[Any]:
    """JSON's keys are text, even where the type's keys are an enum of numbers."""
    for key in cast(dict[str, Any], value) if isinstance(value, dict) else ():
        with suppress(ValueError):
            if not any(validator.descend(json.loads(key), allowed)):
                continue
        yield from validator.descend(key, allowed)


def _no_multiple(_validator: Any, factor: Any, value: Any, _: Any) -> Iterator[Any]:
    """In floats, 0.3 is no exact multiple of 0.1."""
    if type(value) in (int, float):
        yield from _as_pydantic_judges(int if type(value) is type(factor) is int else float, value, multiple_of=factor)


def _no_match(_validator: Any, pattern: Any, value: Any, _: Any) -> Iterator[Any]:
    r"""pydantic's patterns are Rust's, which have `\p{L}`, unless they need Python's lookarounds."""
    if isinstance(value, str):
        try:
            yield from _as_pydantic_judges(str, value, pattern=pattern)
        except SchemaError:
            yield from _as_pydantic_judges(str, value, pattern=re.compile(pattern))


def _as_pydantic_judges(kind: Any, value: Any, **constraint: Any) -> Iterator[Any]:
    from jsonschema import exceptions

    try:
        TypeAdapter[Any](cast(Any, Annotated)[kind, Field(**constraint)]).validate_python(value)
    except ValidationError as error:
        yield exceptions.ValidationError(error.errors()[0]["msg"])
