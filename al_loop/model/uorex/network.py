"""The trained parts of UOREX (figure 2 of the paper)."""

from copy import deepcopy
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from al_loop.data.predictions import Predictions
from al_loop.model.batching import batch_by_length
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext, iter_fallback_batch_sizes, suppress_out_of_memory
from al_loop.model.encoders.encoder import EncodedPairs, Encoder
from al_loop.model.encoders.pooling import compute_pooled_features
from al_loop.model.uorex.heads import ClassificationHeads
from al_loop.model.uorex.label_coverage import LabelCoverage
from al_loop.model.uorex.projector import Autoencoder, Whitening

PairIndices = NDArray[np.int64]
"""Indices into an `EncodedPairs`."""

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 128, 2048
_CHUNK_SIZE = 8192


class Network(nn.Module):
    """The fine-tuned encoder layer `top`, if any, the projector, and the two classifiers."""

    def __init__(
        self, config: ModelConfig, encoder: Encoder, device_context: DeviceContext
    ) -> None:
        super().__init__()
        self.device_context = device_context
        self.top = deepcopy(encoder.trainable_layer)
        self.projector: Autoencoder | Whitening = (
            Whitening(encoder.depth_count, encoder.span_count, encoder.width, config.feature_width)
            if config.projector == "whitening"
            else Autoencoder(
                encoder.depth_count * encoder.span_count * encoder.width,
                config.reconstruction_weight,
            )
        )
        tied = config.clustering == "merging"
        self.classifiers = ClassificationHeads(self.projector.width, config.folds, tied=tied)
        self.coverage = LabelCoverage(config.fuzziness)
        self.requires_grad_(True).to(device_context.device)

    def compute_features(
        self, encoded: EncodedPairs, indices: PairIndices, *, preprocess: bool = True
    ) -> Tensor:
        """Return the classifiers' input, or without `preprocess` the raw pooled vectors."""
        with self.device_context.autocast():
            pooled = compute_pooled_features(self.top, encoded, indices, self.device_context)
            return self.projector.preprocess_features(pooled) if preprocess else pooled

    @torch.no_grad()
    def compute_all_features(
        self, encoded: EncodedPairs, indices: PairIndices, *, preprocess: bool = True
    ) -> Tensor:
        """Run `compute_features` in batches, without gradients."""
        if preprocess and encoded.features is not None:
            return encoded.features[torch.from_numpy(indices)]
        get_length = encoded.activations.counts[indices].tolist().__getitem__
        result, is_pending = None, np.ones(len(indices), dtype=bool)
        for batch_size in iter_fallback_batch_sizes(
            _CPU_BATCH_SIZE if self.device_context.is_cpu and self.top else _GPU_BATCH_SIZE
        ):
            pending = np.flatnonzero(is_pending).tolist()
            with suppress_out_of_memory():
                for batch in map(np.array, batch_by_length(pending, get_length, batch_size)):
                    features = self.compute_features(encoded, indices[batch], preprocess=preprocess)
                    if result is None:
                        result = features.new_empty(len(indices), features.shape[1])
                    result[self.device_context.to_device(batch)] = features
                    is_pending[batch] = False
                break
        assert result is not None
        return result

    @torch.no_grad()
    def compute_logits(self, features: Tensor, held_out_folds: Tensor | None = None) -> Tensor:
        """Return the discoverer's logits, averaged over the folds.

        Args:
            features: [pairs, width].
            held_out_folds: For each pair, the only fold to use, or -1 to use all folds.
        """
        folds = torch.arange(self.classifiers.prior.shape[1], device=features.device)
        if held_out_folds is None:
            held_out_folds = folds.new_full((len(features),), -1)
        chunks = []
        for chunk, fold in zip(
            features.split(_CHUNK_SIZE), held_out_folds.split(_CHUNK_SIZE), strict=True
        ):
            fold_weights = ((fold[:, None] == folds) | (fold[:, None] < 0)).float()
            fold_weights /= fold_weights.sum(dim=1, keepdim=True)
            chunks.append((self.classifiers(chunk)[0] * fold_weights[..., None]).sum(dim=1))
        return torch.cat(chunks)

    @torch.no_grad()
    def predict(
        self, encoded: EncodedPairs, indices: PairIndices, held_out_folds: Tensor | None = None
    ) -> Predictions:
        classifiers, features = self.classifiers, self.compute_all_features(encoded, indices)
        logits = self.compute_logits(features, held_out_folds)[:, classifiers.open]
        categories = list(compress(classifiers.categories, classifiers.open.tolist()))
        probabilities = (logits / classifiers.temperature).softmax(-1)
        factors = [self.coverage(self.projector(chunk)) for chunk in features.split(_CHUNK_SIZE)]
        return Predictions(
            categories, probabilities.cpu().numpy(), torch.cat(factors).cpu().numpy()
        )
