"""Attention and rotary tables for a batch of sentences that are concatenated without padding."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn

from al_loop.model.batching import concatenate_ranges
from al_loop.model.device import DeviceContext

_FLASH_HEAD_WIDTHS = range(8, 257, 8)

RotaryTables = tuple[Tensor, Tensor]
"""The cosines [..., 1, d] and the sines [..., 1, d / 2] of the rotary angles."""


@dataclass(frozen=True)
class _VarlenLayout:
    """The indices that let one kernel process sentences of all lengths."""

    boundaries: Tensor  # [sentences + 1]: the offset of each sentence
    padded_indices: Tensor  # [sentences, max length]: token indices, of which the last repeats
    unpadded_indices: Tensor  # [tokens]: the flat index of each token in the padded batch


@dataclass(frozen=True)
class Packing:
    """The layout of a batch, in which sentences of equal length are adjacent.

    A device with variable-length attention processes all sentences in each kernel. Any other
    processes one equal-length group at a time, where an operation needs rectangular input.

    Attributes:
        groups: The sentence count and the length of each group.
        positions: [tokens]: the position of each token in its sentence.
    """

    groups: list[tuple[int, int]]
    positions: Tensor
    _varlen: _VarlenLayout | None
    _rotary_tables: dict[float, RotaryTables] = field(default_factory=dict)

    @classmethod
    def from_groups(cls, groups: list[tuple[int, int]], device_context: DeviceContext) -> Packing:
        sentence_counts, group_lengths = zip(*groups, strict=True)
        lengths = np.repeat(group_lengths, sentence_counts)
        positions = device_context.to_device(concatenate_ranges(lengths))
        if not device_context.supports_varlen_attention:
            return cls(groups, positions, None)
        boundaries = np.r_[0, lengths.cumsum()].astype(np.int32)
        indices, ends = boundaries[:-1, None] + np.arange(lengths.max()), boundaries[1:, None]
        arrays = boundaries, np.minimum(indices, ends - 1), np.flatnonzero(indices < ends)
        return cls(groups, positions, _VarlenLayout(*map(device_context.to_device, arrays)))

    def unpack_blocks(self, packed: Tensor) -> list[Tensor]:
        """Split [tokens, ...] into blocks of [sentences, length, ...], which may end in padding."""
        if self._varlen is None:
            return self.unpack_groups(packed)
        return [packed[self._varlen.padded_indices]]

    def pack_blocks(self, blocks: list[Tensor]) -> Tensor:
        """Invert `unpack_blocks`."""
        if self._varlen is None:
            return torch.cat([block.flatten(0, 1) for block in blocks])
        return blocks[0].flatten(0, 1)[self._varlen.unpadded_indices]

    def unpack_groups(self, packed: Tensor) -> list[Tensor]:
        """Split [tokens, ...] into one tensor of [sentences, length, ...] per group."""
        chunks = packed.split([sentence_count * length for sentence_count, length in self.groups])
        return [
            tensor.unflatten(0, group) for tensor, group in zip(chunks, self.groups, strict=True)
        ]

    def get_rotary_tables(self, theta: float, vectors: Tensor) -> RotaryTables:
        """Return the tables for the base `theta`. All layers with that base share them."""
        if theta not in self._rotary_tables:
            self._rotary_tables[theta] = compute_rotary_tables(theta, vectors, self.positions)
        return self._rotary_tables[theta]

    def compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, radius: int | None
    ) -> Tensor:
        """Attend within each sentence, up to `radius` positions away: all [tokens, heads, d]."""
        if self._varlen is None or query.shape[-1] not in _FLASH_HEAD_WIDTHS:
            groups = zip(*map(self.unpack_groups, (query, key, value)), strict=True)
            return torch.cat([_attend_in_group(q, k, v, radius) for q, k, v in groups])
        offsets, length = self._varlen.boundaries, max(length for _, length in self.groups)
        window = radius if radius is not None and length > radius + 1 else -1
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN builds a plan for each new shape.
            context = varlen_attn(
                query, key, value, offsets, offsets, length, length, window_size=(window, window)
            )
        assert isinstance(context, Tensor)
        return context


def compute_rotary_tables(theta: float, vectors: Tensor, positions: Tensor) -> RotaryTables:
    """Compute the tables at `positions`, in the head width and the dtype of `vectors`."""
    half = vectors.shape[-1] // 2
    frequency = theta ** -(torch.arange(half, device=vectors.device) / half)
    angle = positions[..., None, None] * frequency
    return angle.cos().tile(2).to(vectors.dtype), angle.sin().to(vectors.dtype)


def apply_rotary_embedding(vectors: Tensor, tables: RotaryTables) -> Tensor:
    """Rotate [..., positions, heads, d]. Updating each half in place avoids a swapped copy."""
    cos, sin = tables
    half = sin.shape[-1]
    rotated = vectors * cos
    rotated[..., :half].addcmul_(vectors[..., half:], sin, value=-1)
    rotated[..., half:].addcmul_(vectors[..., :half], sin)
    return rotated


def _attend_in_group(query: Tensor, key: Tensor, value: Tensor, radius: int | None) -> Tensor:
    """Attend in sentences of one length: [sentences, length, heads, d] to [tokens, heads, d]."""
    length, mask = query.shape[1], None
    if radius is not None and length > radius + 1:
        position = torch.arange(length, device=query.device)
        mask = (position[:, None] - position).abs() <= radius
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    context = functional.scaled_dot_product_attention(query, key, value, mask)
    return context.transpose(1, 2).flatten(0, 1)
