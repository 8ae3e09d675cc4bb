"""The 2D projection that a round stores, so that the report needs no model and no data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from al_loop.data.ids import PoolIndex, RowId
from al_loop.data.labels import Prediction
from al_loop.query_strategies.base import Vectors
from al_loop.utils.sampling import draw_sample

PROJECTED_PAIRS = 600


def compute_tsne_projection(
    pool: Sequence[RowId],
    predictions: Mapping[RowId, Prediction],
    compute_vectors: Callable[[list[PoolIndex]], Vectors],
    previous_points: Sequence[Sequence[Any]],
) -> list[list[Any]]:
    """Project a sample of the pool onto a plane with t-SNE, as in the paper's figure 5.

    Args:
        pool: The row ids of the pool.
        predictions: The round's predictions.
        compute_vectors: Returns the vectors at some indices of `pool`.
        previous_points: The previous round's result. It initializes t-SNE, and the output is
            rotated to match it, so that clusters keep their positions between rounds.

    Returns:
        For each sampled pair, [row id, x, y, relation id, confidence].
    """
    from scipy.linalg import orthogonal_procrustes
    from sklearn.manifold import TSNE

    indices = list(map(PoolIndex, draw_sample(len(pool), PROJECTED_PAIRS, seed=0)))
    if len(indices) < 4:
        return []
    row_ids = [pool[index] for index in indices]
    initial = np.random.default_rng(0).normal(size=(len(row_ids), 2))
    if row_ids == [point[0] for point in previous_points]:
        initial = np.array([point[1:3] for point in previous_points])
    tsne = TSNE(perplexity=min(30, len(row_ids) / 4), init=initial * 1e-4, max_iter=400, angle=0.8)
    positions = tsne.fit_transform(compute_vectors(indices))
    positions = (positions @ orthogonal_procrustes(positions, initial)[0]).tolist()
    points = []
    for row_id, (x, y) in zip(row_ids, positions, strict=True):
        category, confidence = predictions[row_id]
        points.append(
            [row_id, round(x, 3), round(y, 3), category.relation_id, round(confidence, 3)]
        )
    return points
