"""Pools cached activations into one feature vector per pair (equations 2-4)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_loop.model.batching import concatenate_ranges
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.activation_cache import Activations
from al_loop.model.encoders.encoder import EncodedPairs
from al_loop.model.encoders.transformer_layer import Queries, TransformerLayer

# A wider slot makes fewer copies of the sentence, but computes more padding.
_SLOT_WIDTH = 4


def compute_pooled_features(
    trainable_layer: TransformerLayer | None,
    encoded: EncodedPairs,
    indices: NDArray[np.int64],
    device_context: DeviceContext,
) -> Tensor:
    """Run `trainable_layer` at the span positions, and max-pool each span: [pairs, spans * D].

    If `trainable_layer` is None, the cached rows are already pooled. All indices are computed on
    the host, which avoids GPU synchronization.
    """
    activations = encoded.activations
    if trainable_layer is None:
        return (
            _gather_rows(activations, indices, activations.counts[0], device_context)
            .flatten(1)
            .float()
        )

    spans = encoded.spans[indices]
    sizes = (spans[..., 1] - spans[..., 0]).ravel()
    span_of_query = np.repeat(np.arange(len(sizes)), sizes)
    query_positions = np.repeat(spans[..., 0].ravel(), sizes) + concatenate_ranges(sizes)

    queries_per_pair = sizes.reshape(len(indices), -1).sum(axis=1)
    slots_per_pair = -(-queries_per_pair // _SLOT_WIDTH)
    first_offsets = (slots_per_pair.cumsum() - slots_per_pair) * _SLOT_WIDTH
    flat_indices = np.repeat(first_offsets, queries_per_pair) + concatenate_ranges(queries_per_pair)
    pair_of_slot = _pad_to_bucket(np.repeat(indices, slots_per_pair))
    positions = np.zeros((len(pair_of_slot), _SLOT_WIDTH), dtype=np.int64)
    positions.flat[flat_indices] = query_positions

    lengths = activations.counts[pair_of_slot]
    hidden = _gather_rows(
        activations, pair_of_slot, _round_to_bucket(int(lengths.max())), device_context
    )
    if not device_context.mixed_precision:
        hidden = hidden.float()

    queries = Queries(
        *map(device_context.to_device, (positions, _pad_to_bucket(flat_indices), lengths))
    )
    vectors = trainable_layer.forward_at_positions(hidden, queries)[
        : len(flat_indices)
    ].float()  # [queries, D]
    target = device_context.to_device(span_of_query)[:, None].expand_as(vectors)
    pooled = vectors.new_full((len(sizes), vectors.shape[1]), -torch.inf)
    return pooled.scatter_reduce(0, target, vectors, "amax").view(len(indices), -1)


def _round_to_bucket(size: int) -> int:
    """Round `size` up to one of a few bucket sizes.

    oneDNN compiles and caches a kernel for each new shape. With arbitrary sizes, compilation takes
    as long as the matrix products, and the kernels take gigabytes.
    """
    step = max(8, 2 ** (size.bit_length() - 4))
    return -(-size // step) * step


def _pad_to_bucket(indices: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.pad(indices, (0, _round_to_bucket(len(indices)) - len(indices)), mode="edge")


def _gather_rows(
    activations: Activations, indices: NDArray[np.int64], length: int, device_context: DeviceContext
) -> Tensor:
    """Return each pair's rows, padded by repeating the last one: [pairs, length, D]."""
    counts = activations.counts[indices]
    offsets = np.minimum(np.arange(length), counts[:, None] - 1)
    rows = (activations.starts[indices, None] + offsets).ravel()
    index = torch.from_numpy(rows) if activations.rows.is_cpu else device_context.to_device(rows)
    return (
        activations.rows.index_select(0, index).to(device_context.device).view(*offsets.shape, -1)
    )
