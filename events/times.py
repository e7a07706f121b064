"""Times on record are whole microseconds since 1970."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime.fromtimestamp(0, UTC)


def time_of(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)
