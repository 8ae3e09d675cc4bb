"""Estimates the accuracy of a run's final labels from people's random audit. It reads no gold."""

from collections.abc import Mapping
from typing import Any

from al_loop.data.ids import RowId
from al_loop.data.labels import StoredLabel
from al_loop.db.database import Connection
from al_loop.db.repositories.final_labels import read_final_labels
from al_loop.db.repositories.labels import (
    get_effective_labels,
    get_input_labelled_row_ids,
    get_rows_labelled_before,
)
from al_loop.db.repositories.queries import get_sample_row_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.row_predictions import read_labelled_predictions, sum_pool_confidences
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.db.repositories.sampling import get_audit_labels, get_oracle_sample_labels
from al_loop.metrics.prediction_powered import AuditedPair, PoolStatistics, estimate_error_count
from al_loop.run_store.holdout import has_holdout


def estimate_label_accuracy(connection: Connection, round_number: int) -> dict[str, Any] | None:
    """Estimate the fraction of the pool's distinct pairs whose final label is correct.

    A person's label counts as correct. An audited pair is scored by the label that it would have
    without its review, so neither the review nor training on it inflates the estimate.

    Args:
        connection: A connection to the run's database.
        round_number: The round whose predictions complete the labels.

    Returns:
        `accuracy`, its 95% interval from `low` to `high`, the number of audited `pairs`, and
        `reviews_to_halve`. None if no audited pair has a held-out prediction.
    """
    if not (audit_labels := get_audit_labels(connection)):
        return None
    # The rows without a label count only through two sums, so they are not read.
    predictions = read_labelled_predictions(connection, round_number)
    row_count, confidence_sum = sum_pool_confidences(connection, round_number)
    reviews = get_effective_labels(connection, source="person")
    pool = {
        row_id: prediction
        for row_id, prediction in predictions.items()
        if not (row_id in reviews and reviews[row_id].bad_entity)
    }
    # A prediction that was trained on its person's label says nothing about the other pairs.
    trained = get_input_labelled_row_ids(connection)
    llm_labels: Mapping[RowId, StoredLabel] = get_oracle_sample_labels(connection)
    unrepresentative: set[RowId] = set()
    if not has_holdout(MANIFEST.read(connection)):
        trained |= get_effective_labels(
            connection, source="person", up_to_round=round_number
        ).keys()
        # The LLM's sample is trained on too, and makes up more of the audit than of the pool.
        unrepresentative = get_rows_labelled_before(connection, round_number + 1)
        unrepresentative &= set(get_sample_row_ids(connection))
        llm_labels = {}
    population = {row_id: pool[row_id] for row_id in pool if row_id not in trained}
    resolve = read_relation_schema(connection).resolve
    unreviewed_labels = read_final_labels(connection, round_number, population, use_reviews=False)

    def contradicts_model(label: StoredLabel, row_id: RowId) -> bool:
        return resolve(label.category) != resolve(pool[row_id].category)

    overrides = {
        row_id: final.category
        for row_id, final in unreviewed_labels.items()
        if final.category != resolve(pool[row_id].category)
    }
    disagreements = {
        row_id: contradicts_model(label, row_id)
        for row_id, label in llm_labels.items()
        if row_id in population
    }
    audit = [
        AuditedPair(
            1 - pool[row_id].confidence,
            contradicts_model(label, row_id),
            disagreements.get(row_id),
            overrides[row_id] != resolve(label.category) if row_id in overrides else None,
        )
        for row_id, label in audit_labels.items()
        if row_id in population and row_id not in unrepresentative
    ]
    if not audit:
        return None
    reviewed = reviews.keys() & population.keys()
    unlabelled_count = row_count - len(predictions)
    pool_size, population_size = len(pool) + unlabelled_count, len(population) + unlabelled_count
    confidence_sum -= sum(predictions[key].confidence for key in predictions.keys() - population)
    statistics = PoolStatistics(
        pair_count=population_size,
        mean_uncertainty=1 - confidence_sum / population_size,
        reviewed_count=len(reviewed),
        reviewed_error_count=sum(contradicts_model(reviews[row_id], row_id) for row_id in reviewed),
        override_uncertainties=[
            1 - pool[row_id].confidence for row_id in overrides if row_id not in reviewed
        ],
        llm_sample=[(1 - pool[row_id].confidence, flag) for row_id, flag in disagreements.items()],
    )
    estimate = estimate_error_count(audit, statistics)
    return {
        "accuracy": 1 - estimate.error_count / pool_size,
        "low": 1 - estimate.high / pool_size,
        "high": 1 - estimate.low / pool_size,
        "pairs": len(audit),
        "reviews_to_halve": estimate.reviews_to_halve,
    }
