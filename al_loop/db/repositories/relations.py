"""Stores relations, their names and merges, and the history of changes to them."""

from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from al_loop.data.relation import NO_RELATION_ID
from al_loop.data.relation_schema import RelationSchema, StoredRelation
from al_loop.db.schema import relation_history, relations

_CURRENT_RELATIONS = select(relations).order_by(relations.c.id)
_SCHEMA_VERSION = select(func.max(relation_history.c.id))
_HISTORY = select(
    *relations.c["id", "origin"],
    *relation_history.c["name", "definition", "merged_into", "merged_reversed"],
).join_from(relation_history, relations, relation_history.c.relation_id == relations.c.id)


class RelationChange(NamedTuple):
    """A relation before and after a decision. `before` is None if the decision created it.

    `version` is the schema version that the change produced.
    """

    before: StoredRelation | None
    after: StoredRelation
    round_number: int
    version: int


def read_relation_schema(connection: Connection, after_round: int | None = None) -> RelationSchema:
    """Return the current relations, or their state at the end of round `after_round`."""
    query = _CURRENT_RELATIONS
    if after_round is not None:
        query = _HISTORY.where(relation_history.c.round <= after_round).order_by(
            relation_history.c.id
        )
    return RelationSchema(StoredRelation(*row) for row in connection.execute(query))


def get_next_relation_id(connection: Connection) -> int:
    """Return an id that no relation has ever had."""
    max_id = connection.scalar(select(func.max(relations.c.id)))
    return NO_RELATION_ID if max_id is None else int(max_id) + 1


def save_relation(
    connection: Connection,
    relation: StoredRelation,
    round_number: int,
    author: str | None = None,
    decision_id: int | None = None,
) -> None:
    """Insert or update `relation`, and append its new state to the history."""
    row = asdict(relation)
    del row["id"]  # Assigning the id makes SQLite scan every table that references it.
    if not connection.execute(update(relations).where(relations.c.id == relation.id), row).rowcount:
        connection.execute(insert(relations), row | {"id": relation.id})
    del row["origin"]
    change = {"relation_id": relation.id, "round": round_number, "author": author}
    connection.execute(insert(relation_history), row | change | {"decision_id": decision_id})


def get_relation_name_history(connection: Connection) -> list[tuple[str | None, int]]:
    """Return the name and the relation id of each history entry, oldest first."""
    query = select(*relation_history.c["name", "relation_id"]).order_by(relation_history.c.id)
    return list(connection.execute(query))


def get_schema_version(connection: Connection) -> int:
    """Return a number that increases whenever a relation is added or changed."""
    return connection.scalar(_SCHEMA_VERSION) or 0


def get_relation_changes(connection: Connection, decision_id: int) -> list[RelationChange]:
    """Return the last change that `decision_id` made to each relation, highest id first."""
    history = relation_history.c
    entries = (
        select(history.relation_id, func.max(history.id), func.max(history.round))
        .where(history.decision_id == decision_id)
        .group_by(history.relation_id)
        .order_by(history.relation_id.desc())
    )
    changes = []
    for relation_id, entry_id, round_number in connection.execute(entries).all():
        query = _HISTORY.where(history.relation_id == relation_id, history.id <= entry_id)
        rows = connection.execute(query.order_by(history.id.desc()).limit(2))
        after, *earlier = (StoredRelation(*row) for row in rows)
        before = earlier[0] if earlier else None
        changes.append(RelationChange(before, after, round_number, entry_id))
    return changes
