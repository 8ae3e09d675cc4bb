"""Runs the frozen encoder once per passage, and pools its states and attention maps by entity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from al_loop.data.document import Passage
from al_loop.model.batching import pack_by_length
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext, iter_fallback_batch_sizes, suppress_out_of_memory
from al_loop.model.document.tokenization import PassageTokenizer, TokenizedPassage, Window
from al_loop.model.encoders.activation_cache import ActivationBatches, ActivationCache, Activations
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.encoders.packing import Packing
from al_loop.utils.paths import get_cache_directory
from al_loop.utils.progress import Progress, null_progress

type CacheMode = Literal["write", "read", "off"]

# The top layers are specialized for token prediction, so they are not run.
_USED_DEPTH_FRACTION = 0.86
_POOLED_DEPTH_FRACTIONS = (0.42, 0.74, 1.0)
_NEIGHBOUR_STATE_INDEX = 1  # The pooled depth from which the adjacent tokens are read.
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 512, 16_384  # In tokens.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE = 8, 128  # Passages whose windows are batched together.
_CACHE_ROW_WIDTH = 64  # A passage's tensors are flattened, and padded to rows of this width.
_ATTENTION_FLOOR = 1e-4


class EncodedPassage(NamedTuple):
    """The encoder's output for one passage, in bfloat16 on the CPU."""

    mentions: Tensor  # [entities, 3 * D]: the mean of the mentions at three depths
    neighbours: Tensor  # [entities, 2 * D]: the mean of the tokens before, and after, them
    attention: Tensor  # [entities, entities, maps]: the log attention from one entity to another


@dataclass(frozen=True)
class EncodedPassages:
    """The encoder's output for a sequence of passages, which may be memory-mapped."""

    activations: Activations
    shapes: list[list[tuple[int, ...]]]

    def __getitem__(self, index: int) -> EncodedPassage:
        start, count = self.activations.starts[index], self.activations.counts[index]
        sizes = [int(np.prod(shape)) for shape in self.shapes[index]]
        values = self.activations.rows[start : start + count].flatten()[: sum(sizes)]
        return EncodedPassage(
            *map(Tensor.view, values.split(sizes), self.shapes[index], strict=True)
        )


@dataclass(frozen=True)
class _RecordingPacking(Packing):
    """Computes attention explicitly, to pool each layer's maps by entity.

    Attributes:
        weight_blocks: The mention weights of each block: [windows, length, entities].
        pooled_maps: For each layer and block: [windows, heads, entities, entities].
    """

    weight_blocks: list[Tensor] = field(default_factory=list)
    pooled_maps: list[list[Tensor]] = field(default_factory=list)

    @override
    def compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, radius: int | None
    ) -> Tensor:
        blocks = map(self.unpack_blocks, (query, key, value, self.positions))
        outputs, pooled_maps = [], []
        for q, k, v, positions, weights in zip(*blocks, self.weight_blocks, strict=True):
            scores = (q * q.shape[-1] ** -0.5).transpose(1, 2) @ k.permute(0, 2, 3, 1)
            index = torch.arange(q.shape[1], device=q.device)
            is_masked = (positions != index)[:, None, None]  # Padding repeats the last position.
            if radius is not None:
                is_masked = is_masked | ((index[:, None] - index).abs() > radius)
            # A finite value keeps the rows of padding, which may be fully masked, free of NaN.
            scores += is_masked.to(scores.dtype) * -1e9
            maps = scores.softmax(dim=-1)
            outputs.append((maps @ v.transpose(1, 2)).transpose(1, 2))
            pooled_maps.append(_pool_attention(maps, weights))
        self.pooled_maps.append(pooled_maps)
        return self.pack_blocks(outputs)


