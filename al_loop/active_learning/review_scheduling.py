"""Fills the review queue, in order of priority."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from al_loop.active_learning.model_manager import ModelManager
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.queries import get_failed_query_outcomes, get_sample_row_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.review_queue import (
    ReviewItem,
    delete_items,
    enqueue_items,
    get_audited_row_ids,
)
from al_loop.db.repositories.splits import delete_relabelled_items
from al_loop.query_strategies.coverage import select_reviews
from al_loop.utils.sampling import draw_sample

MIN_AUDIT_SAMPLE_SIZE = 1000
# Halving the accuracy's interval takes four times the audited pairs, so the queue holds more.
AUDIT_GROWTH_FACTOR = 5
MAX_UNCERTAIN_ITEMS = 1000
MAX_INFORMATIVE_ITEMS, MAX_INFORMATIVE_FRACTION = 500, 0.2


def enqueue_oracle_labels(
    database: Database, predictions: Mapping[RowId, Prediction] | None = None
) -> None:
    """Enqueue the oracle's answers. `predictions` come from a model trained on those answers."""
    with database.read() as connection:
        items = list(_iter_answer_items(connection, predictions))
    database.write_in_batches(enqueue_items, items)
    with database.write(durable=False) as connection:
        delete_relabelled_items(connection)


def select_informative_reviews(
    database: Database,
    manager: ModelManager,
    round_number: int,
    predictions: Mapping[RowId, Prediction],
) -> list[RowId]:
    """Return the pairs whose review should change the most labels, in order of priority.

    `predictions` has the confidence of each final label. It requires held-out predictions, so the
    result is empty for a classifier without them.
    """
    if not manager.predict_pool(round_number).is_held_out:
        return []
    pool = list(manager.pool)
    reviewed = database.fetch(get_effective_labels, source="person")
    indices = select_reviews(
        np.array([predictions[row_id].confidence for row_id in pool], dtype=np.float32),
        manager.load_round_model(round_number).compute_pool_vectors(),
        {index for index, row_id in enumerate(pool) if row_id in reviewed},
        min(MAX_INFORMATIVE_ITEMS, int(MAX_INFORMATIVE_FRACTION * len(pool))),
        np.random.default_rng([manager.seed, round_number]),
    )
    return [pool[index] for index in indices]


def refresh_review_queue(
    database: Database,
    pool: Sequence[RowId],
    predictions: Mapping[RowId, Prediction],
    seed: int,
    informative: Sequence[RowId] = (),
) -> None:
    """Rebuild the review queue from a round's `predictions`, with `informative` pairs first."""
    with database.read() as connection:
        answered = {*get_effective_labels(connection), *get_failed_query_outcomes(connection)}
    uncertain = heapq.nsmallest(
        MAX_UNCERTAIN_ITEMS,
        ((predictions[row_id].confidence, row_id) for row_id in pool if row_id not in answered),
    )
    with database.write(durable=False) as connection:
        delete_items(connection, "asked", "informative", "unsure")
        enqueue_items(
            connection,
            [ReviewItem(row_id, "unsure", confidence) for confidence, row_id in uncertain],
        )
        enqueue_audit_sample(connection, pool, seed)
    enqueue_oracle_labels(database, predictions)
    # The main queue has one item for each pair, so these replace any that were enqueued above.
    items = [
        ReviewItem(row_id, "informative", rank / len(informative))
        for rank, row_id in enumerate(informative)
    ]
    database.write_in_batches(enqueue_items, items)


def enqueue_audit_sample(connection: Connection, pool: Sequence[RowId], seed: int) -> None:
    """Enqueue the oracle's random sample, extended to at least `MIN_AUDIT_SAMPLE_SIZE` pairs."""
    audited_count = len(get_audited_row_ids(connection))
    sample_size = len(get_sample_row_ids(connection))
    size = max(MIN_AUDIT_SAMPLE_SIZE, sample_size, AUDIT_GROWTH_FACTOR * audited_count)
    sample = enumerate(draw_sample(len(pool), size, seed))
    delete_items(connection, "audit")
    enqueue_items(
        connection, [ReviewItem(pool[index], "audit", rank / size) for rank, index in sample]
    )


def _iter_answer_items(
    connection: Connection, predictions: Mapping[RowId, Prediction] | None
) -> Iterator[ReviewItem]:
    relation_schema, labels = read_relation_schema(connection), get_effective_labels(connection)
    for row_id, outcome in get_failed_query_outcomes(connection).items():
        yield ReviewItem(row_id, outcome)
    for row_id, label in labels.items():
        if label.source == "person":
            continue
        if label.agreement < 1:
            yield ReviewItem(row_id, "divided", label.agreement)
        elif predictions:
            category, confidence = predictions[row_id]
            if relation_schema.resolve(category) != relation_schema.resolve(label.category):
                yield ReviewItem(row_id, "disputed", 1 - confidence)
            else:
                yield ReviewItem(row_id, "routine", confidence)
