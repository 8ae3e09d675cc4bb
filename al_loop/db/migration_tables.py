"""Creates tables for the migrations.

Released migrations call this, so the DDL for given arguments must never change.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import sqlalchemy as sa
from alembic import op


def create_table(
    name: str,
    columns: Mapping[str, Any],
    *,
    primary_key: Sequence[str] = ("id",),
    autoincrement: Literal["auto", False] = "auto",
    foreign_keys: Mapping[str, str] | None = None,
    nullable: Sequence[str] = (),
    defaults: Mapping[str, Any] | None = None,
    indexed: Sequence[str] = (),
    **options: Any,
) -> None:
    """Create a table, whose constraints and indexes have the names that `schema.metadata` expects.

    Args:
        name: The table's name.
        columns: The type of each column.
        primary_key: The columns of the primary key.
        autoincrement: False if the program assigns an integer primary key.
        foreign_keys: The referenced "table.column" of each column that has one.
        nullable: The columns that accept NULL.
        defaults: The server default of each column that has one.
        indexed: The columns that each get an index.
        **options: Dialect options, such as `sqlite_with_rowid`.
    """
    op.create_table(
        name,
        *(
            sa.Column(
                key,
                column_type,
                nullable=key in nullable,
                autoincrement=autoincrement,
                server_default=(defaults or {}).get(key),
            )
            for key, column_type in columns.items()
        ),
        *(
            sa.ForeignKeyConstraint([key], [target], name=f"fk_{name}_{key}")
            for key, target in (foreign_keys or {}).items()
        ),
        sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{name}"),
        **options,
    )
    for key in indexed:
        op.create_index(f"ix_{name}_{key}", name, [key])
