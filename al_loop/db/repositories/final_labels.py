"""Stores each round's inferences about the oracle's labels, and reads the final labels.

An inference refers to one label, so it stops applying when that label is withdrawn or replaced.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, and_, delete, select

from al_loop.data.ids import RowId
from al_loop.data.labels import FinalLabel, Prediction, choose_final_label
from al_loop.db.repositories.labels import BY_PERSON, LIVE, get_effective_labels
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import fetch_predictions
from al_loop.db.schema import inferred_labels, labels
from al_loop.db.schema import predictions as predictions_table
from al_loop.db.statements import insert_rows

INFERENCE_COLUMNS = inferred_labels.c["relation_id", "reversed", "confidence"]
INFERENCE_JOIN = and_(
    inferred_labels.c.round == predictions_table.c.round, inferred_labels.c.label_id == labels.c.id
)
"""Joins a pair's prediction and effective label to their inference. A person's label has none."""


def add_inferred_labels(
    connection: Connection, round_number: int, inferences: Iterable[tuple[RowId, Prediction]]
) -> None:
    """Store the inference about each pair's latest oracle label, unless that has been withdrawn."""
    by_row_id = dict(inferences)
    query = select(labels.c.pair_id, labels.c.id).where(
        labels.c.pair_id.in_(by_row_id), LIVE, ~BY_PERSON
    )
    label_ids = dict(connection.execute(query.order_by(labels.c.id)).all())
    rows = [
        {
            "round": round_number,
            "label_id": label_ids[row_id],
            "relation_id": category.relation_id,
            "reversed": category.reversed,
            "confidence": confidence,
        }
        for row_id, (category, confidence) in by_row_id.items()
        if row_id in label_ids
    ]
    insert_rows(connection, inferred_labels, rows)


def delete_inferred_labels(connection: Connection, round_number: int) -> None:
    connection.execute(delete(inferred_labels).where(inferred_labels.c.round == round_number))


def read_inferred_labels(connection: Connection, round_number: int) -> dict[RowId, Prediction]:
    """Return a round's inferences about the oracle labels that have not been withdrawn."""
    query = (
        select(labels.c.pair_id, *INFERENCE_COLUMNS)
        .join_from(inferred_labels, labels)
        .where(inferred_labels.c.round == round_number, LIVE)
    )
    return fetch_predictions(connection, query)


def read_final_labels(
    connection: Connection,
    round_number: int,
    predictions: Mapping[RowId, Prediction],
    *,
    use_reviews: bool = True,
) -> dict[RowId, FinalLabel]:
    """Return the final label of each row of `predictions`, which round `round_number` made.

    Without `use_reviews`, each pair has the label that it would have if no person had labelled it.
    """
    schema = read_relation_schema(connection)
    stored = get_effective_labels(connection, source=None if use_reviews else "oracle")
    inferred = read_inferred_labels(connection, round_number)
    return {
        row_id: choose_final_label(stored.get(row_id), prediction, schema, inferred.get(row_id))
        for row_id, prediction in predictions.items()
    }
