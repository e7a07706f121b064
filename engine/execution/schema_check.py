"""Checks an answer, or a fork's state, without the loop's code: against the JSON Schema that is on record."""

import datetime
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from pydantic import TypeAdapter

from ...events.errors import BadInput, ValueRefused
from ...events.values.tree import encode


def tree_of(value: Any, path: str) -> Any:
    try:
        return encode(value)
    except ValueRefused as refusal:
        raise refusal.under(path) from None


def check_against(schema: Any, value: Any, what: str) -> None:
    """Without the loop's code, its recorded JSON Schema is all there is to check a value with."""
    from jsonschema import Draft202012Validator, FormatChecker, validators
    from jsonschema.exceptions import best_match  # pyright: ignore[reportUnknownVariableType]
    from referencing import Registry

    formats: Any = FormatChecker()
    # pydantic will read these, and jsonschema's own checks want a zone on every date and none on a time.
    for name, kind in (("time", datetime.time), ("date-time", datetime.datetime), ("duration", datetime.timedelta)):

        def fits(text: Any, kind: Any = kind) -> bool:
            if isinstance(text, str):  # a zone's offset had seconds before standard time, and RFC 3339 has none
                TypeAdapter[Any](kind).validate_python(re.sub(r"([+-]\d\d:\d\d):\d\d$", r"\1", text))
            return True

        formats.checks(name, ValueError)(fits)
    dialect: Any = cast(Any, validators).extend(Draft202012Validator, {"propertyNames": _misfit_keys})
    # An empty registry, so that a schema from someone else's ledger cannot make us fetch a URL.
    validator: Any = dialect(schema, format_checker=formats, registry=Registry[Any]())
    if problem := cast(Any, best_match(validator.iter_errors(value))):
        place = f" at {problem.json_path.removeprefix('$.')}" if problem.absolute_path else ""
        raise BadInput(f"{what} does not fit its type{place}: {problem.message:.300}")


def _misfit_keys(validator: Any, allowed: Any, value: Any, _: Any) -> Iterator[Any]:
    """JSON's keys are text, even where the type's keys are an enum of numbers."""
    for key in cast(dict[str, Any], value) if isinstance(value, dict) else ():
        with suppress(ValueError):
            if not any(validator.descend(json.loads(key), allowed)):
                continue
        yield from validator.descend(key, allowed)
