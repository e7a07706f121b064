"""A PostgreSQL ledger copied into SQLite: whole as a backup, or its memories alone to stand in for lost caches."""

import os
import sqlite3
from contextlib import closing, suppress

from psycopg import errors

from ..sqlite import SqliteLog, file, schema
from ..sqlite.memories import index_all
from . import memories, rows
from .server import Connection


def backup(db: Connection, path: str) -> None:
    try:
        with closing(file.connect(os.path.abspath(path), readonly=False)) as copy, copy, db.transaction():
            db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            copy.execute("BEGIN")
            schema.migrate(copy)
            events = ((position, *row) for position, row in rows.scan(db))
            copy.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT), ?)", events)
            index_all(copy, copy)
            for table in ("requests", "snapshots"):
                lost = errors.UndefinedTable, errors.InsufficientPrivilege
                with suppress(*lost), db.transaction(), db.cursor(table) as cursor:
                    copy.executemany(f"INSERT INTO {table} VALUES (?, ?)", cursor.execute(f"SELECT * FROM {table}"))
    except sqlite3.Error as error:
        raise file.explained(error, path) from error


def stand_in(db: Connection) -> SqliteLog:
    """For a reader, who cannot make the caches again."""
    log = SqliteLog(":memory:", readonly=False, create=True)
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        log.append(row for _, row in rows.scan(db, memories.WRITTEN))
    return log
