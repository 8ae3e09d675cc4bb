"""Selects pairs that are similar neither to one another nor to the labelled pairs.

This is greedy facility location, weighted by uncertainty (uncertainty herding, Bae et al., 2025).
"""

import heapq
from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from al_loop.query_strategies.base import QueryContext, Vectors

type Scores = NDArray[np.float32]

# Two unit vectors have the similarity exp((cosine - 1) / _BANDWIDTH).
_BANDWIDTH = 0.25
# Each batch is selected from a sample of the pool, which bounds the similarity matrix to 36 MB.
_SAMPLE_SIZE, _BATCH_SIZE = 3000, 1000
_MIN_UNCERTAINTY = 1e-6
# A pair's gain is multiplied by its own uncertainty to this power.
_QUERY_EXPONENT = 0.5
# After the initial reviews, one review in each period goes to the least confident pair.
_INITIAL_REVIEW_COUNT, _UNCERTAIN_REVIEW_PERIOD = 50, 3


def select_covering_pairs(context: QueryContext, count: int) -> list[int]:
    """Select the pairs that are similar to the most uncertainty that no label is near."""
    uncertainty = (1 - context.confidence).clip(min=_MIN_UNCERTAINTY)
    is_available = np.zeros(len(uncertainty), dtype=bool)
    is_available[context.unlabelled_indices] = True
    gain_factors = uncertainty**_QUERY_EXPONENT
    return _select_in_batches(
        context.vectors, uncertainty, gain_factors, is_available, count, context.rng
    )


def select_reviews(
    confidence: Scores, vectors: Vectors, reviewed: Set[int], count: int, rng: np.random.Generator
) -> list[int]:
    """Order up to `count` pool indices for the review queue.

    Most cover the pool regardless of confidence, since only those find the errors that the oracle
    and the model share. The others are the least confident, which a review most often corrects.

    Args:
        confidence: [pool]. The confidence of the final labels.
        vectors: [pool, dimensions].
        reviewed: The indices that a person has labelled.
        count: The maximum number of indices.
        rng: Samples a large pool.
    """
    ones, is_available = np.ones_like(confidence), np.ones(len(confidence), dtype=bool)
    is_available[list(reviewed)] = False
    covering = iter(_select_in_batches(vectors, ones, ones, is_available.copy(), count, rng))
    uncertain = iter(np.argsort(confidence, kind="stable").tolist())
    selected = []
    for rank in range(len(reviewed), min(len(reviewed) + count, len(confidence))):
        use_uncertain = rank >= _INITIAL_REVIEW_COUNT and rank % _UNCERTAIN_REVIEW_PERIOD == 0
        index = next(i for i in (uncertain if use_uncertain else covering) if is_available[i])
        is_available[index] = False
        selected.append(index)
    return selected


def normalize_vectors(vectors: Vectors) -> Vectors:
    """Scale each row of `vectors` to unit length. A zero row is unchanged."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))


def _select_in_batches(
    vectors: Vectors,
    weights: Scores,
    gain_factors: Scores,
    is_available: NDArray[np.bool_],
    count: int,
    rng: np.random.Generator,
) -> list[int]:
    """Select up to `count` indices, and clear them in `is_available`."""
    vectors = normalize_vectors(vectors)
    selected: list[int] = []
    while len(selected) < count and is_available.any():
        sample, sample_weights = _sample_by_priority(np.flatnonzero(is_available), weights, rng)
        points, labelled = vectors[sample], vectors[~is_available]
        coverage = np.zeros(len(sample), dtype=np.float32)
        for start in range(0, len(labelled), _SAMPLE_SIZE):
            similarity = _compute_similarity(points, labelled[start : start + _SAMPLE_SIZE])
            coverage = np.maximum(coverage, similarity.max(axis=1))
        rows = _maximize_coverage(
            _compute_similarity(points, points),
            coverage,
            sample_weights,
            gain_factors[sample],
            min(count - len(selected), _BATCH_SIZE),
        )
        is_available[sample[rows]] = False
        selected += sample[rows].tolist()
    return selected


def _sample_by_priority(
    indices: NDArray[np.intp], weights: Scores, rng: np.random.Generator
) -> tuple[NDArray[np.intp], Scores]:
    """Return a sample, and weights whose sums are unbiased (Duffield et al., 2007)."""
    if len(indices) <= _SAMPLE_SIZE:
        return indices, weights[indices]
    priorities = weights[indices] / (1 - rng.random(len(indices)))
    order = np.argsort(-priorities)
    sample = indices[order[:_SAMPLE_SIZE]]
    return sample, weights[sample].clip(min=float(priorities[order[_SAMPLE_SIZE]]))


def _compute_similarity(first: Vectors, second: Vectors) -> Scores:
    return np.asarray(np.exp((first @ second.T - 1) / _BANDWIDTH))


def _maximize_coverage(
    similarity: Scores, coverage: Scores, weights: Scores, gain_factors: Scores, count: int
) -> list[int]:
    """Greedily select the rows that increase `weights @ coverage` most.

    `coverage` is each row's highest similarity to a labelled or selected pair. A gain can only
    decrease as coverage increases, so only the row at the top of the heap is recomputed.
    """

    def compute_heap_entry(row: int) -> tuple[float, int]:
        gain = np.maximum(similarity[row] - coverage, 0) @ weights
        return -float(gain_factors[row] * gain), row

    heap = sorted(map(compute_heap_entry, range(len(similarity))))
    rows: list[int] = []
    while heap and len(rows) < count:
        entry = compute_heap_entry(heapq.heappop(heap)[1])
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            rows.append(entry[1])
            np.maximum(coverage, similarity[entry[1]], out=coverage)
    return rows
