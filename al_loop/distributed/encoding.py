"""Encoding and prediction on Ray Data. Workers receive the same batches as a single machine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from al_loop.data.pair import Pair
from al_loop.data.predictions import Predictions
from al_loop.distributed.mapping import map_on_cluster
from al_loop.exceptions import WorkerError
from al_loop.inference.predictor import load_predictor
from al_loop.model.base import Classifier
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.activation_cache import ActivationBatches
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.encoders.tokenization import TokenizedPair

BATCHES_PER_SHARD = 16

EncodingShard = tuple[list[TokenizedPair], list[list[list[int]]]]
"""Tokenized pairs, and batches of indices into that list."""


class RayEncoder(Encoder):
    """Tokenizes and caches locally, and runs the frozen layers on the cluster."""

    def __init__(
        self,
        config: ModelConfig,
        device_context: DeviceContext,
        *,
        address: str,
        device: str | None,
    ) -> None:
        super().__init__(config, device_context)
        create_worker = partial(
            _create_shard_encoder, config, device, device_context.mixed_precision, self.fingerprint
        )
        self._map_shards = partial(map_on_cluster, create_worker, address=address, device=device)

    def run_batches(
        self, tokenized_pairs: list[TokenizedPair], batches: Iterator[list[list[int]]]
    ) -> ActivationBatches:
        shard_batches = list(batched(batches, BATCHES_PER_SHARD, strict=False))

        def build_shard(shard: tuple[list[list[int]], ...]) -> EncodingShard:
            indices = [index for batch in shard for group in batch for index in group]
            offsets = {index: offset for offset, index in enumerate(indices)}
            renumbered = [
                [[offsets[index] for index in group] for group in batch] for batch in shard
            ]
            return [tokenized_pairs[index] for index in indices], renumbered

        for shard, rows in zip(
            shard_batches, self._map_shards(map(build_shard, shard_batches)), strict=True
        ):
            yield from zip((group for batch in shard for group in batch), rows, strict=True)


def _create_shard_encoder(
    config: ModelConfig, device: str | None, mixed_precision: bool, fingerprint: str
) -> Callable[[EncodingShard], list[torch.Tensor]]:
    # The cache is keyed by the driver's fingerprint and precision, so workers must match them.
    encoder = Encoder(
        config, replace(DeviceContext.from_name(device), mixed_precision=mixed_precision)
    )
    if encoder.fingerprint != fingerprint:
        raise WorkerError(
            f"The encoder {config.encoder} has different weights on a Ray worker. "
            "Install the same weights on every node."
        )

    def encode_shard(shard: EncodingShard) -> list[torch.Tensor]:
        # A view would be pickled with all of its batch.
        batches = encoder.run_batches(shard[0], iter(shard[1]))
        return [rows.to("cpu", copy=True) for _, rows in batches]

    return encode_shard


def predict_chunks(
    checkpoint_directory: Path,
    chunks: Iterable[Sequence[Pair]],
    address: str,
    device: str | None,
    classifier: type[Classifier] | None = None,
) -> Iterator[Predictions]:
    """Predict each chunk on the cluster. Workers receive the checkpoint files with the task."""
    paths = filter(Path.is_file, checkpoint_directory.rglob("*"))
    files = {path.relative_to(checkpoint_directory): path.read_bytes() for path in paths}
    return map_on_cluster(
        partial(_create_predictor, files, device, classifier), chunks, address, device
    )


def _create_predictor(
    files: dict[Path, bytes], device: str | None, classifier: type[Classifier] | None
) -> Callable[[Sequence[Pair]], Predictions]:
    with TemporaryDirectory() as directory:
        for path, content in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(content)
        return load_predictor(Path(directory), device=device, classifier=classifier).predict
