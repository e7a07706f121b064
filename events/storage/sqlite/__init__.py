"""The log in a SQLite file."""

from .log import SqliteLog

__all__ = ["SqliteLog"]
