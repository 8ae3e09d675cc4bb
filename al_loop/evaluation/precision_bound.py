"""Selects a confidence threshold whose precision the random sample bounds from below.

Five thresholds are tried, which keep from a fifth to all of the model's edges. They depend on no
label. Each gets an exact hypergeometric bound at a fifth of the significance level (Bonferroni), so
the bound holds for whichever is then selected.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from al_loop.data.ids import RowId
from al_loop.data.relation import NO_RELATION_ID
from al_loop.exceptions import RunStateError
from al_loop.run_store.snapshot import LabeledPair, RunSnapshot
from al_loop.utils.sampling import shuffle_items

SIGNIFICANCE_LEVEL = 0.05
COVERAGE_FRACTIONS = (1.0, 0.8, 0.6, 0.4, 0.2)

Outcome = bool | None
"""Whether a prediction equals its label, or None if the pair has no label that counts."""


class Judge(StrEnum):
    """Whose labels `min_precision` counts. With ORACLE, a person's label still has priority."""

    PERSON = "person"
    ORACLE = "oracle"


@dataclass(frozen=True)
class PrecisionBound:
    """A 95% lower `bound` on the precision of the model's edges at or above `threshold`.

    Attributes:
        correct_count: The number of sampled edges that equal their labels.
        sample_size: The number of sampled edges.
        authors: The authors of their labels.
        judge: With `Judge.ORACLE`, the bound is on agreement with the labels, not on precision.
    """

    threshold: float
    bound: float
    correct_count: int
    sample_size: int
    authors: tuple[str, ...]
    judge: Judge

    def __str__(self) -> str:
        claim, verb = "are correct", "were"
        if self.judge == Judge.ORACLE:
            claim, verb = "are in agreement with their labels", "agreed"
        return (
            f"With {1 - SIGNIFICANCE_LEVEL:.0%} confidence, at least "
            f"{math.floor(1000 * self.bound) / 10}% of the model's edges from confidence "
            f"{self.threshold} up {claim}: {self.correct_count:,} of {self.sample_size:,} random "
            f"ones {verb}, judged by {' and '.join(self.authors)}."
        )

    def covers_edge(self, edge: LabeledPair, snapshot: RunSnapshot) -> bool:
        """Accept a majority of reviewers, or a confident prediction that no label contradicts."""
        if edge.labelled_by == "person":
            return edge.confidence > 0.5
        category, confidence = snapshot.predictions[edge.row_id]
        label = snapshot.labels.get(edge.row_id)
        is_consistent = label is None or label.category == category
        is_held_out = edge.row_id not in snapshot.training_row_ids
        return is_consistent and is_held_out and confidence >= self.threshold


def sample_model_edges(snapshot: RunSnapshot, threshold: float) -> list[RowId]:
    """Return the held-out rows with a predicted relation from `threshold` up, in sample order."""
    predictions = snapshot.predictions
    return [
        row_id
        for row_id in shuffle_items(list(predictions), snapshot.seed)
        if predictions[row_id].confidence >= threshold
        and predictions[row_id].category.relation_id != NO_RELATION_ID
        and row_id not in snapshot.training_row_ids
    ]


def find_precision_bound(
    snapshot: RunSnapshot, precision: float, judge: Judge = Judge.PERSON
) -> PrecisionBound:
    """Return the bound of the lowest threshold that reaches `precision`.

    Raises:
        RunStateError: No threshold reaches it. The message gives the number of reviews needed.
    """
    edges, predictions = sample_model_edges(snapshot, 0), snapshot.predictions
    confidences = sorted((predictions[row_id].confidence for row_id in edges), reverse=True)
    if not confidences:
        raise RunStateError(
            "The model has no held-out edges for `min_precision` to bound. Use `min_confidence`."
        )
    subsets: dict[float, list[RowId]] = {}
    for fraction in COVERAGE_FRACTIONS:
        # Rounded down, so that the threshold as printed gives the same edges.
        threshold = math.floor(1e6 * confidences[math.ceil(fraction * len(edges)) - 1]) / 1e6
        subsets[threshold] = [each for each in edges if predictions[each].confidence >= threshold]
    candidates = [_build_bound(snapshot, *subset, judge) for subset in subsets.items()]
    for candidate in candidates:
        if candidate.bound >= precision:
            return candidate
    best = max(candidates, key=lambda candidate: candidate.bound)
    metric, scope = (
        ("An agreement", "") if judge == Judge.ORACLE else ("A precision", " by a person")
    )
    evidence = str(best) if best.sample_size else f"No random edge has been judged{scope} yet."
    remedy = _describe_remedy(snapshot, subsets, precision, judge)
    if judge == Judge.PERSON and any(each.source == "oracle" for each in snapshot.labels.values()):
        remedy += ' To bound agreement with the LLM instead, pass `judge="oracle"`.'
    raise RunStateError(f"{metric} of {precision:g} is not shown. {evidence} {remedy}")


