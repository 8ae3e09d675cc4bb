"""Add what the review page needs to detect repeated saves, and to report stale ones."""

import sqlalchemy as sa
from alembic import op

from al_loop.db.migration_tables import create_table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("decisions", sa.Column("description", sa.Text))
    create_table(
        "review_responses", {"request_id": sa.Text, "body": sa.JSON}, primary_key=("request_id",)
    )
