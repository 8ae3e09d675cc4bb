"""The output of a classifier. This module does not import torch."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from al_loop.data.relation import DirectedRelation
from al_loop.data.relation_schema import RelationSchema


@dataclass(frozen=True)
class Predictions:
    """A probability distribution over `categories` for each pair.

    Attributes:
        coverage_factors: [pairs], or [1] if all are equal. The factor on each pair's confidence,
            which is below 1 in a region of the pool that has few labels.
        is_held_out: The predictions are calibrated, and none was trained on its own pair's label.
            Only then may they overrule the oracle.
    """

    categories: list[DirectedRelation]
    probabilities: NDArray[np.float32]  # [pairs, categories]
    coverage_factors: NDArray[np.float32] = field(default_factory=lambda: np.ones(1, np.float32))
    is_held_out: bool = False

    @property
    def best(self) -> list[DirectedRelation]:
        return [self.categories[column] for column in self.probabilities.argmax(axis=1)]

    @property
    def confidence(self) -> NDArray[np.float32]:
        return np.asarray(self.probabilities.max(axis=1) * self.coverage_factors)


def merge_columns(predictions: Predictions, relation_schema: RelationSchema) -> Predictions:
    """Sum the probabilities of the categories that `relation_schema` has merged."""
    resolved = [relation_schema.resolve(category) for category in predictions.categories]
    if resolved == predictions.categories:
        return predictions
    categories = list(dict.fromkeys(resolved))
    merge_matrix = np.array(
        [[old == new for new in categories] for old in resolved], dtype=np.float32
    )
    probabilities = (predictions.probabilities @ merge_matrix).clip(max=1)
    return replace(predictions, categories=categories, probabilities=probabilities)


def drop_relations(predictions: Predictions, relation_ids: Set[int]) -> Predictions:
    """Remove the columns of `relation_ids`, unless no column would remain.

    The rows are not renormalized, so a pair that loses its best category has a low confidence.
    """
    is_kept = [category.relation_id not in relation_ids for category in predictions.categories]
    if all(is_kept) or not any(is_kept):
        return predictions
    categories = list(compress(predictions.categories, is_kept))
    return replace(
        predictions, categories=categories, probabilities=predictions.probabilities[:, is_kept]
    )
