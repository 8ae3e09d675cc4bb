"""The projector g, which learns a clustering space from the known relations.

A projector also prepares the encoder's output as the features that the classifiers see.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_AUTOENCODER_WIDTHS = (512, 512, 256)
_LAYER_GAIN = 2.5  # the initial gain of each decoder layer

_POINT_WIDTH = 48  # the leading dimensions of a feature vector, which are clustered
_NUISANCE_DIRECTIONS = 256
# Whitening shrinks the directions whose variance is well above this fraction of the total.
_SHRINKAGE_THRESHOLD = 1 / 1280
# Entity vectors mostly encode types, and the mask vector encodes the relation.
_ENTITY_WEIGHT = 0.5
# The norm of a feature vector, for which `classifier_rate` and `classifier_decay` are tuned.
_FEATURE_NORM = 16


class Autoencoder(nn.Module):
    """The paper's projector and its decoder, trained by equations 5-8."""

    def __init__(self, input_width: int, reconstruction_weight: float) -> None:
        super().__init__()
        self.width = input_width
        self.project = _build_mlp(input_width, *_AUTOENCODER_WIDTHS)
        self.decode = _build_mlp(*reversed(_AUTOENCODER_WIDTHS), input_width)
        self._reconstruction_weight = reconstruction_weight

    @torch.no_grad()
    def fit_weights(self, known: Tensor, columns: Tensor, pool: Tensor) -> None:
        """Initialize the weights, which the paper does not specify.

        Equation 5 collapses a direction unless the decoder's gain makes its reconstruction
        worthwhile. With torch's default initialization only about five directions remain, too few
        for new relations, and pretraining mostly learns the features' mean. So the encoder gets a
        low gain, the decoder a high gain, and the biases are set from the mean.
        """
        mean = torch.cat([known, pool]).mean(dim=0)
        encoder_layers, decoder_layers = (
            [element for element in mlp if isinstance(element, nn.Linear)]
            for mlp in (self.project, self.decode)
        )
        for depth, (encoder_layer, decoder_layer) in enumerate(
            zip(encoder_layers, decoder_layers, strict=True), start=1
        ):
            encoder_layer.weight.div_(_LAYER_GAIN)
            encoder_layer.bias.div_(_LAYER_GAIN**depth)
            nn.init.kaiming_normal_(decoder_layer.weight).mul_(_LAYER_GAIN)
            decoder_layer.bias.zero_()
        decoder_layers[-1].bias.copy_(mean)
        encoder_layers[0].bias.copy_(-encoder_layers[0].weight @ mean)
        encoder_layers[-1].weight.mul_(0.1)
        encoder_layers[-1].bias.zero_()

    def preprocess_features(self, pooled: Tensor) -> Tensor:
        return pooled

    def forward(self, features: Tensor) -> Tensor:
        points: Tensor = self.project(features)
        return points.float()

    @torch.no_grad()
    def compute_centres(self, features: Tensor, columns: Tensor) -> Tensor:
        """Compute the mean point of each known relation (equation 6)."""
        return compute_group_means(
            torch.cat([self(chunk) for chunk in features.split(4096)]), columns
        )

    def compute_loss(self, features: Tensor, centres: Tensor) -> Tensor:
        """Compute equation 8. The first rows of `features` are known pairs, one per centre."""
        features = features.detach()
        points = self(features)
        clustering_loss = (points[: len(centres)] - centres).square().sum() / max(1, len(centres))
        reconstruction_loss = (features - self.decode(points)).square().sum(dim=1).mean()
        loss: Tensor = clustering_loss + self._reconstruction_weight * reconstruction_loss
        return loss


class Whitening(nn.Module):
    """A linear projector with the aim of equation 5, solved in closed form.

    It shrinks the directions along which the pairs of one known relation differ, since those carry
    topic and wording. What is left is reduced by PCA, with the pool's main directions first.
    """

    mean: Tensor
    basis: Tensor

    def __init__(self, depth_count: int, span_count: int, hidden_size: int, max_width: int) -> None:
        super().__init__()
        input_width = depth_count * span_count * hidden_size
        self.width = min(max_width, input_width)
        self._span_weights = ([_ENTITY_WEIGHT] * 2 + [1.0] * (span_count - 2)) * depth_count
        self.register_buffer("mean", torch.zeros(input_width))
        self.register_buffer("basis", torch.zeros(input_width, self.width))

    @torch.no_grad()
    def fit_weights(self, known: Tensor, columns: Tensor, pool: Tensor) -> None:
        """Fit to pooled vectors, [pairs, inputs]. `columns` has the relation of each known pair."""
        self.mean = pool.mean(dim=0)
        vectors = torch.cat([known, pool]).sub_(self.mean)
        views = vectors.unflatten(1, (len(self._span_weights), -1))
        scales = torch.linalg.vector_norm(views, dim=(0, 2)).clamp(min=1e-6) / len(views) ** 0.5
        scale = (scales.new_tensor(self._span_weights) / scales).repeat_interleave(views.shape[2])
        vectors *= scale

        known = vectors[: len(known)]
        residuals = known - compute_group_means(known, columns)[columns]
        nuisance, variance = _compute_principal_components(residuals, _NUISANCE_DIRECTIONS)
        total_variance = residuals.square().sum() / max(1, len(residuals))
        shrinkage = (
            1 - (1 + variance / (_SHRINKAGE_THRESHOLD * total_variance).clamp(min=1e-12)).rsqrt()
        )

        def whiten_rows(rows: Tensor) -> Tensor:
            return rows - (rows @ nuisance * shrinkage) @ nuisance.T

        vectors = functional.normalize(whiten_rows(vectors), dim=1)
        directions, _ = _compute_principal_components(vectors, self.width)
        reduced = vectors[len(known) :] @ directions
        directions = directions @ torch.linalg.eigh(reduced.T @ reduced).eigenvectors.flip(1)
        basis = whiten_rows(directions.T).T * scale[:, None]
        self.basis = functional.pad(basis, (0, self.width - basis.shape[1])).contiguous()

    def preprocess_features(self, pooled: Tensor) -> Tensor:
        reduced = ((pooled - self.mean) @ self.basis).float()
        return functional.normalize(reduced, dim=1) * _FEATURE_NORM

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features[:, :_POINT_WIDTH], dim=1)


def compute_group_means(rows: Tensor, groups: Tensor) -> Tensor:
    """Return the mean row of each group from 0 to `groups.max()`, or zeros for an empty group."""
    sizes = groups.bincount()
    totals = rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, groups, rows)
    return totals / sizes.clamp(min=1)[:, None]


def _compute_principal_components(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return up to `count` principal directions, [D, count], and the mean square along each."""
    if not len(rows):
        return rows.T, rows[:, 0]
    _, singular_values, directions = torch.svd_lowrank(rows, min(count, *rows.shape), niter=1)
    return directions, singular_values.square() / len(rows)


def _build_mlp(*widths: int) -> nn.Sequential:
    layers = [element for a, b in pairwise(widths) for element in (nn.Linear(a, b), nn.LeakyReLU())]
    return nn.Sequential(*layers[:-1])
