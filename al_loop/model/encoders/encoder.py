"""The frozen layers of the encoder (equation 1), run once per distinct input.

The generic path calls the model's own forward pass. For architectures with an adapter, the fast
path runs `TransformerLayer` instead, which also supports `tune` and `int8`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from al_loop.data.pair import Pair
from al_loop.exceptions import ConfigurationError
from al_loop.model.batching import concatenate_ranges, pack_by_length
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext, iter_fallback_batch_sizes, suppress_out_of_memory
from al_loop.model.encoders.activation_cache import (
    KEY_BYTES,
    ActivationBatches,
    ActivationCache,
    Activations,
)
from al_loop.model.encoders.adapters import LAYER_ADAPTERS, load_encoder_components
from al_loop.model.encoders.packing import Packing
from al_loop.model.encoders.quantization import quantize_layer
from al_loop.model.encoders.tokenization import PairTokenizer, TokenizedPair
from al_loop.utils.paths import get_cache_directory
from al_loop.utils.progress import Progress, null_progress

# Tokens per batch: sized for a CPU's cache, or to saturate a GPU.
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 768, 32_768
# Pairs that are tokenized at a time, while a GPU encodes the previous ones.
_PIPELINE_CHUNK_SIZE = 2048
# The last layer is specialized for token prediction, so a lower layer's output is pooled.
_LOWER_DEPTH_FRACTION = 0.86


@dataclass(frozen=True)
class EncodedPairs:
    """The frozen layers' output for a sequence of pairs."""

    activations: Activations
    spans: NDArray[np.int64]  # [pairs, spans, 2]: the ranges of positions to pool
    features: Tensor | None = None  # [pairs, width]: a frozen network's features, if precomputed

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, indices: NDArray[np.int64]) -> EncodedPairs:
        activations = self.activations
        return EncodedPairs(
            Activations(activations.rows, activations.starts[indices], activations.counts[indices]),
            self.spans[indices],
            None if self.features is None else self.features[torch.from_numpy(indices)],
        )


