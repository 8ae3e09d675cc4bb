"""Invalidates the labels that predate the split or the removal of a relation.

Such a label could mean either half, and training on it would undo the split. It is withdrawn,
and its pair gets priority in the review queue and in the next round.
"""

from collections.abc import Collection

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    delete,
    distinct,
    func,
    select,
    update,
)

from al_loop.data.ids import RowId
from al_loop.db.repositories.labels import BY_PERSON, LIVE, select_effective_label_id
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.review_queue import (
    NOT_UNDONE,
    ReviewItem,
    enqueue_items,
    update_completion,
)
from al_loop.db.repositories.rounds import get_next_round_number, read_candidate_relations
from al_loop.db.schema import decisions, labels, pairs, predictions, queue, relation_history

_IN_SPLIT_QUEUE = queue.c.lane == "split"


def _select_labelled_rows(
    relation_ids: Collection[int], *conditions: ColumnElement[bool]
) -> Select[int]:
    query = select(labels.c.pair_id).where(
        labels.c.relation_id.in_(relation_ids),
        labels.c.id == select_effective_label_id(labels.c.pair_id),
        *conditions,
    )
    return query.correlate(None)


def invalidate_labels(
    connection: Connection,
    relation_ids: Collection[int],
    decision_id: int,
    *conditions: ColumnElement[bool],
) -> set[RowId]:
    """Withdraw all labels of the pairs effectively labelled with `relation_ids`. Return them."""
    affected = _select_labelled_rows(relation_ids, *conditions)
    withdrawal = update(labels).where(labels.c.pair_id.in_(affected), LIVE)
    withdrawal = withdrawal.values(withdrawn_by=decision_id).returning(labels.c.pair_id)
    row_ids = set(connection.scalars(withdrawal))
    enqueue_items(connection, [ReviewItem(row_id, "split", decision_id) for row_id in row_ids])
    update_completion(connection, row_ids)
    return row_ids


def count_dependent_labels(connection: Connection, relation_ids: Collection[int]) -> dict[str, int]:
    """Count the pairs whose human label `invalidate_labels` would withdraw, by reviewer."""
    query = (
        select(labels.c.author, func.count(distinct(labels.c.pair_id)))
        .where(labels.c.pair_id.in_(_select_labelled_rows(relation_ids)), BY_PERSON, LIVE)
        .group_by(labels.c.author)
    )
    return dict(connection.execute(query.order_by(labels.c.author)).all())


def enqueue_relation_members(
    connection: Connection,
    relation_ids: Collection[int],
    decision_id: int,
    max_count: int | None = None,
) -> int:
    """Queue the unlabelled pairs predicted as `relation_ids`, and return their number."""
    any_label = select(labels.c.id).where(labels.c.pair_id == pairs.c.id)
    members = (
        select(predictions.c.pair_id)
        .join(pairs)
        .where(predictions.c.round == get_next_round_number(connection) - 1, pairs.c.part == "pool")
        .where(predictions.c.relation_id.in_(relation_ids))
        .where(~any_label.where(LIVE | (labels.c.withdrawn_by == decision_id)).exists())
        # Knuth's multiplicative hash gives a deterministic sample of the whole pool.
        .order_by(pairs.c.id.cast(BigInteger) * 2654435761 % 2**32)
    )
    row_ids = connection.scalars(members.limit(max_count)).all()
    enqueue_items(connection, [ReviewItem(row_id, "split", decision_id) for row_id in row_ids])
    return len(row_ids)


def get_pairs_to_relabel(connection: Connection) -> set[RowId]:
    """Return the pairs that still need a new label after a split or a removal."""
    return set(connection.scalars(select(queue.c.pair_id).where(_IN_SPLIT_QUEUE, ~queue.c.done)))


def delete_split_items(connection: Connection, decision_id: int) -> None:
    connection.execute(delete(queue).where(_IN_SPLIT_QUEUE, queue.c.place == decision_id))


def delete_relabelled_items(connection: Connection) -> None:
    """Remove the pairs that have a label again from the split queue."""
    connection.execute(
        delete(queue).where(
            _IN_SPLIT_QUEUE, select_effective_label_id(queue.c.pair_id).is_not(None)
        )
    )


def invalidate_late_labels(connection: Connection, round_number: int) -> None:
    """Withdraw oracle labels that answer prompts from before a split or a removal."""
    candidate_ids = [
        entry["id"] for entry in read_candidate_relations(connection, round_number) or ()
    ]
    changes = (
        select(decisions.c.id)
        .join(relation_history, decisions.c.id == relation_history.c.decision_id)
        .where(NOT_UNDONE, relation_history.c.round == round_number)
    )
    # A split's first entry in the history has the new relation merged into the old one.
    splits = changes.add_columns(relation_history.c.merged_into).where(
        decisions.c.kind == "split",
        relation_history.c.merged_into.is_not(None),
        relation_history.c.relation_id.not_in(candidate_ids),
    )
    removals = changes.add_columns(relation_history.c.relation_id).where(
        decisions.c.kind == "remove_relation"
    )
    schema = read_relation_schema(connection)
    for decision_id, relation_id in connection.execute(splits.union_all(removals)).all():
        # No id resolves to a removed relation, whose own id resolves to "no relation".
        relation_ids = schema.get_merged_ids(relation_id) or [relation_id]
        invalidate_labels(
            connection, relation_ids, decision_id, ~BY_PERSON, labels.c.round == round_number
        )
