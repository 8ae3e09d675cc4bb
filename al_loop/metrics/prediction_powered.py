"""Estimates the accuracy of a pool's labels from a random audit, by prediction-powered inference.

The audit measures the model's error rate. Two control variates reduce its variance (Angelopoulos et
al. 2023, PPI++): the model's uncertainty, which is known for every pair, and its disagreement with
the LLM, which is known for the LLM's random sample. The interval is Wilson's at the effective
sample size, since a normal interval collapses when an audit finds few errors.
"""

from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, sqrt, sumprod
from statistics import fmean
from typing import NamedTuple

from al_loop.metrics.intervals import Z, compute_wilson_interval

RIDGE_PENALTY = 0.5
"""Shrinks a control variate's coefficient to 0, which an audit with few errors cannot fit."""
PRIOR_ERROR_COUNT = 1.0
"""Added to both sums of squares of the design effect, so that it is near 1 with few errors."""
PRIOR_OVERRIDE_VARIANCE = 1 / 3
"""The variance of a uniform prior, from -1 to 1, on the errors that one override adds."""
STRATUM_BOUNDARIES = (0.02, 0.07, 0.2, 0.45)
"""Uncertainties. An override of a confident prediction adds an error, and others remove one."""


class AuditedPair(NamedTuple):
    """A pair of the random audit. Errors are against the person's label.

    Attributes:
        uncertainty: 1 minus the confidence of the model's held-out prediction.
        model_error: Whether that prediction is incorrect.
        disagreement: Whether the LLM's label differs from it. None outside the LLM's sample.
        override_error: Whether the final label would be incorrect without the review. None unless
            that label differs from the prediction, which is called an override.
    """

    uncertainty: float
    model_error: bool
    disagreement: bool | None = None
    override_error: bool | None = None


@dataclass(frozen=True)
class PoolStatistics:
    """What is known of the pairs that the audit samples from, without sampling error.

    Attributes:
        reviewed_count: The pairs with a person's label, which is correct by definition.
        reviewed_error_count: The model's errors on those pairs.
        override_uncertainties: The uncertainty of each other pair whose final label is an override.
        llm_sample: The uncertainty and the disagreement of each pair of the LLM's random sample.
    """

    pair_count: int
    mean_uncertainty: float
    reviewed_count: int
    reviewed_error_count: int
    override_uncertainties: Sequence[float] = ()
    llm_sample: Sequence[tuple[float, bool]] = ()


class ErrorEstimate(NamedTuple):
    """The number of incorrect final labels, with its 95% interval.

    Attributes:
        reviews_to_halve: The further audited pairs that would halve the interval's width.
    """

    error_count: float
    low: float
    high: float
    reviews_to_halve: int


