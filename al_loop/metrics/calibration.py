"""Computes the reliability and coverage curves of a model's confidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_BINS, MIN_BIN_SIZE = 10, 15
COVERAGE_STEPS = 50


def compute_calibration_curves(
    confidence: Sequence[float], correct: NDArray[np.bool_], against: str
) -> dict[str, Any]:
    """Compute accuracy as a function of `confidence`. `against` names the reference labels.

    Returns:
        `reliability`: [mean confidence, accuracy, pairs] for each equal-frequency bin.
        `coverage`: [coverage, accuracy, threshold], over the pairs at or above each threshold.
    """
    confidences = np.asarray(confidence)
    # Equal-width bins could contain only one or two pairs, whose accuracy is noise.
    bin_count = np.clip(len(confidences) // MIN_BIN_SIZE, 1, MAX_BINS)
    bins = np.array_split(np.argsort(confidences, kind="stable"), bin_count)
    quantiles = np.quantile(confidences, np.arange(COVERAGE_STEPS) / COVERAGE_STEPS, method="lower")
    masks = ((confidences >= value, float(value)) for value in np.unique(quantiles)[::-1])
    return {
        "against": against,
        "pairs": len(confidences),
        "reliability": [
            [float(confidences[indices].mean()), float(correct[indices].mean()), len(indices)]
            for indices in bins
        ],
        "coverage": [
            [float(mask.mean()), float(correct[mask].mean()), threshold]
            for mask, threshold in masks
        ],
    }
