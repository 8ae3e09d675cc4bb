"""Lowers the confidence of predictions in the regions of the pool that contain no label."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from al_loop.model.clustering import agglomerative, fuzzy_cmeans

# The probability that a confident prediction is correct, in a region without labels.
_UNCHECKED_ACCURACY = 0.8
_REGION_FACTOR = 0.8  # times the square root of the pool size


class LabelCoverage(nn.Module):
    """Fuzzy regions of the clustering space, and the number of labels in each.

    Until `fit_regions` is called it has no regions, and every factor is 1.

    Attributes:
        centres: [regions, dimensions].
        label_counts: [regions]. The sum of the labelled pairs' memberships.
    """

    centres: Tensor
    label_counts: Tensor

    def __init__(self, fuzziness: float) -> None:
        super().__init__()
        self._fuzziness = fuzziness
        self.register_buffer("centres", torch.zeros(0))
        self.register_buffer("label_counts", torch.zeros(0))

    def forward(self, points: Tensor) -> Tensor:
        """Return the factor on each point's confidence, from `_UNCHECKED_ACCURACY` to 1."""
        unchecked = self._compute_memberships(points) @ (-self.label_counts).exp()
        return (1 - (1 - _UNCHECKED_ACCURACY) * unchecked).clamp(max=1)

    def fit_regions(
        self, points: Tensor, labelled_rows: NDArray[np.int64], rng: np.random.Generator
    ) -> None:
        """Fit regions to the pool's `points`, and count the `labelled_rows` in each."""
        count = round(_REGION_FACTOR * len(points) ** 0.5)
        centres = agglomerative.fit_microclusters(points, count, 1, self._fuzziness, rng)
        self.centres = centres.contiguous()
        self.label_counts = self._compute_memberships(points)[labelled_rows].sum(dim=0)

    def prepare_state(self, weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
        """Resize the buffers to load `weights`, and return those with any missing buffer added."""
        state = self.state_dict(prefix=prefix) | dict(weights)
        for name, buffer in self.named_buffers():
            buffer.resize_(state[prefix + name].shape)
        return state

    def _compute_memberships(self, points: Tensor) -> Tensor:
        if not len(self.centres):
            return points.new_zeros(len(points), 0)
        return fuzzy_cmeans.compute_memberships(points, self.centres, self._fuzziness)
