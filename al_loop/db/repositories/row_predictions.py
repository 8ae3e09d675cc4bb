"""Reads the predictions for a few rows, without reading those of the whole pool."""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import Connection, func, select

from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.db.repositories.rounds import PREDICTION_COLUMNS, fetch_predictions
from al_loop.db.schema import labels, pairs, predictions

_ROWS_PER_QUERY = 10_000  # SQLite accepts at most 32,766 parameters.


def read_row_predictions(
    connection: Connection, round_number: int, row_ids: Iterable[RowId]
) -> dict[RowId, Prediction]:
    """Return round `round_number`'s prediction for each of `row_ids` that has one."""
    query = select(*PREDICTION_COLUMNS).where(predictions.c.round == round_number)
    found: dict[RowId, Prediction] = {}
    for batch in batched(row_ids, _ROWS_PER_QUERY, strict=False):
        found |= fetch_predictions(connection, query.where(predictions.c.pair_id.in_(batch)))
    return found


def read_labelled_predictions(connection: Connection, round_number: int) -> dict[RowId, Prediction]:
    """Return a round's prediction for each pool row that has a label, even a withdrawn one."""
    query = (
        select(*PREDICTION_COLUMNS)
        .join_from(predictions, pairs)
        .where(predictions.c.round == round_number, pairs.c.part == "pool")
        .where(predictions.c.pair_id.in_(select(labels.c.pair_id)))
    )
    return fetch_predictions(connection, query)


def sum_pool_confidences(connection: Connection, round_number: int) -> tuple[int, float]:
    """Return the number of a round's pool predictions, and the sum of their confidences."""
    query = (
        select(func.count(), func.sum(predictions.c.confidence))
        .join_from(predictions, pairs)
        .where(predictions.c.round == round_number, pairs.c.part == "pool")
    )
    count, total = connection.execute(query).one()
    return count, total or 0.0