class PassageEncoder(Encoder):
    """Encodes passages. Of `config`, it reads only `encoder`, `depth` and `int8`.

    Attributes:
        map_count: The number of attention maps: the layers used, times their heads.
        token_embeddings: The input embeddings, on the CPU: [vocabulary, embedding width].
    """

    def __init__(self, config: ModelConfig, device_context: DeviceContext) -> None:
        depth = config.depth * _USED_DEPTH_FRACTION
        config = replace(config, tune=False, depth=depth, pool_last_layer=True)
        super().__init__(config, device_context)
        layer_count = self._pooled_depths[-1]
        self._state_depths = [max(1, round(f * layer_count)) for f in _POOLED_DEPTH_FRACTIONS]
        self._pooled_depths = sorted(set(self._state_depths))
        self.passage_tokenizer = PassageTokenizer(
            self._tokenizer.tokenizer, self._tokenizer.max_tokens
        )
        if self._is_generic:  # Fused kernels do not return their attention maps.
            self._frozen[0].set_attn_implementation("eager")  # type: ignore[operator]
        self.token_embeddings: Tensor = self._get_embedding_module().weight.detach().cpu()
        sample = Window(np.zeros(8, np.int64), np.ones((8, 3, 1), np.float32))
        self.map_count: int = self._encode_windows([sample])[0].attention.shape[-1]

    def encode_passages(
        self,
        passages: Sequence[Passage],
        cache_mode: CacheMode = "write",
        progress: Progress = null_progress,
    ) -> EncodedPassages:
        """Encode `passages`. With `cache_mode="write"`, the result is memory-mapped."""
        tokenized = list(map(self.passage_tokenizer.tokenize_passage, passages))
        shapes: list[list[tuple[int, ...]]] = [
            [(count, 3 * self.width), (count, 2 * self.width), (count, count, self.map_count)]
            for count in (item.entity_count for item in tokenized)
        ]
        sizes = np.array([sum(map(np.prod, item)) for item in shapes], np.int64)
        counts = sizes // _CACHE_ROW_WIDTH + 1
        if not passages:
            return EncodedPassages(Activations(torch.empty(0), counts, counts), shapes)

        def compute_activations(indices: list[int]) -> ActivationBatches:
            with progress("Encoding", len(indices)) as advance:
                outputs = self._iter_outputs([tokenized[index] for index in indices])
                for index, values in zip(indices, outputs, strict=True):
                    row_count = int(counts[index])
                    padding = row_count * _CACHE_ROW_WIDTH - int(sizes[index])
                    yield [index], functional.pad(values, (0, padding)).view(1, row_count, -1)
                    advance(1)

        if cache_mode == "off":
            batches = compute_activations(list(range(len(passages))))
            return EncodedPassages(Activations.from_batches(batches, counts), shapes)
        depths = "-".join(map(str, self._state_depths))
        name = f"{self.fingerprint}-{self._precision}-passages-{depths}"
        cache = ActivationCache(get_cache_directory() / "activations" / name, _CACHE_ROW_WIDTH)
        fetch = cache.fetch_activations if cache_mode == "write" else cache.read_activations
        keys = [item.compute_cache_key() for item in tokenized]
        return EncodedPassages(fetch(keys, counts, compute_activations), shapes)

    def _get_embedding_module(self) -> nn.Embedding:
        module: Any = self._frozen[0]
        if self._is_generic:
            module = module.get_input_embeddings()
        # Every architecture with an adapter registers its token embeddings before the others.
        return next(item for item in module.modules() if isinstance(item, nn.Embedding))

    def _iter_outputs(self, passages: list[TokenizedPassage]) -> Iterator[Tensor]:
        """Yield the flattened `EncodedPassage` of each passage, summed over its windows."""
        chunk_size = _CPU_CHUNK_SIZE if self._device_context.is_cpu else _GPU_CHUNK_SIZE
        for start in range(0, len(passages), chunk_size):
            chunk = passages[start : start + chunk_size]
            window_lists = [
                self.passage_tokenizer.split_windows(item) if item.entity_count else []
                for item in chunk
            ]
            outputs = self._encode_with_fallback([w for item in window_lists for w in item])
            for windows in window_lists:
                if not windows:
                    yield torch.empty(0, dtype=torch.bfloat16)
                    continue
                parts = zip(*[next(outputs) for _ in windows], strict=True)
                mentions, neighbours, attention = (sum(part[1:], part[0]) for part in parts)
                tensors = mentions, neighbours, (attention + _ATTENTION_FLOOR).log()
                yield torch.cat([tensor.flatten() for tensor in tensors]).bfloat16().cpu()

    def _encode_with_fallback(self, windows: list[Window]) -> Iterator[EncodedPassage]:
        """Encode `windows`, halving the batch size after an out-of-memory error."""
        outputs: dict[int, EncodedPassage] = {}
        batch_size = _CPU_BATCH_SIZE if self._device_context.is_cpu else _GPU_BATCH_SIZE
        token_counts = iter_fallback_batch_sizes(batch_size)
        while pending := [index for index in range(len(windows)) if index not in outputs]:
            batches = pack_by_length(pending, lambda i: len(windows[i].ids), next(token_counts))
            with suppress_out_of_memory():
                for batch in batches:
                    indices = [index for group in batch for index in group]
                    encoded = self._encode_windows([windows[index] for index in indices])
                    outputs.update(zip(indices, encoded, strict=True))
        return (outputs[index] for index in range(len(windows)))

    @torch.no_grad()
    def _encode_windows(self, windows: list[Window]) -> list[EncodedPassage]:
        """Return each window's share of its passage's output, with attention before the log."""
        lengths = [len(window.ids) for window in windows]
        groups = [(len(list(group)), length) for length, group in groupby(lengths)]
        counts = [window.weights.shape[-1] for window in windows]
        padded = [
            np.pad(window.weights, ((0, 0), (0, 0), (0, max(counts) - count)))
            for window, count in zip(windows, counts, strict=True)
        ]
        weights = self._device_context.to_device(np.concatenate(padded))
        ids = self._device_context.to_device(np.concatenate([window.ids for window in windows]))
        run = self._run_recorded_model if self._is_generic else self._run_recorded_layers
        states, attention = run(
            ids, weights[:, 0], _RecordingPacking.from_groups(groups, self._device_context)
        )
        hidden = torch.stack([states[self._pooled_depths.index(d)] for d in self._state_depths], 1)
        hidden = functional.layer_norm(hidden.float(), (self.width,))
        return [
            EncodedPassage(
                rows[:, 0, :count].T @ tokens.flatten(1),
                (rows[:, 1:, :count].permute(2, 1, 0) @ tokens[:, _NEIGHBOUR_STATE_INDEX]).flatten(
                    1
                ),
                maps[:, :count, :count].permute(1, 2, 0).float(),
            )
            for rows, tokens, maps, count in zip(
                weights.split(lengths), hidden.split(lengths), attention, counts, strict=True
            )
        ]

    def _run_recorded_layers(
        self, ids: Tensor, weights: Tensor, packing: Packing
    ) -> tuple[list[Tensor], Tensor]:
        """Run the fast path.

        Returns:
            The states at each pooled depth, [tokens, D], and [windows, maps, entities, entities].
        """
        assert isinstance(packing, _RecordingPacking)
        blocks = zip(*map(packing.unpack_blocks, (weights, packing.positions)), strict=True)
        for block, positions in blocks:
            is_token = positions == torch.arange(positions.shape[1], device=positions.device)
            packing.weight_blocks.append(block * is_token[..., None])
        states = self._run_layers(ids, packing)
        return states, torch.cat(list(map(torch.cat, packing.pooled_maps)), dim=1)

    def _run_recorded_model(
        self, ids: Tensor, weights: Tensor, packing: Packing
    ) -> tuple[list[Tensor], Tensor]:
        """Run the generic path, and return what `_run_recorded_layers` returns."""
        states, attention = [], []
        for group, block in zip(*map(packing.unpack_groups, (ids, weights)), strict=True):
            output = self._frozen[0](
                input_ids=group, output_hidden_states=True, output_attentions=True
            )
            states.append([output.hidden_states[d].flatten(0, 1) for d in self._pooled_depths])
            count, length = group.shape
            layers = (getattr(output, "attentions", None) or ())[: self._pooled_depths[-1]]
            # An architecture without dense attention maps gets one constant map.
            dense = [maps for maps in layers if maps.shape[2:] == (length, length)] or [
                block.new_zeros(count, 1, length, length)
            ]
            attention.append(torch.cat([_pool_attention(m.float(), block) for m in dense], dim=1))
        return [torch.cat(parts) for parts in zip(*states, strict=True)], torch.cat(attention)


def _pool_attention(maps: Tensor, weights: Tensor) -> Tensor:
    """Average `maps` over one entity's tokens, and sum them over another's.

    Args:
        maps: [windows, heads, length, length].
        weights: [windows, length, entities].
    """
    return weights.mT[:, None] @ maps @ (weights[:, None] > 0).to(weights.dtype)
