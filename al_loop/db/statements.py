"""Runs the kinds of statement that several repositories share."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, exists, insert, select

ROWS_PER_INSERT = 10_000


def insert_rows(connection: Connection, table: Table, rows: Iterable[Mapping[str, Any]]) -> None:
    """Insert `rows` in batches. An empty `rows` executes nothing."""
    for batch in batched(rows, ROWS_PER_INSERT, strict=False):
        connection.execute(insert(table), batch)


def has_rows(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    """Return whether any row of the tables in `conditions` meets them all."""
    return bool(connection.scalar(select(exists().where(*conditions))))
