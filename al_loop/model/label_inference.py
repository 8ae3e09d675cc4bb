"""Combines held-out predictions with labels, and decides which relations have support."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from al_loop.data.ids import PoolIndex
from al_loop.data.labels import Prediction, TrainingLabel
from al_loop.data.predictions import Predictions
from al_loop.data.relation import NO_RELATION_ID
from al_loop.data.relation_schema import RelationOrigin, RelationSchema
from al_loop.model.label_noise import estimate_label_noise

MIN_SUPPORTING_LABELS = 3
# A relation is common if it has this many pairs, or this fraction of a smaller pool.
_COMMON_PAIR_COUNT, _COMMON_POOL_FRACTION = 20, 0.01
# One pair with this posterior probability shows that a known relation occurs in the pool.
_MIN_KNOWN_CONFIDENCE = 0.9
_MIN_UNIFORM_PROBABILITY = 1e-6


@dataclass(frozen=True)
class LabelInference:
    """The result of `infer_labels`.

    Attributes:
        inferred_labels: For each pair that the oracle labelled, the most probable supported
            category and its posterior probability. A person's label of that pair is not used.
        unsupported_ids: The relations that the oracle added, and that have no support.
        absent_ids: The known relations that have no support in the pool.
    """

    inferred_labels: dict[PoolIndex, Prediction]
    unsupported_ids: set[int]
    absent_ids: set[int]


def infer_labels(
    predictions: Predictions,
    labels: Sequence[TrainingLabel],
    schema: RelationSchema,
    constrain: Callable[[Predictions, Sequence[PoolIndex]], Predictions] | None = None,
) -> LabelInference:
    """Apply Bayes' rule to the pool's `predictions` and `labels`, which `schema` has resolved.

    The result is empty unless `predictions.is_held_out` and the oracle has labelled a pair.
    `constrain` maps the posteriors of some pool indices to a closed schema.
    """
    votes = {row: vote for row, label in enumerate(labels) if (vote := label.get_oracle_vote())}
    if not (predictions.is_held_out and votes):
        return LabelInference({}, set(), set())
    labelled = [label.category for label in labels] + [category for category, _ in votes.values()]
    categories = list(dict.fromkeys([*predictions.categories, *labelled]))
    relation_ids = np.array([category.relation_id for category in categories])
    indices = [label.pool_index for label in labels]
    posteriors = _compute_priors(predictions, len(categories))
    priors = posteriors[indices]
    noise = estimate_label_noise(labels, Predictions(categories, priors))

    # With few examples of a relation, a held-out prediction is no evidence against its labels.
    declared_ids = _get_resolved_ids(schema, "user", "person")
    rare_ids = declared_ids - _find_common_relations(relation_ids[posteriors.argmax(axis=1)])
    for row, (category, agreement) in votes.items():
        if category.relation_id in rare_ids and agreement == 1:
            priors[row, categories.index(category)] = priors[row].max()
    posteriors[indices] = _normalize_rows(priors * noise.likelihoods)

    best_ids = relation_ids[posteriors.argmax(axis=1)]
    known_ids = _get_resolved_ids(schema, "known")
    supported_ids = (
        {NO_RELATION_ID, *declared_ids, *_get_resolved_ids(schema, "cluster")}
        | _find_labelled_relations(labels, best_ids)
        | _find_common_relations(best_ids)
        | known_ids.intersection(best_ids[posteriors.max(axis=1) >= _MIN_KNOWN_CONFIDENCE].tolist())
    )
    unreviewed = _normalize_rows(priors * noise.oracle_likelihoods)
    if constrain:
        constrained = constrain(Predictions(categories, unreviewed.astype(np.float32)), indices)
        categories, unreviewed = constrained.categories, constrained.probabilities.astype(float)
    elif (is_supported := np.isin(relation_ids, list(supported_ids))).any():
        unreviewed[:, ~is_supported] = -1
    inferred = {
        indices[row]: Prediction(categories[unreviewed[row].argmax()], float(unreviewed[row].max()))
        for row in votes
    }
    unsupported_ids = _get_resolved_ids(schema, "oracle") - supported_ids - known_ids
    return LabelInference(inferred, unsupported_ids, known_ids - supported_ids)


def _compute_priors(predictions: Predictions, column_count: int) -> NDArray[np.float32]:
    """Pad `predictions` to `column_count`, and spread what coverage removes over all columns."""
    factors = predictions.coverage_factors[:, None]
    padding = ((0, 0), (0, column_count - len(predictions.categories)))
    uniform = (1 - factors).clip(min=_MIN_UNIFORM_PROBABILITY) / column_count
    return np.asarray(np.pad(predictions.probabilities * factors, padding) + uniform)


def _normalize_rows(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(values / values.sum(axis=1, keepdims=True))


def _get_resolved_ids(schema: RelationSchema, *origins: RelationOrigin) -> set[int]:
    """Return the ids that the relations with one of `origins` resolve to."""
    return {schema.resolve_id(relation.id) for relation in schema if relation.origin in origins}


def _find_labelled_relations(
    labels: Sequence[TrainingLabel], best_ids: NDArray[np.int64]
) -> Set[int]:
    """Return the relations with a trusted label, or enough labels that agree with `best_ids`."""
    counts: Counter[int] = Counter()
    for label in labels:
        if (relation_id := label.category.relation_id) == best_ids[label.pool_index]:
            counts[relation_id] += MIN_SUPPORTING_LABELS if label.trusted else 1
    return {key for key, count in counts.items() if count >= MIN_SUPPORTING_LABELS}


def _find_common_relations(relation_ids: NDArray[np.int64]) -> set[int]:
    """Return the common values of `relation_ids`, which has one id for each pool pair."""
    threshold = np.clip(
        _COMMON_POOL_FRACTION * len(relation_ids), MIN_SUPPORTING_LABELS, _COMMON_PAIR_COUNT
    )
    return {key for key, count in Counter(relation_ids.tolist()).items() if count >= threshold}
