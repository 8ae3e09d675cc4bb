"""Selects the queries that confirm or refute the relations that have no support yet."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from itertools import batched

import numpy as np

from al_loop.data.labels import TrainingLabel
from al_loop.query_strategies.base import Vectors
from al_loop.query_strategies.coverage import normalize_vectors

NEIGHBOURS_PER_LABEL = 3
MAX_QUERY_FRACTION = 0.2
_BATCH_SIZE = 256


def select_support_queries(
    labels: Sequence[TrainingLabel],
    compute_features: Callable[[], Vectors],
    excluded: Set[int],
    query_count: int,
) -> list[int]:
    """Return the nearest neighbours of `labels`, up to `MAX_QUERY_FRACTION` of `query_count`.

    A label has the same neighbours in every round, so a refuted relation costs no more queries.

    Args:
        labels: The labels whose relation has no support.
        compute_features: Returns [pool, dimensions]. It is called only if there are `labels`.
        excluded: The pool indices that are labelled or already selected.
        query_count: The number of queries that remain to be selected in the round.
    """
    max_count = int(MAX_QUERY_FRACTION * query_count)
    if not (labels and max_count):
        return []
    sizes = Counter(label.category.relation_id for label in labels)
    labels = sorted(labels, key=lambda x: (-x.agreement, -sizes[x.category.relation_id]))
    features = normalize_vectors(compute_features())
    ranks = range(min(NEIGHBOURS_PER_LABEL, len(features) - 1))
    neighbours = []
    for batch in batched((label.pool_index for label in labels), _BATCH_SIZE, strict=False):
        distances = -features[list(batch)] @ features.T
        distances[range(len(batch)), batch] = np.inf
        neighbours.append(np.argpartition(distances, list(ranks), axis=1)[:, ranks])
    # Every label's nearest neighbour comes before any label's second nearest.
    ordered = dict.fromkeys(np.concatenate(neighbours).T.ravel().tolist())
    return [index for index in ordered if index not in excluded][:max_count]