class Encoder:
    """A pretrained encoder, used up to the layer that `config.depth` selects.

    With `config.tune`, a pair is encoded as that layer's input, with one row per token. Otherwise
    it is encoded as pooled features, with one row per span at a lower layer and, with
    `config.pool_last_layer`, at that layer too. Layers above the highest pooled one are not run.

    Attributes:
        trainable_layer: The layer that the network fine-tunes, or None.
        fingerprint: A hash of the frozen weights, independent of the model's name.
        width: The dimension of a row.
        depth_count: The number of layers whose output is pooled.
        span_count: The number of pooled vectors per layer.
    """

    def __init__(self, config: ModelConfig, device_context: DeviceContext) -> None:
        components = load_encoder_components(config.encoder)
        model = components.model
        self._is_generic = components.layers is None
        if self._is_generic and config.tune:
            raise ConfigurationError(
                f"`tune` is true, but the encoder {config.encoder} has the architecture "
                f"{model.config.model_type}. Set it to false, or use one of: "
                f"{', '.join(LAYER_ADAPTERS)}."
            )
        layer_count = max(1, round(config.depth * model.config.num_hidden_layers))
        self._pooled_depths = [round(_LOWER_DEPTH_FRACTION * layer_count)]
        if config.pool_last_layer or config.tune:
            self._pooled_depths = sorted({*self._pooled_depths, layer_count})
        layers = (components.layers or [])[: self._pooled_depths[-1]]
        self._device_context = device_context
        self._tokenizer = PairTokenizer(
            components.tokenizer, config.prompt, config.max_length, components.max_tokens
        )
        self.width: int = model.config.hidden_size
        self.trainable_layer = layers.pop() if config.tune else None
        self.depth_count = 1 if self.trainable_layer else len(self._pooled_depths)
        self.span_count = 2 + config.prompt.count("{mask}")
        self._frozen = nn.ModuleList([model] if self._is_generic else [model.embeddings, *layers])
        self.fingerprint = compute_fingerprint(self._frozen)
        self._precision = "bfloat16" if device_context.mixed_precision else "float32"
        if config.int8 and device_context.supports_int8 and not self._is_generic:
            self._precision = "int8"
            for layer in layers:
                quantize_layer(layer)
        for module in self._frozen.modules():
            if device_context.mixed_precision and isinstance(module, nn.Linear):
                module.bfloat16()  # Autocast would convert the weights again for every batch.
        if device_context.mixed_precision and self._is_generic:
            for parameter in model.parameters():  # Some models, such as DeBERTa, fail in autocast.
                parameter.data = parameter.data.bfloat16()
        self._frozen.to(device_context.device)

    def encode_pairs(
        self,
        pairs: Sequence[Pair],
        *,
        use_cache: bool = True,
        update_cache: bool = True,
        progress: Progress = null_progress,
    ) -> EncodedPairs:
        if not use_cache:
            return self._encode_without_cache(pairs, progress)
        tokenized = self._tokenizer(pairs)
        lengths, spans, counts = self._collect_layout(tokenized)

        def compute_activations(indices: list[int]) -> ActivationBatches:
            with progress("Encoding", int(lengths[indices].sum())) as advance:
                for batch, rows in self._run_with_fallback(tokenized, indices):
                    yield batch, rows
                    advance(int(lengths[batch].sum()))

        # Token rows do not depend on the spans, so pairs with equal tokens share a cache entry.
        contents = (
            item.ids.tobytes() + (b"" if self.trainable_layer else spans[index].tobytes())
            for index, item in enumerate(tokenized)
        )
        keys = [hashlib.sha256(content).digest()[:KEY_BYTES] for content in contents]
        suffix = "pieces" if self.trainable_layer else "-".join(map(str, self._pooled_depths))
        name = f"{self.fingerprint}-{self._precision}-{suffix}"
        cache = ActivationCache(get_cache_directory() / "activations" / name, self.width)
        fetch = cache.fetch_activations if update_cache else cache.read_activations
        activations = fetch(keys, counts, compute_activations)
        return EncodedPairs(activations.to_device(self._device_context.device), spans)

    def _encode_without_cache(self, pairs: Sequence[Pair], progress: Progress) -> EncodedPairs:
        """Tokenize and encode in chunks. CUDA is asynchronous, so the two steps overlap.

        Without variable-length attention, all pairs form one chunk, for large equal-length groups.
        """
        is_pipelined = self._device_context.supports_varlen_attention and not self._is_generic
        chunk_size = _PIPELINE_CHUNK_SIZE if is_pipelined else len(pairs)
        tokenized: list[TokenizedPair] = []
        batches = []
        with progress("Encoding", len(pairs)) as advance:
            for start in range(0, len(pairs), chunk_size):
                tokenized += self._tokenizer(pairs[start : start + chunk_size])
                indices = list(range(start, len(tokenized)))
                for group, rows in self._run_with_fallback(tokenized, indices):
                    batches.append((group, rows))
                    advance(len(group))
        _, spans, counts = self._collect_layout(tokenized)
        return EncodedPairs(Activations.from_batches(iter(batches), counts), spans)

    def _collect_layout(self, tokenized: list[TokenizedPair]) -> tuple[NDArray[np.int64], ...]:
        """Return each pair's token count, spans, and number of encoded rows."""
        lengths = np.array([len(item.ids) for item in tokenized])
        pooled_counts = np.full_like(lengths, self.depth_count * self.span_count)
        spans = np.array([item.spans for item in tokenized])
        return lengths, spans, lengths if self.trainable_layer else pooled_counts

    @torch.no_grad()
    def forward(self, batch: list[list[TokenizedPair]]) -> list[Tensor]:
        """Return the rows of each equal-length group in `batch`: [sentences, rows, D]."""
        items = [item for group in batch for item in group]
        groups = [(len(group), len(group[0].ids)) for group in batch]
        packing = Packing.from_groups(groups, self._device_context)
        to_device = self._device_context.to_device
        ids = to_device(np.concatenate([item.ids for item in items], dtype=np.int64))
        if self.trainable_layer:
            return packing.unpack_groups(self._run_layers(ids, packing)[-1].bfloat16())
        ranges = np.array([item.spans for item in items])  # [sentences, spans, 2]
        if self._is_generic:
            states = self._run_model(ids, packing)
        else:
            states = self._run_layers(ids, packing, to_device(_list_span_rows(ranges, groups)))
        normalized = functional.layer_norm(torch.stack(states, dim=1).float(), (self.width,))
        blocks = packing.unpack_blocks(normalized)
        spans = to_device(ranges).split(list(map(len, blocks)))
        pooled = torch.cat(list(map(_average_spans, blocks, spans, strict=True)))
        return list(pooled.split(list(map(len, batch))))

    def _run_model(self, ids: Tensor, packing: Packing) -> list[Tensor]:
        """Run the generic path. Return the hidden states at each pooled depth: [tokens, D]."""
        states = []
        for group in packing.unpack_groups(ids):
            outputs = self._frozen[0](input_ids=group, output_hidden_states=True).hidden_states
            states.append([outputs[depth].flatten(0, 1) for depth in self._pooled_depths])
        return [torch.cat(groups) for groups in zip(*states, strict=True)]

    def _run_layers(
        self, ids: Tensor, packing: Packing, rows: Tensor | None = None
    ) -> list[Tensor]:
        """Run the fast path on all sentences at once. The last layer updates only `rows`, if given.

        Returns:
            The trainable layer's input or, without one, what `_run_model` returns.
        """
        embeddings, *layers = self._frozen
        hidden = packing.pack_blocks(list(map(embeddings, packing.unpack_blocks(ids))))
        states = []
        with self._device_context.autocast():
            for depth, layer in enumerate(layers, start=1):
                hidden = layer(hidden, packing, rows if depth == len(layers) else None)
                if not self.trainable_layer and depth in self._pooled_depths:
                    states.append(hidden)
        return [hidden] if self.trainable_layer else states

    def _run_with_fallback(
        self, tokenized: list[TokenizedPair], indices: list[int]
    ) -> ActivationBatches:
        """Encode the pairs at `indices`, halving the batch size after an out-of-memory error."""
        pending = set(indices)
        for token_count in iter_fallback_batch_sizes(
            _CPU_BATCH_SIZE if self._device_context.is_cpu else _GPU_BATCH_SIZE
        ):
            batches = pack_by_length(sorted(pending), lambda i: len(tokenized[i].ids), token_count)
            with suppress_out_of_memory():
                for group, rows in self.run_batches(tokenized, batches):
                    pending.difference_update(group)
                    yield group, rows
                return

    def run_batches(
        self, tokenized: list[TokenizedPair], batches: Iterator[list[list[int]]]
    ) -> ActivationBatches:
        """Call `forward` on each batch. A subclass may distribute the calls over a cluster."""

        def run_batch(batch: list[list[int]]) -> list[Tensor]:
            return self.forward([[tokenized[index] for index in group] for group in batch])

        # One batch per core avoids the synchronization of intra-op parallelism.
        thread_count = torch.get_num_threads()
        max_workers = thread_count if self._device_context.is_cpu else 1
        pool = ThreadPoolExecutor(max_workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            queue = [
                (batch, pool.submit(run_batch, batch)) for batch in islice(batches, 2 * max_workers)
            ]
            while queue:
                batch, future = queue.pop(0)
                yield from zip(batch, future.result(), strict=True)
                queue += [(batch, pool.submit(run_batch, batch)) for batch in islice(batches, 1)]
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(thread_count)


def _list_span_rows(spans: NDArray[np.int64], groups: list[tuple[int, int]]) -> NDArray[np.int64]:
    """Return the packed indices of the tokens in `spans`, which is [sentences, spans, 2]."""
    sentence_counts, group_lengths = zip(*groups, strict=True)
    lengths = np.repeat(group_lengths, sentence_counts)
    starts, ends = (spans + (lengths.cumsum() - lengths)[:, None, None]).reshape(-1, 2).T
    return np.unique(np.repeat(starts, ends - starts) + concatenate_ranges(ends - starts))


def _average_spans(hidden: Tensor, spans: Tensor) -> Tensor:
    """Pool [sentences, length, depths, D] over `spans`: [sentences, depths * spans, D]."""
    position = torch.arange(hidden.shape[1], device=hidden.device)
    in_span = (position >= spans[..., :1]) & (position < spans[..., 1:])
    weights = in_span / in_span.sum(dim=-1, keepdim=True)  # [sentences, spans, length]
    return torch.einsum("nsl,nlvd->nvsd", weights, hidden).flatten(1, 2).bfloat16()


def compute_fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for weights in module.parameters():
        digest.update(weights.contiguous().numpy().data)
    return digest.hexdigest()[:24]