def compute_lower_bound(outcomes: Sequence[Outcome]) -> float:
    """Bound the fraction of all `outcomes` that are True, from those before the first None."""
    from scipy.stats import hypergeom  # It takes longer to import than most exports take.

    (correct_count, sample_size), total = _count_outcomes(outcomes), len(outcomes)

    def is_plausible(total_correct: int) -> bool:
        p_value = hypergeom.sf(correct_count - 1, total, total_correct, sample_size)
        return bool(p_value > SIGNIFICANCE_LEVEL / len(COVERAGE_FRACTIONS))

    return bisect_left(range(total), True, key=is_plausible) / total if correct_count else 0.0


def count_correct_in_sample(snapshot: RunSnapshot, threshold: float) -> tuple[int, int]:
    """Return the correct count and the sample size for the model's edges from `threshold` up."""
    row_ids = sample_model_edges(snapshot, threshold)
    return _count_outcomes([_get_outcome(snapshot, row_id, Judge.ORACLE) for row_id in row_ids])


def is_reviewed(snapshot: RunSnapshot, row_id: RowId) -> bool:
    return row_id in snapshot.labels and snapshot.labels[row_id].source == "person"


def _count_outcomes(outcomes: Sequence[Outcome]) -> tuple[int, int]:
    """Count the True outcomes, and all outcomes, before the first None ends the random sample."""
    sample_size = [*outcomes, None].index(None)
    return outcomes[:sample_size].count(True), sample_size


def _get_outcome(snapshot: RunSnapshot, row_id: RowId, judge: Judge) -> Outcome:
    if judge == Judge.PERSON and not is_reviewed(snapshot, row_id):
        return None
    if label := snapshot.labels.get(row_id):
        return label.category == snapshot.predictions[row_id].category
    # Excluding tied votes would exclude the hard pairs, so they count as incorrect.
    return False if row_id in snapshot.failed_row_ids else None


def _build_bound(
    snapshot: RunSnapshot, threshold: float, row_ids: list[RowId], judge: Judge
) -> PrecisionBound:
    outcomes = [_get_outcome(snapshot, row_id, judge) for row_id in row_ids]
    correct_count, sample_size = _count_outcomes(outcomes)
    labels = filter(None, map(snapshot.labels.get, row_ids[:sample_size]))
    authors = tuple(sorted({label.author for label in labels})) or ("the oracle",)
    bound = compute_lower_bound(outcomes)
    return PrecisionBound(threshold, bound, correct_count, sample_size, authors, judge)


def _describe_remedy(
    snapshot: RunSnapshot, subsets: dict[float, list[RowId]], precision: float, judge: Judge
) -> str:
    options = [
        (count, threshold)
        for threshold, row_ids in subsets.items()
        if (count := _count_required_reviews(snapshot, row_ids, precision, judge))
    ]
    if not options:
        return "More reviews will not change that. Run more rounds, or lower `min_precision`."
    count, threshold = min(options)
    return (
        f"It needs at least {count:,} more reviews, and more if they find errors: export them "
        f'with `format="label-studio"` `audit={count}` `min_confidence={threshold}`.'
    )


def _count_required_reviews(
    snapshot: RunSnapshot, row_ids: list[RowId], precision: float, judge: Judge
) -> int | None:
    """Return how many more error-free reviews reach `precision`, or None if no number does."""
    outcomes = [_get_outcome(snapshot, row_id, judge) for row_id in row_ids]
    unreviewed = [index for index, each in enumerate(row_ids) if not is_reviewed(snapshot, each)]

    def is_sufficient(review_count: int) -> bool:
        best_case = outcomes.copy()
        for index in unreviewed[:review_count]:
            best_case[index] = True
        return compute_lower_bound(best_case) >= precision

    if not is_sufficient(len(unreviewed)):
        return None
    return bisect_left(range(len(unreviewed)), True, key=is_sufficient)
