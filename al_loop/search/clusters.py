"""Affinity propagation in bounded memory."""

import warnings
from collections.abc import Iterator

import torch
from sklearn.cluster import affinity_propagation
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from al_loop.utils.progress import Progress

MAX_BLOCK_SIZE = 1500
"""The maximum number of vectors clustered together. Time and memory are quadratic in it."""

_DAMPING = 0.7  # At scikit-learn's 0.5, the messages of near duplicates oscillate.


def cluster_vectors(vectors: Tensor, progress: Progress) -> Tensor:
    """Return the cluster label of each unit vector. Labels are consecutive from 0."""
    labels, cluster_count = torch.empty(len(vectors), dtype=torch.long), 0
    with progress("Clustering", len(vectors)) as advance:
        for block in _iter_blocks(vectors, torch.arange(len(vectors))):
            similarities = (vectors[block] @ vectors[block].T).numpy()
            with warnings.catch_warnings():
                # Without convergence, use the last exemplars, or one cluster if there are none.
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "All samples have mutually equal similarities")
                _, block_labels = affinity_propagation(
                    similarities, damping=_DAMPING, random_state=0
                )
            labels[block] = cluster_count + torch.as_tensor(block_labels).clamp(min=0)
            cluster_count = int(labels[block].max()) + 1
            advance(len(block))
    return labels


def _iter_blocks(vectors: Tensor, indices: Tensor) -> Iterator[Tensor]:
    """Bisect `indices` recursively along the first principal component, preserving locality."""
    if len(indices) <= MAX_BLOCK_SIZE:
        yield indices
        return
    sample = vectors[indices[:: len(indices) // MAX_BLOCK_SIZE]]
    direction = torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -1]
    for half in indices[(vectors @ direction)[indices].argsort(stable=True)].chunk(2):
        yield from _iter_blocks(vectors, half)
