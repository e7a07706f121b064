"""Checks the names and times by which a caller chooses calls or runs."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Any, cast

from ...events.errors import BadInput
from ...events.times import EPOCH

Time = datetime | date | str

_MICROSECOND = timedelta(microseconds=1)


def texts_of(what: str, given: Any) -> set[str] | None:
    if given is None:
        return None
    texts = list(cast(Iterable[Any], given)) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise BadInput(f"{what}= must be text, or a list of texts, not {given!r:.60}")
    return set(texts)


def micros(what: str, given: Any) -> int:
    """A date, and text that names no zone, are in UTC. A naive `datetime` is local, as it is to Python."""
    try:
        if isinstance(given, datetime):
            return (given.astimezone(UTC) - EPOCH) // _MICROSECOND
        time = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else given)
        return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // _MICROSECOND
    except (TypeError, ValueError, OverflowError):
        raise BadInput(
            f"{what} must be a date or a time, such as 2026-03-01 or 2026-03-01T09:30+01:00, not {given!r:.60}"
        ) from None
