"""Copies a PostgreSQL ledger into a SQLite file."""

import os
import sqlite3
from contextlib import closing, suppress

from psycopg import errors

from ..sqlite import file, index, schema
from . import rows
from .server import Connection


def backup(db: Connection, path: str) -> None:
    try:
        file.create_private(path)
        with closing(file.connect(os.path.abspath(path), readonly=False)) as copy, copy, db.transaction():
            db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            copy.execute("BEGIN")
            schema.migrate(copy)
            events = ((position, *row) for position, row in rows.scan(db))
            copy.executemany(schema.INSERT_AT, events)
            for table in ("requests", "imported", "inbox", "chunks", "snapshots", "earlier_snapshots"):
                lost = errors.UndefinedTable, errors.InsufficientPrivilege
                with suppress(*lost), db.transaction(), db.cursor(table) as cursor:
                    for row in cursor.execute(f"SELECT * FROM {table}"):
                        copy.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            index.add_all(copy)
    except sqlite3.Error as error:
        raise file.backup_failed(error, path) from error
