"""A noise-aware label loss, and temperature calibration on held-out labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_loop.data.labels import TrainingLabel
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext
from al_loop.model.label_noise import LabelNoise

# Indexed by kind: a person's label, a unanimous one, and one with split votes.
_WEIGHTS = (4.0, 1.0, 0.6)
_MIN_LOG_LIKELIHOOD = -1e4  # It is finite, so that a weight of 0 gives a loss of 0.

DEFAULT_TEMPERATURE = 0.75
"""The typical calibrated temperature, used until there are labels to calibrate on."""
_LOG_TEMPERATURE_STD = 0.3  # the standard deviation of the prior on log temperature


@dataclass(frozen=True)
class LabelTensors:
    """The effective labels of the pool, as tensors.

    Attributes:
        indices: The index of each labelled pair in the training pool.
        weights: [labels, folds]. Each label has weight 0 in one fold, which holds it out.
        trusted: [labels]. Whether a person gave the label.
        log_likelihoods: [labels, columns]. See `LabelNoise`. None if the labels have no noise.
        reliability: [columns]. See `LabelNoise`. None likewise.
    """

    indices: NDArray[np.int64]
    columns: Tensor
    weights: Tensor
    trusted: Tensor
    log_likelihoods: Tensor | None = None
    reliability: Tensor | None = None

    @classmethod
    def from_labels(
        cls,
        labels: Sequence[TrainingLabel],
        columns: Tensor,
        config: ModelConfig,
        device_context: DeviceContext,
        noise: LabelNoise | None = None,
    ) -> LabelTensors:
        folds, robust = config.folds, config.robust
        indices = np.array([label.pool_index for label in labels], dtype=np.int64)
        kinds = np.array(
            [0 if label.trusted else 1 + (label.agreement < 1) for label in labels], np.int64
        )
        is_trained = (indices[:, None] % folds != np.arange(folds)) | (folds == 1)
        weights = is_trained * np.take(_WEIGHTS if robust else (1, 1, 1), kinds)[:, None]
        to_device = device_context.to_device
        fold_weights, trusted = to_device(weights.astype("f")), to_device(kinds == 0)
        if noise is None:
            return cls(indices, columns, fold_weights, trusted)
        reliability = to_device(noise.reliability.astype("f"))
        fold_weights *= reliability[columns].masked_fill(trusted, 1)[:, None]
        log_likelihoods = to_device(noise.likelihoods.astype("f")).log().clamp(_MIN_LOG_LIKELIHOOD)
        return cls(indices, columns, fold_weights, trusted, log_likelihoods, reliability)

    def __len__(self) -> int:
        return len(self.indices)

    def compute_votes(self, column_count: int) -> Tensor:
        """Return one-hot labels, scaled by their weights: [labels, folds, columns]."""
        one_hot = self.columns[:, None] == torch.arange(column_count, device=self.columns.device)
        return self.weights[..., None] * one_hot[:, None]

    def compute_loss(self, logits: Tensor, batch: Tensor, *, use_noise_correction: bool) -> Tensor:
        """Sum the cross-entropy of the labels in `batch`, from `logits`, [batch, folds, columns].

        With `use_noise_correction`, a label may be incorrect, so one that the model strongly
        contradicts has little gradient. That would also suppress a new relation, so the trainer
        enables it only after label propagation.
        """
        return -(
            self._compute_log_likelihoods(logits, batch, use_noise_correction) * self.weights[batch]
        ).sum()

    def fit_temperature(self, logits: Tensor) -> Tensor:
        """Return the maximum a posteriori temperature for the labels' held-out `logits`."""
        offsets = torch.linspace(-1, 1, 41, device=logits.device)
        temperatures = DEFAULT_TEMPERATURE * offsets.exp()
        all_indices = torch.arange(len(self), device=logits.device)
        scores = [
            self._compute_log_likelihoods(logits[:, None] / temperature, all_indices, True).sum()
            for temperature in temperatures
        ]
        return temperatures[
            (torch.stack(scores) - (offsets / _LOG_TEMPERATURE_STD) ** 2 / 2).argmax()
        ]

    def _compute_log_likelihoods(
        self, logits: Tensor, batch: Tensor, use_noise_correction: bool
    ) -> Tensor:
        if use_noise_correction and self.log_likelihoods is not None:
            return (logits.log_softmax(-1) + self.log_likelihoods[batch, None]).logsumexp(-1)
        columns = self.columns[batch, None, None].expand(-1, logits.shape[1], 1)
        return logits.log_softmax(-1).gather(2, columns)[..., 0]
