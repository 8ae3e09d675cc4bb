"""Add what the review page needs to lease passages and likely joins, and to undo work on them."""

import sqlalchemy as sa
from alembic import op

from al_loop.db.migration_tables import create_table

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("reviewers", sa.Column("passage_id", sa.Integer))
    op.add_column("reviewers", sa.Column("join_key", sa.Text))
    create_table(
        "passage_decisions",
        {"decision_id": sa.Integer, "passage_id": sa.Integer, "round": sa.Integer},
        primary_key=("decision_id",),
        foreign_keys={"decision_id": "decisions.id", "passage_id": "passages.id"},
        indexed=("passage_id",),
    )
