"""Separates two relations again, when a merge is undone after a round was trained on it.

Such a round's weights have one column for both relations, and so do its stored predictions.
"""

from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select, update

from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import (
    get_next_round_number,
    read_relation_statistics,
    write_relation_statistics,
)
from al_loop.db.schema import (
    decisions,
    inferred_labels,
    labels,
    pairs,
    predictions,
    relation_history,
)

MERGE_KINDS = ("merge", "remove_relation")
"""A removed relation is stored as merged into "no relation"."""


class Merge(NamedTuple):
    """A merge, and the first round that could be trained on it."""

    source_id: int
    target_id: int
    round_number: int


def get_base_round(connection: Connection, round_number: int) -> int:
    """Return the last round before `round_number` whose weights contain no undone merge."""
    merge, undo = relation_history.alias("merge_entry"), relation_history.alias("undo_entry")
    undo_decision = decisions.alias("undo_decision")
    query = (
        select(merge.c.round, undo.c.round)
        .join_from(merge, decisions, decisions.c.id == merge.c.decision_id)
        .join(undo_decision, undo_decision.c.undoes == decisions.c.id)
        .join(undo, undo.c.decision_id == undo_decision.c.id)
        .where(decisions.c.kind.in_(MERGE_KINDS))
    )
    merged_rounds = {n for first, end in connection.execute(query) for n in range(first, end)}
    return max(set(range(round_number)) - merged_rounds)


def restore_predictions(connection: Connection, merge: Merge) -> bool:
    """Return the source's pairs to it in the last round, after `merge` has been undone.

    Returns:
        Whether a round was trained on the merge. If not, nothing changes.
    """
    last_round = get_next_round_number(connection) - 1
    if last_round < merge.round_number:
        return False
    schema = read_relation_schema(connection)
    source_ids = schema.get_merged_ids(merge.source_id)
    target_ids = schema.get_merged_ids(schema.resolve_id(merge.target_id))
    source_label_ids = select(labels.c.id).where(labels.c.relation_id.in_(source_ids))
    connection.execute(
        delete(inferred_labels)
        .where(inferred_labels.c.round == last_round, inferred_labels.c.relation_id.in_(target_ids))
        .where(inferred_labels.c.label_id.in_(source_label_ids))
    )
    base_round = get_base_round(connection, merge.round_number)
    for table, key in ((predictions, "pair_id"), (inferred_labels, "label_id")):
        earlier = table.alias("earlier")
        connection.execute(
            update(table)
            .where(table.c.round == last_round, table.c.relation_id.in_(target_ids))
            .where(earlier.c.round == base_round, earlier.c.relation_id.in_(source_ids))
            .where(earlier.c[key] == table.c[key])
            .values({name: earlier.c[name] for name in ("relation_id", "reversed", "confidence")})
        )
    _recount_sizes(connection, last_round)
    return True


def _recount_sizes(connection: Connection, round_number: int) -> None:
    query = (
        select(predictions.c.relation_id, func.count())
        .join(pairs)
        .where(predictions.c.round == round_number, pairs.c.part == "pool")
        .group_by(predictions.c.relation_id)
    )
    sizes = list(map(list, connection.execute(query)))
    statistics = read_relation_statistics(connection, round_number) | {"sizes": sizes}
    write_relation_statistics(connection, round_number, statistics)
