"""The log on a PostgreSQL server."""

from .log import PostgresLog

__all__ = ["PostgresLog"]
