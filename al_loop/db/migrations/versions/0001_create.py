"""Create the tables and the views that annotators read."""

import sqlalchemy as sa
from alembic import op

from al_loop.db.migration_tables import create_table

revision = "0001"
down_revision = None

ORACLE_LABELS = """
CREATE VIEW oracle_labels AS
SELECT q.id AS question, q.round, p.given_id AS pair, p.text,
       substr(p.text, p.head_start + 1, p.head_end - p.head_start) AS head,
       substr(p.text, p.tail_start + 1, p.tail_end - p.tail_start) AS tail,
       q.reason, q.outcome, r.name AS relation, l.reversed, l.agreement, l.author
FROM questions q
JOIN pairs p ON p.id = q.pair_id
LEFT JOIN labels l ON l.question_id = q.id AND l.source = 'oracle'
LEFT JOIN relations r ON r.id = l.relation_id
WHERE q.outcome IS NOT NULL
"""

ORACLE_VOTES = """
CREATE VIEW oracle_votes AS
SELECT o.question, o.round, o.pair, o.text, o.head, o.tail, o.relation AS label,
       v.number AS vote, coalesce(r.name, v.proposed_name) AS relation, v.reversed,
       v.reasoning, v.failure
FROM oracle_labels o
JOIN votes v ON v.question_id = o.question
LEFT JOIN relations r ON r.id = v.relation_id
"""

STANDING_LABELS = """
CREATE VIEW standing_labels AS
WITH RECURSIVE meanings(id, target, flipped) AS (
    SELECT id, id, false FROM relations WHERE merged_into IS NULL
    UNION ALL
    SELECT r.id, m.target, r.merged_reversed <> m.flipped
    FROM relations r JOIN meanings m ON m.id = r.merged_into
)
SELECT p.given_id AS pair, p.text,
       substr(p.text, p.head_start + 1, p.head_end - p.head_start) AS head,
       substr(p.text, p.tail_start + 1, p.tail_end - p.tail_start) AS tail,
       coalesce(r.name, 'cluster_' || r.id) AS relation,
       l.reversed <> m.flipped AND r.id <> 0 AS reversed,
       l.bad_entity, l.source, l.author, l.agreement, l.round
FROM labels l
JOIN pairs p ON p.id = l.pair_id
JOIN meanings m ON m.id = l.relation_id
JOIN relations r ON r.id = m.target
WHERE l.id = (
    SELECT id FROM labels WHERE pair_id = l.pair_id AND withdrawn_by IS NULL
    ORDER BY source = 'person' DESC, id DESC LIMIT 1
)
"""

REVIEW_HISTORY = """
CREATE VIEW review_history AS
SELECT d.id AS decision, d.created_at, d.reviewer, d.kind, d.undoes, p.given_id AS pair, p.text,
       coalesce(r.name, 'cluster_' || r.id) AS relation, l.reversed, l.bad_entity,
       l.withdrawn_by
FROM decisions d
LEFT JOIN labels l ON l.decision_id = d.id
LEFT JOIN pairs p ON p.id = coalesce(l.pair_id, d.pair_id)
LEFT JOIN relations r ON r.id = l.relation_id
"""

ORACLE_REQUESTS = """
CREATE VIEW oracle_requests AS
SELECT r.id AS request, r.round, r.purpose, r.created_at,
       coalesce(r.cost_nanousd, r.reserved_nanousd) / 1e9 AS charged_usd,
       r.input_tokens, r.cached_tokens, r.output_tokens, r.error,
       p.body AS preamble, r.last_message, r.reply
FROM requests r
JOIN preambles p ON p.digest = r.preamble
"""


