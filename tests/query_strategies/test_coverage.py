import numpy as np
import pytest

from al_loop.active_learning.support_queries import select_support_queries
from al_loop.data.labels import TrainingLabel
from al_loop.data.relation import DirectedRelation
from al_loop.query_strategies import coverage
from al_loop.query_strategies.base import QueryContext

REGION_SIZE = 25
NOISE = np.random.default_rng(0).normal(0, 0.02, (4 * REGION_SIZE, 4))
VECTORS = np.float32(np.eye(4).repeat(REGION_SIZE, axis=0) + NOISE)


def select_pairs(region_confidence, count, labelled=(), coverage_factors=1.0):
    probabilities = np.float32(region_confidence).repeat(REGION_SIZE)[:, None]
    indices, rng = np.delete(np.arange(len(VECTORS)), list(labelled)), np.random.default_rng(0)
    context = QueryContext([], indices, {}, probabilities, rng, lambda: VECTORS, coverage_factors)
    return coverage.select_covering_pairs(context, count)


def get_regions(indices):
    return [index // REGION_SIZE for index in indices]


def test_queries_are_distinct_and_least_confident_first():
    assert get_regions(select_pairs([0.7, 0.5, 0.8, 0.6], 4)) == [1, 3, 0, 2]


def test_labelled_region_is_selected_last():
    assert get_regions(select_pairs([0.7, 0.5, 0.8, 0.6], 4, labelled=[30])) == [3, 0, 2, 1]


def test_coverage_factor_lowers_confidence():
    factors = np.float32([1, 1, 0.8, 1]).repeat(REGION_SIZE)
    assert get_regions(select_pairs([0.9, 0.9, 1, 0.9], 1, coverage_factors=factors)) == [2]


def test_large_pool_is_selected_in_batches_without_repeats(monkeypatch):
    monkeypatch.setattr(coverage, "_SAMPLE_SIZE", 20)
    monkeypatch.setattr(coverage, "_BATCH_SIZE", 7)
    selected = select_pairs([0.7, 0.5, 1, 0.6], 200, labelled=[0])
    assert sorted(selected) == list(range(1, 100))


def test_reviews_cover_confident_regions_then_add_least_confident_pairs():
    confidence, rng = np.linspace(1, 0, 100, dtype=np.float32), np.random.default_rng(0)
    first = coverage.select_reviews(confidence, VECTORS, set(), 4, rng)
    assert sorted(get_regions(first)) == [0, 1, 2, 3]
    later = coverage.select_reviews(confidence, VECTORS, set(range(51)), 200, rng)
    assert later[0] == 99
    assert sorted(later) == list(range(51, 100))


@pytest.mark.parametrize(
    ("excluded", "query_count", "expected"),
    [((), 100, [4, 2, 1]), ([4], 100, [2, 1]), ((), 5, [4]), ([1, 2, 4], 100, [])],
)
def test_support_queries_are_the_same_nearest_neighbours(excluded, query_count, expected):
    angles = np.float32([0, 0.7, 0.8, 1, 1.1, 2])
    features = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    labels = [TrainingLabel(3, DirectedRelation(9))]
    assert select_support_queries(labels, lambda: features, {3, *excluded}, query_count) == expected
