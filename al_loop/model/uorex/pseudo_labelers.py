"""The soft targets on which the discoverer is trained (Y_u in equation 11).

A pseudo-labeler is called before each epoch with the pool's features and the elapsed fraction of
the round. It returns [pool, folds, columns], or [pool, 1, columns] if all folds are equal.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from al_loop.model.clustering import agglomerative, fuzzy_cmeans
from al_loop.model.config import LABEL_PROPAGATION_FRACTION, ModelConfig
from al_loop.model.uorex.label_loss import LabelTensors
from al_loop.model.uorex.network import Network

PseudoLabeler = Callable[[Tensor, float], Tensor]


# The previous round's prediction counts as this many labels in each microcluster.
_PRIOR_VOTES = 0.5
_MICROCLUSTER_FACTOR = 0.8  # times the square root of the pool size
_SINKHORN_ITERATIONS = 10
# Each class that has a trusted label counts as this many more in the overall class frequencies.
_CLASS_PSEUDO_COUNT = 4
_MAX_COLUMN_SCALE = 1e4


@dataclass
class ClusteringPseudoLabeler:
    """Refits fuzzy c-means in each epoch (algorithm 1, lines 16-19), and aligns the clusters.

    Attributes:
        previous: The last assignments to the clusters, if any.
    """

    config: ModelConfig
    network: Network
    labels: LabelTensors
    previous: Tensor | None
    rng: np.random.Generator

    def __call__(self, features: Tensor, elapsed_fraction: float) -> Tensor:
        config, clustered = self.config, self.network.classifiers.clustered
        points, count = self.network.projector(features), int(clustered.sum())
        memberships = fuzzy_cmeans.fit_partition(
            points, count, config.fuzziness, config.starts, self.rng
        ).memberships
        self.previous = (
            memberships
            if self.previous is None
            else fuzzy_cmeans.align_clusters(memberships, self.previous)
        )
        targets = features.new_zeros(len(features), config.folds, len(clustered))
        targets[..., clustered] = self.previous[:, None]
        votes = self.labels.compute_votes(len(clustered)).sign()
        labelled = self.labels.indices
        targets[labelled] = votes + targets[labelled] * (1 - votes.sum(dim=-1, keepdim=True))
        return targets


class LabelPropagationPseudoLabeler:
    """Propagates labels within microclusters, then switches to self-training.

    Propagation splits or adds a cluster from a few labels of a new relation. Only the residual of a
    label against the previous prediction is propagated: queried pairs are the least confident ones,
    so their raw labels would make entire clusters uncertain.

    `previous` holds the previous round's predictions: [pool, folds, columns].

    Attributes:
        reliability: The mean reliability of the oracle's labels over the pool, from 0 to 1.
    """

    def __init__(
        self,
        config: ModelConfig,
        network: Network,
        labels: LabelTensors,
        features: Tensor,
        previous: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.labels, self.previous = network, labels, previous
        with torch.no_grad():
            points = agglomerative.smooth_points(network.projector(features), rng)
        relation_count = len(previous.argmax(dim=-1).unique())
        count = max(round(_MICROCLUSTER_FACTOR * len(points) ** 0.5), 2 * relation_count)
        centres = agglomerative.fit_microclusters(points, count, 1, config.fuzziness, rng)
        self.memberships = fuzzy_cmeans.compute_memberships(
            points, centres, config.fuzziness
        )  # [pool, microclusters]
        # The previous predictions were trained on the oracle's labels, so they share their errors.
        self.reliability = 1.0
        if labels.reliability is not None:
            self.reliability = float(previous.mean(dim=(0, 1)) @ labels.reliability)

    def __call__(self, features: Tensor, elapsed_fraction: float) -> Tensor:
        if elapsed_fraction >= LABEL_PROPAGATION_FRACTION:
            # Squaring the probabilities moves the decision boundaries to low-density regions.
            logits = self.network.classifiers(features)[0]
            return self._balance_classes(
                (2 * logits).softmax(-1), self._estimate_frequencies(logits)
            )
        labels, label_memberships = self.labels, self.memberships[self.labels.indices]
        expected = labels.weights[..., None] * self.previous[labels.indices]
        residual = torch.einsum(
            "ls,lfc->sfc", label_memberships, labels.compute_votes(expected.shape[-1]) - expected
        )
        total_weight = label_memberships.T @ labels.weights + _PRIOR_VOTES
        correction = torch.einsum(
            "ps,sfc->pfc", self.memberships, residual / total_weight[..., None]
        )
        targets = _normalize_counts((self.previous + correction).clamp(min=0))
        return self.reliability * self._balance_classes(targets, targets.mean(dim=0))

    def _estimate_frequencies(self, logits: Tensor) -> Tensor:
        """Return the pool's class frequencies, [folds, columns], from its `logits` and the labels.

        The mean prediction is corrected by each label's posterior minus its held-out prediction.
        The labels are not a random sample, so they are post-stratified by microcluster.
        """
        # Weight decay makes the raw logits underconfident, which would bias the estimate.
        logits = logits / self.network.classifiers.temperature
        labels, predicted = self.labels, logits.softmax(-1).mean(dim=0)
        if labels.log_likelihoods is None:
            return predicted
        held_out = logits[labels.indices, labels.indices % logits.shape[1]]
        residuals = (held_out + labels.log_likelihoods).softmax(-1) - held_out.softmax(-1)
        label_memberships = self.memberships[labels.indices]
        label_counts = label_memberships.sum(dim=0) + _PRIOR_VOTES
        weights = label_memberships @ (self.memberships.mean(dim=0) / label_counts)
        return _normalize_counts((predicted + weights @ residuals).clamp(min=0))

    def _balance_classes(self, targets: Tensor, frequencies: Tensor) -> Tensor:
        """Rescale the columns of `targets` to the class `frequencies`, if there is a noise model.

        Self-training would otherwise assign a mixed cluster entirely to its largest relation. The
        lower the oracle's reliability, the more the trusted labels alone determine the frequencies.
        """
        labels, reliability, memberships = self.labels, self.reliability, self.memberships
        if labels.reliability is None:
            return targets
        votes = labels.compute_votes(targets.shape[-1])[labels.trusted].sign()
        pseudo_counts = _CLASS_PSEUDO_COUNT * votes.sum(dim=(0, 1)).sign()
        overall = _normalize_counts(votes.sum(dim=0) + pseudo_counts)
        current = _normalize_counts(torch.einsum("ps,pfc->sfc", memberships, targets))
        # Each microcluster has its trusted labels, and a prior that counts as one more.
        counts = torch.einsum("ls,lfc->sfc", memberships[labels.indices][labels.trusted], votes)
        local = _normalize_counts(counts + overall.lerp(current, reliability))
        implied = torch.einsum("s,sfc->fc", memberships.mean(dim=0), local)
        return _scale_columns(targets, implied.lerp(frequencies, reliability))


def _scale_columns(targets: Tensor, frequencies: Tensor) -> Tensor:
    """Run Sinkhorn's iteration, until the mean of `targets` over the pool is near `frequencies`."""
    kernel = targets.transpose(0, 1).contiguous() + 1e-12  # [folds, pool, columns]
    counts = len(targets) * frequencies[:, None]
    scale = torch.ones_like(counts)
    for _ in range(_SINKHORN_ITERATIONS):
        totals = (scale @ kernel.mT).reciprocal() @ kernel
        scale = (counts / totals).clamp(1 / _MAX_COLUMN_SCALE, _MAX_COLUMN_SCALE)
    return _normalize_counts(targets * scale[:, 0])


def _normalize_counts(counts: Tensor) -> Tensor:
    return functional.normalize(counts, p=1, dim=-1)
