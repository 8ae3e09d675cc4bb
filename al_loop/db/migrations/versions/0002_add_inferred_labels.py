"""Add the table of each round's inferences about the oracle's labels."""

import sqlalchemy as sa

from al_loop.db.migration_tables import create_table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_table(
        "inferred_labels",
        {
            "round": sa.Integer,
            "label_id": sa.Integer,
            "relation_id": sa.Integer,
            "reversed": sa.Boolean,
            "confidence": sa.Double,
        },
        primary_key=("round", "label_id"),
        foreign_keys={
            "round": "rounds.number",
            "label_id": "labels.id",
            "relation_id": "relations.id",
        },
        sqlite_with_rowid=False,
    )
