"""The audit's interval keeps its coverage, on simulated pools whose errors are known."""

from statistics import fmean

import numpy as np
import pytest

from al_loop.metrics.intervals import compute_wilson_interval
from al_loop.metrics.prediction_powered import AuditedPair, PoolStatistics, estimate_error_count

POOL_SIZE, LLM_SAMPLE_SIZE, SELECTED_COUNT = 2000, 200, 400


def simulate_audit(rng, audit_size, error_rate, llm_accuracy, *, calibrated=True, targeted=0):
    """Return the estimate, the true error count, and the width of Wilson's interval in pairs.

    The audit and the LLM's sample are both prefixes of the pool. The LLM also labels the most
    uncertain pairs, of which people review the first `targeted`.
    """
    probabilities = rng.beta(0.3, 0.3 * (1 - error_rate) / error_rate, POOL_SIZE)
    errors = rng.random(POOL_SIZE) < probabilities
    uncertainty = probabilities if calibrated else rng.random(POOL_SIZE)
    indices, ranking = np.arange(POOL_SIZE), np.argsort(-uncertainty)
    queried = (indices < LLM_SAMPLE_SIZE) | np.isin(indices, ranking[:SELECTED_COUNT])
    llm_errors = rng.random(POOL_SIZE) > llm_accuracy
    disagreements = (errors != llm_errors) | (errors & llm_errors & (rng.random(POOL_SIZE) < 0.5))
    overrides = queried & disagreements
    reviewed = (indices < audit_size) | np.isin(indices, ranking[:targeted])
    final_errors = np.where(overrides, llm_errors, errors)
    audit = [
        AuditedPair(
            float(uncertainty[index]),
            bool(errors[index]),
            bool(disagreements[index]) if index < LLM_SAMPLE_SIZE else None,
            bool(llm_errors[index]) if overrides[index] else None,
        )
        for index in range(audit_size)
    ]
    llm_sample = list(zip(uncertainty.tolist(), disagreements.tolist(), strict=True))
    statistics = PoolStatistics(
        POOL_SIZE,
        float(uncertainty.mean()),
        int(reviewed.sum()),
        int((errors & reviewed).sum()),
        uncertainty[overrides & ~reviewed].tolist(),
        llm_sample[:LLM_SAMPLE_SIZE],
    )
    low, high = compute_wilson_interval(int(errors[:audit_size].sum()), audit_size)
    true_count = int((final_errors & ~reviewed).sum())
    return estimate_error_count(audit, statistics), true_count, (high - low) * POOL_SIZE


@pytest.mark.parametrize("audit_size", [5, 30, 100, 400])
@pytest.mark.parametrize(
    ("error_rate", "llm_accuracy", "options"),
    [
        (0.01, 0.99, {}),
        (0.04, 0.9, {}),
        (0.06, 0.99, {}),
        (0.1, 0.9, {"targeted": 200}),
        (0.2, 0.4, {}),
        (0.2, 0.9, {"calibrated": False}),
        (0.5, 0.95, {}),
    ],
)
def test_interval_covers_true_error_count(audit_size, error_rate, llm_accuracy, options):
    rng = np.random.default_rng(0)
    trials = [
        simulate_audit(rng, audit_size, error_rate, llm_accuracy, **options) for _ in range(150)
    ]
    assert all(0 <= e.low <= e.error_count + 1e-6 <= e.high + 2e-6 for e, _, _ in trials)
    assert fmean(e.low <= true_count <= e.high for e, true_count, _ in trials) >= 0.9


def test_informative_confidence_narrows_interval():
    rng = np.random.default_rng(0)
    trials = [simulate_audit(rng, 100, 0.3, 0.95) for _ in range(50)]
    assert fmean((e.high - e.low) / wilson_width for e, _, wilson_width in trials) < 0.85


def test_predicted_review_count_halves_interval():
    rng = np.random.default_rng(0)
    first = [simulate_audit(rng, 100, 0.3, 0.9)[0] for _ in range(40)]
    audit_size = 100 + round(fmean(estimate.reviews_to_halve for estimate in first))
    second = [simulate_audit(rng, audit_size, 0.3, 0.9)[0] for _ in range(40)]
    ratio = fmean(e.high - e.low for e in second) / fmean(e.high - e.low for e in first)
    assert 0.4 < ratio < 0.6


def test_fully_reviewed_pool_has_no_errors():
    estimate, _, _ = simulate_audit(np.random.default_rng(0), POOL_SIZE, 0.2, 0.9)
    assert estimate == (0, 0, 0, 0)
