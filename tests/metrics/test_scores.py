from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.metrics.scores import (
    compute_calibration_error,
    compute_clustering_scores,
    compute_scores,
)


def score_labels(predicted, gold, confidence=None):
    """Score two strings of names, where `a|b` is a pair with two gold names and `?` has none."""
    gold = [() if names == "?" else tuple(names.split("|")) for names in gold.split()]
    return compute_scores(predicted.split(), confidence or [1.0] * len(gold), gold)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_b3_equals_pairwise_definition(items):
    def compute_mean_fraction(side):
        return fmean(items.count(a) / sum(a[side] == b[side] for b in items) for a in items)

    result = compute_clustering_scores(*zip(*items, strict=True))
    precision, recall = compute_mean_fraction(0), compute_mean_fraction(1)
    assert (result["b3_precision"], result["b3_recall"]) == pytest.approx((precision, recall))
    assert result["b3"] == pytest.approx(2 * precision * recall / (precision + recall))


def test_any_of_multiple_gold_relations_is_correct():
    result = score_labels("a a b b", "b|a a b a|b")
    assert [result[name] for name in ("b3", "v_measure", "ari", "accuracy")] == [1, 1, 1, 1]


def test_accuracy_compares_normalized_names():
    assert score_labels("Born_In Born_In x", "diedIn diedIn born-in")["accuracy"] == 0
    assert score_labels("Died_In Died_In x", "diedIn diedIn born-in")["accuracy"] == pytest.approx(
        2 / 3
    )


def test_named_relation_is_not_matched_with_unused_gold_name():
    result = score_labels("a x x x", "a b b b")
    assert (result["accuracy"], result["micro_f1"], result["ece"]) == (0.25, 0.25, 0.75)
    assert (result["matched_accuracy"], result["matched_micro_f1"]) == (None, None)
    assert score_labels("x x cluster_1", "a a b")["matched_accuracy"] == pytest.approx(1 / 3)


def test_unnamed_clusters_are_matched_one_to_one_in_separate_scores():
    result = score_labels("cluster_1 cluster_1 cluster_2 cluster_3", "a a a b")
    for part in (result, *result["thresholds"]):
        assert (part["accuracy"], part["micro_f1"]) == (0, 0)
        assert (part["matched_accuracy"], part["matched_micro_f1"]) == (0.75, 0.75)
    assert result["ece"] == 0.25
    assert score_labels("a cluster_1", "a a")["matched_accuracy"] == 0.5


@given(st.lists(st.tuples(st.sampled_from(["a", "x", "cluster_1"]), st.sampled_from("abc"))))
def test_accuracy_equals_fraction_of_equal_names(items):
    predicted, gold = zip(("a", "a"), *items, strict=True)
    expected = fmean(map(str.__eq__, predicted, gold, strict=True))
    assert score_labels(" ".join(predicted), " ".join(gold))["accuracy"] == pytest.approx(expected)


def test_accuracy_requires_same_direction():
    assert score_labels("a ^a ^a", "a ^a a")["accuracy"] == pytest.approx(2 / 3)
    assert score_labels("^a ^a", "a a")["accuracy"] == 0


def test_micro_f1_excludes_no_relation():
    result = score_labels(
        "a a no_relation no_relation no_relation", "a no_relation a a no_relation"
    )
    assert result["micro_f1"] == pytest.approx(0.4)  # Precision 1/2, recall 1/3.
    assert score_labels("no_relation", "a")["accuracy"] == 0


def test_threshold_scores_report_coverage_of_gold_pairs():
    result = score_labels("a a b b", "a b b ?", [0.85, 0.3, 0.6, 0.99])
    rows = [(row["coverage"], row.get("accuracy")) for row in result["thresholds"]]
    assert rows == [(2 / 3, 1), (1 / 3, 1), (0, None)]
    assert score_labels("a", "?") is None


def test_calibration_error_weights_bins_by_size():
    assert compute_calibration_error([0.75] * 4, [1, 1, 1, 0]) == 0
    assert compute_calibration_error([1.0, 0.9, 0.2], [1, 0, 1]) == pytest.approx((0.9 + 0.8) / 3)
