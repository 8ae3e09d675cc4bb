"""Add the tables of a run on whole documents."""

import sqlalchemy as sa
from alembic import op

from al_loop.db.migration_tables import create_table

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    create_table(
        "documents",
        {
            "id": sa.Integer,
            "name": sa.Text,
            "digest": sa.Text,
            "text": sa.Text,
            "sentences": sa.JSON,
            "page_starts": sa.JSON,
        },
    )
    op.create_index("ix_documents_name", "documents", ["name"], unique=True)
    create_table(
        "entities",
        {
            "id": sa.Text,
            "document_id": sa.Integer,
            "position": sa.Integer,
            "name": sa.Text,
            "type": sa.Text,
            "mentions": sa.JSON,
        },
        foreign_keys={"document_id": "documents.id"},
        nullable=("type",),
        indexed=("document_id",),
    )
    create_table(
        "passages",
        {
            "id": sa.Integer,
            "document_id": sa.Integer,
            "given_id": sa.Text,
            "text_start": sa.Integer,
            "text_end": sa.Integer,
            "sentences": sa.JSON,
            "mentions": sa.JSON,
            "is_predicted": sa.Boolean,
        },
        foreign_keys={"document_id": "documents.id"},
        indexed=("document_id",),
    )
    create_table(
        "passage_questions",
        {
            "id": sa.Integer,
            "round": sa.Integer,
            "passage_id": sa.Integer,
            "reason": sa.Text,
            "outcome": sa.Text,
            "failure": sa.Text,
        },
        foreign_keys={"round": "rounds.number", "passage_id": "passages.id"},
        nullable=("outcome", "failure"),
        indexed=("round", "passage_id"),
    )
    create_table(
        "document_facts",
        {
            "pair_id": sa.Integer,
            "passage_id": sa.Integer,
            "head_id": sa.Text,
            "relation_id": sa.Integer,
            "tail_id": sa.Text,
            "evidence": sa.JSON,
        },
        primary_key=("pair_id",),
        foreign_keys={
            "pair_id": "pairs.id",
            "passage_id": "passages.id",
            "head_id": "entities.id",
            "relation_id": "relations.id",
            "tail_id": "entities.id",
        },
        indexed=("passage_id", "head_id", "tail_id"),
    )
    create_table(
        "passage_facts",
        {"pair_id": sa.Integer, "passage_id": sa.Integer, "evidence": sa.JSON},
        primary_key=("pair_id", "passage_id"),
        foreign_keys={"pair_id": "document_facts.pair_id", "passage_id": "passages.id"},
        indexed=("passage_id",),
    )
    create_table(
        "entity_joins",
        {
            "id": sa.Integer,
            "first_id": sa.Text,
            "second_id": sa.Text,
            "is_same": sa.Boolean,
            "round": sa.Integer,
            "source": sa.Text,
            "author": sa.Text,
            "decision_id": sa.Integer,
            "created_at": sa.DateTime(timezone=True),
        },
        foreign_keys={
            "first_id": "entities.id",
            "second_id": "entities.id",
            "decision_id": "decisions.id",
        },
        nullable=("decision_id",),
        indexed=("first_id", "second_id"),
    )
