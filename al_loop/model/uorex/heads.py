"""The discoverer and the general classifier, over a set of categories that can change."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from al_loop.data.relation import DirectedRelation

_MASKED_LOGIT = -1e4  # Minus infinity would make 0 * log 0 undefined.
_FREQUENCY_SCALE = 20  # A relation with one pair in this many gets the full penalty.
_MIN_PENALTY = 0.1


class ClassificationHeads(nn.Module):
    """Linear classifiers with a column for each category, and a copy for each fold of the labels.

    The discoverer labels the pool, and the general classifier the known pairs too. In the paper
    each has its own weights. If `tied`, they share weights and differ only in their class priors,
    so the discoverer can predict a known relation where the evidence is strong.

    Attributes:
        open: A mask of the columns that the discoverer may choose.
        clustered: A mask of the columns that round 0 created for its clusters.
        prior: The log priors, added to the logits of the two classifiers: [2, folds, columns].
        temperature: Divides the logits at prediction time.
    """

    open: Tensor
    clustered: Tensor
    prior: Tensor
    temperature: Tensor

    def __init__(self, width: int, fold_count: int, *, tied: bool) -> None:
        super().__init__()
        self.categories: list[DirectedRelation] = []
        self.tied = tied
        self.weight = nn.Parameter(torch.zeros(width, 1 if tied else 2, fold_count, 0))
        self.bias = nn.Parameter(torch.zeros(self.weight.shape[1:]))
        self.register_buffer("open", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("clustered", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("prior", torch.zeros(2, fold_count, 0))
        self.register_buffer("temperature", torch.ones(()))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discoverer's and the general classifier's logits: [pairs, folds, columns]."""
        logits = (features @ self.weight.flatten(1)).unflatten(1, self.bias.shape) + self.bias
        discoverer, general = (logits + self.prior).unbind(dim=1)
        return discoverer.masked_fill(~self.open, _MASKED_LOGIT), general

    def compute_l2_penalty(self) -> Tensor:
        """Return half the sum of squared weights, with a lower weighting for rare relations."""
        frequencies = self.prior[1].softmax(-1) * (
            _FREQUENCY_SCALE if self.tied else len(self.categories)
        )
        return (self.weight.square().sum(dim=0) * frequencies.clamp(_MIN_PENALTY, 1)).sum() / 2

    def ensure_columns(self, categories: Sequence[DirectedRelation]) -> Tensor:
        """Return the column of each category, appending columns for new categories."""
        extended = list(dict.fromkeys([*self.categories, *categories]))
        if len(extended) > len(self.categories):
            self._remap_columns(extended, torch.eye(len(self.categories), len(extended)))
        column_by_category = {category: index for index, category in enumerate(extended)}
        columns = [column_by_category[category] for category in categories]
        return torch.tensor(columns, dtype=torch.long, device=self.bias.device)

    def merge_columns(self, resolve: Callable[[DirectedRelation], DirectedRelation]) -> Tensor:
        """Average the columns that `resolve` maps together. Return the 0/1 matrix [old, new]."""
        resolved = [resolve(category) for category in self.categories]
        merged = list(dict.fromkeys(resolved))
        mapping = functional.one_hot(torch.tensor([merged.index(new) for new in resolved])).float()
        self._remap_columns(merged, mapping / mapping.sum(dim=0))
        return mapping.to(self.bias.device)

    def set_class_priors(self, pool_counts: Tensor, known_counts: Tensor) -> None:
        """Set the log priors of tied classifiers from the pair counts of each column.

        A short round could not learn a bias as large as a rare relation needs.
        """
        if self.tied:
            counts = torch.stack([pool_counts, pool_counts + known_counts]).expand_as(self.prior)
            self.prior = counts.log1p()

    def _remap_columns(self, categories: list[DirectedRelation], mixing: Tensor) -> None:
        mixing = mixing.to(self.bias.device)
        self.categories = categories
        self.weight = nn.Parameter(self.weight.detach() @ mixing)
        self.bias = nn.Parameter(self.bias.detach() @ mixing)
        self.prior = self.prior @ mixing
        self.open = (self.open.float() @ mixing > 0) | self.tied
        self.clustered = self.clustered.float() @ mixing > 0