def upgrade() -> None:
    create_table(
        "account",
        {"id": sa.Integer, "budget_nanousd": sa.BigInteger, "charged_nanousd": sa.BigInteger},
        autoincrement=False,
        nullable=("budget_nanousd",),
    )
    create_table(
        "facts", {"name": sa.Text, "value": sa.JSON}, primary_key=("name",), nullable=("value",)
    )
    create_table("preambles", {"digest": sa.Text, "body": sa.JSON}, primary_key=("digest",))
    create_table(
        "relations",
        {
            "id": sa.Integer,
            "origin": sa.Text,
            "name": sa.Text,
            "definition": sa.Text,
            "merged_into": sa.Integer,
            "merged_reversed": sa.Boolean,
        },
        autoincrement=False,
        foreign_keys={"merged_into": "relations.id"},
        nullable=("name", "merged_into"),
    )
    create_table(
        "rounds",
        {
            "number": sa.Integer,
            "offer": sa.JSON(none_as_null=True),
            "summary": sa.JSON(none_as_null=True),
            "digest": sa.JSON(none_as_null=True),
            "figures": sa.JSON(none_as_null=True),
            "created_at": sa.DateTime(timezone=True),
            "finished_at": sa.DateTime(timezone=True),
        },
        primary_key=("number",),
        autoincrement=False,
        nullable=("offer", "summary", "digest", "figures", "finished_at"),
    )
    create_table(
        "pairs",
        {
            "id": sa.Integer,
            "part": sa.Text,
            "given_id": sa.Text,
            "same_as": sa.Integer,
            "text": sa.Text,
            "head_start": sa.Integer,
            "head_end": sa.Integer,
            "head_type": sa.Text,
            "head_entity": sa.Text,
            "tail_start": sa.Integer,
            "tail_end": sa.Integer,
            "tail_type": sa.Text,
            "tail_entity": sa.Text,
            "document": sa.Text,
            "document_offset": sa.BigInteger,
            "known_relation_id": sa.Integer,
            "known_reversed": sa.Boolean,
        },
        autoincrement=False,
        foreign_keys={"known_relation_id": "relations.id", "same_as": "pairs.id"},
        nullable=(
            "head_type",
            "head_entity",
            "tail_type",
            "tail_entity",
            "document",
            "document_offset",
            "known_relation_id",
            "known_reversed",
        ),
    )
    create_table(
        "decisions",
        {
            "id": sa.Integer,
            "reviewer": sa.Text,
            "kind": sa.Text,
            "pair_id": sa.Integer,
            "undoes": sa.Integer,
            "created_at": sa.DateTime(timezone=True),
        },
        foreign_keys={"pair_id": "pairs.id", "undoes": "decisions.id"},
        nullable=("pair_id", "undoes"),
        indexed=("reviewer", "pair_id", "undoes"),
    )
    create_table(
        "queue",
        {
            "pair_id": sa.Integer,
            "lane": sa.Text,
            "reason": sa.Text,
            "place": sa.Double,
            "done": sa.Boolean,
        },
        primary_key=("pair_id", "lane"),
        foreign_keys={"pair_id": "pairs.id"},
        sqlite_with_rowid=False,
    )
    op.create_index("ix_queue_lane_done_place_reason", "queue", ["lane", "done", "place", "reason"])
    create_table(
        "reviewers",
        {
            "name": sa.Text,
            "turn": sa.Integer,
            "pair_id": sa.Integer,
            "reason": sa.Text,
            "held_until": sa.DateTime(timezone=True),
        },
        primary_key=("name",),
        foreign_keys={"pair_id": "pairs.id"},
        nullable=("pair_id", "reason", "held_until"),
    )
    create_table(
        "relation_history",
        {
            "id": sa.Integer,
            "relation_id": sa.Integer,
            "round": sa.Integer,
            "name": sa.Text,
            "definition": sa.Text,
            "merged_into": sa.Integer,
            "merged_reversed": sa.Boolean,
            "author": sa.Text,
            "decision_id": sa.Integer,
            "created_at": sa.DateTime(timezone=True),
        },
        foreign_keys={
            "decision_id": "decisions.id",
            "merged_into": "relations.id",
            "relation_id": "relations.id",
        },
        nullable=("name", "merged_into", "author", "decision_id"),
    )
    create_table(
        "requests",
        {
            "id": sa.Integer,
            "key": sa.Text,
            "round": sa.Integer,
            "purpose": sa.Text,
            "reserved_nanousd": sa.BigInteger,
            "cost_nanousd": sa.BigInteger,
            "input_tokens": sa.Integer,
            "cached_tokens": sa.Integer,
            "output_tokens": sa.Integer,
            "error": sa.Text,
            "created_at": sa.DateTime(timezone=True),
            "settled_at": sa.DateTime(timezone=True),
            "preamble": sa.Text,
            "last_message": sa.JSON(none_as_null=True),
            "reply": sa.JSON(none_as_null=True),
        },
        foreign_keys={"preamble": "preambles.digest"},
        nullable=("cost_nanousd", "error", "settled_at", "last_message", "reply"),
        indexed=("key", "round"),
    )
    create_table(
        "predictions",
        {
            "round": sa.Integer,
            "pair_id": sa.Integer,
            "relation_id": sa.Integer,
            "reversed": sa.Boolean,
            "confidence": sa.Double,
        },
        primary_key=("round", "pair_id"),
        foreign_keys={
            "pair_id": "pairs.id",
            "relation_id": "relations.id",
            "round": "rounds.number",
        },
        sqlite_with_rowid=False,
    )
    create_table(
        "questions",
        {
            "id": sa.Integer,
            "round": sa.Integer,
            "pair_id": sa.Integer,
            "reason": sa.Text,
            "outcome": sa.Text,
        },
        foreign_keys={"pair_id": "pairs.id", "round": "rounds.number"},
        nullable=("outcome",),
        indexed=("pair_id",),
    )
    op.create_index("ix_questions_round_outcome", "questions", ["round", "outcome"])
    create_table(
        "sample",
        {"position": sa.Integer, "pair_id": sa.Integer, "round": sa.Integer},
        primary_key=("position",),
        autoincrement=False,
        foreign_keys={"pair_id": "pairs.id", "round": "rounds.number"},
    )
    create_table(
        "labels",
        {
            "id": sa.Integer,
            "pair_id": sa.Integer,
            "round": sa.Integer,
            "relation_id": sa.Integer,
            "reversed": sa.Boolean,
            "source": sa.Text,
            "author": sa.Text,
            "agreement": sa.Double,
            "bad_entity": sa.Boolean,
            "question_id": sa.Integer,
            "decision_id": sa.Integer,
            "withdrawn_by": sa.Integer,
            "created_at": sa.DateTime(timezone=True),
        },
        foreign_keys={
            "decision_id": "decisions.id",
            "withdrawn_by": "decisions.id",
            "pair_id": "pairs.id",
            "question_id": "questions.id",
            "relation_id": "relations.id",
        },
        nullable=("question_id", "decision_id", "withdrawn_by"),
        defaults={"bad_entity": sa.false()},
        indexed=("pair_id", "decision_id", "question_id"),
    )
    op.create_index("ix_labels_relation_id_source", "labels", ["relation_id", "source"])
    create_table(
        "votes",
        {
            "question_id": sa.Integer,
            "number": sa.Integer,
            "relation_id": sa.Integer,
            "proposed_name": sa.Text,
            "reversed": sa.Boolean,
            "reasoning": sa.Text,
            "failure": sa.Text,
        },
        primary_key=("question_id", "number"),
        foreign_keys={"question_id": "questions.id", "relation_id": "relations.id"},
        nullable=("relation_id", "proposed_name", "failure"),
    )
    op.execute("INSERT INTO account (id, charged_nanousd) VALUES (1, 0)")
    for view in (ORACLE_LABELS, ORACLE_VOTES, ORACLE_REQUESTS, STANDING_LABELS, REVIEW_HISTORY):
        op.execute(view)