def estimate_error_count(audit: Sequence[AuditedPair], pool: PoolStatistics) -> ErrorEstimate:
    """Estimate the incorrect final labels of `pool` from `audit`, which must not be empty.

    That count is the model's errors on the pool, less those that people have corrected, plus the
    net errors of the overrides. The audit has more LLM labels than the pool has, so the overrides
    are scaled to their number in the pool, within strata of uncertainty.
    """
    size, pair_count = len(audit), pool.pair_count
    unreviewed_count = pair_count - pool.reviewed_count
    errors = [float(pair.model_error) for pair in audit]
    rate, residuals, llm_residuals = _apply_control_variates(audit, errors, pool)

    strata = _stratify_overrides(audit, pool)
    for stratum_rate, changes in strata:
        weight = stratum_rate / (len(changes) + 1)  # The prior counts as one change of 0.
        rate += weight * sum(changes.values())
        mean_change = sum(changes.values()) / (len(changes) + 1)
        for index, change in changes.items():
            residuals[index] += weight * size * (change - mean_change)
            llm_residuals[index] += weight * size * (change - mean_change)
    squares, llm_squares = _sum_squares(residuals), _sum_squares(llm_residuals)

    def compute_bounds(audit_size: int) -> tuple[float, float]:
        """Return the interval that an audit of `audit_size` similar pairs would give."""
        if audit_size - size >= unreviewed_count:
            return 0.0, 0.0
        # The variance of a two-phase sample: the audit within the LLM's sample, within the pool.
        outer_size = min(pair_count, max(audit_size, len(pool.llm_sample)))
        inner, outer = 1 / audit_size - 1 / outer_size, 1 / outer_size - 1 / pair_count
        variance = (llm_squares * inner + squares * outer) / size
        prior_variance = PRIOR_ERROR_COUNT / size * (inner + outer)
        effective_size = (rate * (1 - rate) + PRIOR_ERROR_COUNT / size) / (
            variance + prior_variance
        )
        low, high = compute_wilson_interval(rate * effective_size, effective_size)
        prior_weights = (
            share / (len(changes) * audit_size / size + 1) for share, changes in strata
        )
        margin = Z * sqrt(PRIOR_OVERRIDE_VARIANCE) * hypot(*prior_weights)
        # With few errors, Wilson's lower bound is too high without a continuity correction.
        low -= 0.5 / effective_size
        # Overrides cancel model errors, so unlike a binomial's, the variance is not 0 at rate 0.
        deviation = Z * sqrt(variance + prior_variance)
        low, high = min(low, rate - deviation), max(high, rate + deviation)
        return (
            count_errors(rate - hypot(rate - low, margin)),
            count_errors(rate + hypot(high - rate, margin)),
        )

    def count_errors(error_rate: float) -> float:
        return min(unreviewed_count, max(0.0, error_rate * pair_count - pool.reviewed_error_count))

    # Sampling error may put `rate` below the errors that people have already found.
    rate = (count_errors(rate) + pool.reviewed_error_count) / pair_count
    low, high = compute_bounds(size)

    def is_halved(audit_size: int) -> bool:
        new_low, new_high = compute_bounds(audit_size)
        return new_high - new_low <= (high - low) / 2

    review_count = bisect_left(range(size, size + unreviewed_count), True, key=is_halved)
    return ErrorEstimate(count_errors(rate), low, high, review_count)


def _stratify_overrides(
    audit: Sequence[AuditedPair], pool: PoolStatistics
) -> list[tuple[float, dict[int, int]]]:
    """Return each stratum's fraction of the pool, and its overrides' net errors by audit index."""
    counts = Counter(bisect(STRATUM_BOUNDARIES, u) for u in pool.override_uncertainties)
    changes: dict[int, dict[int, int]] = {stratum: {} for stratum in counts}
    for index, pair in enumerate(audit):
        stratum = bisect(STRATUM_BOUNDARIES, pair.uncertainty)
        if pair.override_error is not None and stratum in changes:
            changes[stratum][index] = pair.override_error - pair.model_error
    return [(count / pool.pair_count, changes[stratum]) for stratum, count in counts.items()]


def _apply_control_variates(
    audit: Sequence[AuditedPair], errors: list[float], pool: PoolStatistics
) -> tuple[float, list[float], list[float]]:
    """Return the model's error rate, and the residuals after the first and after both variates."""
    uncertainties = [pair.uncertainty for pair in audit]
    slope = _fit_slope(uncertainties, errors)
    residuals = [error - slope * u for error, u in zip(errors, uncertainties, strict=True)]
    rate = fmean(residuals) + slope * pool.mean_uncertainty
    sampled = {index: pair for index, pair in enumerate(audit) if pair.disagreement is not None}
    if len(pool.llm_sample) <= len(audit) or not sampled:
        return rate, residuals, list(residuals)
    # Only the part of a disagreement that the uncertainty does not predict is new information.
    overlap = _fit_slope(*zip(*pool.llm_sample, strict=True))
    offset = fmean(disagreement - overlap * u for u, disagreement in pool.llm_sample)
    variates = [
        bool(pair.disagreement) - overlap * pair.uncertainty - offset if index in sampled else 0.0
        for index, pair in enumerate(audit)
    ]
    slope = _fit_slope(variates, residuals)
    llm_residuals = [r - slope * variate for r, variate in zip(residuals, variates, strict=True)]
    return rate - slope * fmean(variates), residuals, llm_residuals


def _fit_slope(inputs: Sequence[float], targets: Sequence[float]) -> float:
    """Return the ridge regression coefficient of `targets` on `inputs`, within 0 to 1."""
    covariance = sumprod(inputs, targets) - sum(inputs) * fmean(targets)
    return min(1.0, max(0.0, covariance / (_sum_squares(inputs) + RIDGE_PENALTY)))


def _sum_squares(values: Sequence[float]) -> float:
    return max(0.0, sumprod(values, values) - sum(values) * fmean(values))
