"""Opening a store as the model does, and bringing it to schema 33."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def opened(db):
    """One transaction, with foreign keys enforced and rows as dicts."""
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.row_factory = lambda cursor, row: {c[0]: v for c, v in zip(cursor.description, row, strict=True)}
        connection.execute("PRAGMA foreign_keys = ON")
        yield connection


def upgrade(db):
    with opened(db) as connection:
        connection.executescript(Path(__file__).with_name("schema.sql").read_text())


def insert(connection, table, row):
    names, slots = ", ".join(row), ", ".join("?" * len(row))
    return connection.execute(f"INSERT INTO {table} ({names}) VALUES ({slots})", list(row.values())).lastrowid
