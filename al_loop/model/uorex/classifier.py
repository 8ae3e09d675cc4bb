"""UOREX as a `Classifier`: it discovers relations, trains on labels, and predicts."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_loop.data.ids import PoolIndex
from al_loop.data.labels import TrainingLabel
from al_loop.data.pair import Pair
from al_loop.data.predictions import Predictions
from al_loop.data.relation import DirectedRelation
from al_loop.exceptions import ConfigurationError
from al_loop.model.checkpoint import Checkpoint
from al_loop.model.clustering import agglomerative, fuzzy_cmeans
from al_loop.model.config import ModelConfig
from al_loop.model.device import DeviceContext
from al_loop.model.encoders.encoder import Encoder
from al_loop.model.label_noise import estimate_label_noise
from al_loop.model.seeding import seed_torch
from al_loop.model.uorex.label_loss import DEFAULT_TEMPERATURE, LabelTensors
from al_loop.model.uorex.label_split import divide_split_relations
from al_loop.model.uorex.network import Network, PairIndices
from al_loop.model.uorex.predictor import UorexPredictor
from al_loop.model.uorex.projector import compute_group_means
from al_loop.model.uorex.pseudo_labelers import (
    ClusteringPseudoLabeler,
    LabelPropagationPseudoLabeler,
    PseudoLabeler,
)
from al_loop.model.uorex.trainer import Phase, Trainer, build_schedule
from al_loop.utils.progress import Progress, null_progress

# A round trains on every label, and on a sample of this many other pairs of a larger pool.
_MAX_UNLABELLED_PAIRS = 50_000
# Frozen features of up to this many pairs stay in memory: 300 MB in the default recipe.
_MAX_PRECOMPUTED_PAIRS = 65_000
_PROJECTOR_SAMPLE_SIZE = 6000  # for the known pairs and for the pool, each
# A round has up to this many times more epochs, to overwrite what an unreliable oracle taught.
_EXTRA_EPOCH_FACTOR = 2
_MIN_PROBABILITY = 1e-9


class UorexClassifier:
    """The default `Classifier`. The constructor encodes `pool` and `known`, which may be empty."""

    def __init__(
        self,
        config: ModelConfig,
        known: Sequence[Pair],
        known_categories: Sequence[DirectedRelation],
        pool: Sequence[Pair],
        *,
        seed: int = 0,
        device: str | None = None,
        progress: Progress = null_progress,
        encoder: Callable[[ModelConfig, DeviceContext], Encoder] = Encoder,
    ) -> None:
        self._config, self._seed, self._progress = config, seed, progress
        self._device_context = DeviceContext.from_name(device)
        self._encoder = encoder(config, self._device_context)
        sample = _sample_known_pairs(known, known_categories, config.known_per_relation)
        self._known_categories = [known_categories[index] for index in sample]
        pairs = [*(known[index] for index in sample), *pool]
        self._encoded = self._encoder.encode_pairs(pairs, progress=progress)
        self._known, self._pool = np.split(np.arange(len(pairs)), [len(sample)])
        self._labelled: list[PoolIndex] = []
        with seed_torch(seed, self._device_context):
            self._network = Network(config, self._encoder, self._device_context)

    def discover_relations(self, relation_count: int | None, first_id: int) -> list[int]:
        """Train round 0, and return the ids of its clusters, consecutive from `first_id`.

        If `relation_count` is None, the number of new relations in the pool is estimated.
        """
        if relation_count and relation_count > len(self._pool):
            raise ConfigurationError(
                f"The pool's {len(self._pool)} distinct pairs cannot hold "
                f"{relation_count} relations. Add more pairs, or reduce `relations`."
            )
        config, network, classifiers = self._config, self._network, self._network.classifiers
        rng = np.random.default_rng([self._seed, 0])
        pool = self._sample_training_pool([], rng)
        classifiers.ensure_columns(self._known_categories)
        labels = LabelTensors.from_labels(
            [], classifiers.ensure_columns([]), config, self._device_context
        )
        self._fit_projector(rng)
        self._precompute_features()

        def add_clusters(count: int) -> Tensor:
            columns = classifiers.ensure_columns(
                [DirectedRelation(first_id + i) for i in range(count)]
            )
            classifiers.open[columns] = classifiers.clustered[columns] = True
            return columns

        if config.clustering == "restarts":
            if not relation_count:
                raise ConfigurationError(
                    '`clustering="restarts"` needs the number of relations. Pass `relations=K`.'
                )
            add_clusters(relation_count)
            pseudo_labeler = ClusteringPseudoLabeler(config, network, labels, None, rng)
            self._run_trainer(0, pool, labels, pseudo_labeler, build_schedule(config), rng)
        else:
            features = network.compute_all_features(self._encoded, pool)
            targets = self._merge_clusters(features, relation_count, add_clusters, rng)
            self._run_trainer(
                0, pool, labels, lambda *_: targets[:, None], build_schedule(config), rng
            )
            classifiers.temperature.fill_(DEFAULT_TEMPERATURE)
        self._fit_coverage(pool, labels, rng)
        return list(range(first_id, first_id + int(classifiers.clustered.sum())))

    def train_round(
        self,
        training_labels: Sequence[TrainingLabel],
        resolve: Callable[[DirectedRelation], DirectedRelation],
        round_number: int,
    ) -> None:
        """Train one round, starting from the current weights.

        Args:
            training_labels: The effective label of every labelled pool pair.
            resolve: Maps a category to the one into which it has been merged.
            round_number: Seeds the round's random generator.
        """
        config, network, classifiers = self._config, self._network, self._network.classifiers
        rng = np.random.default_rng([self._seed, round_number])
        self._known_categories = [resolve(category) for category in self._known_categories]
        pool = self._sample_training_pool(training_labels, rng)
        features = network.compute_all_features(self._encoded, pool)
        with torch.no_grad():
            previous = (classifiers(features)[0] / classifiers.temperature).softmax(-1)

        pseudo_labeler: PseudoLabeler
        epoch_count = config.round_epochs
        if config.clustering == "restarts":
            assigned = previous.mean(dim=1)[:, classifiers.clustered]
            labels = self._build_label_tensors(training_labels, pool, previous)
            pseudo_labeler = ClusteringPseudoLabeler(config, network, labels, assigned, rng)
        else:
            previous = previous @ classifiers.merge_columns(resolve)
            labels = self._build_label_tensors(training_labels, pool, previous)
            new_column_count = len(classifiers.categories) - previous.shape[-1]
            previous = torch.nn.functional.pad(previous, (0, new_column_count))
            previous, labels = divide_split_relations(previous, features, labels, classifiers)
            pseudo_labeler = LabelPropagationPseudoLabeler(
                config, network, labels, features, previous, rng
            )
            unreliability = 1 - pseudo_labeler.reliability
            epoch_count += round(epoch_count * _EXTRA_EPOCH_FACTOR * unreliability)
        self._run_trainer(
            round_number, pool, labels, pseudo_labeler, [Phase.MAIN] * epoch_count, rng
        )
        self._fit_coverage(pool, labels, rng)
        self._labelled = [label.pool_index for label in training_labels]

        if config.folds > 1 and training_labels:
            features = network.compute_all_features(self._encoded, self._pool[self._labelled])
            logits = network.compute_logits(features, self._get_held_out_folds()[self._labelled])
            classifiers.temperature.copy_(labels.fit_temperature(logits))

    def predict_pool(self) -> Predictions:
        """Predict the pool. With several folds, a labelled pair uses its held-out fold."""
        config = self._config
        predictions = self._network.predict(self._encoded, self._pool, self._get_held_out_folds())
        # A tuned encoder layer is common to all folds, so it is trained on every label.
        is_held_out = config.robust and config.folds > 1 and not config.tune
        return replace(predictions, is_held_out=is_held_out)

    def predict(self, pairs: Sequence[Pair]) -> Predictions:
        encoded = self._encoder.encode_pairs(pairs, progress=self._progress)
        return self._network.predict(encoded, np.arange(len(pairs)))

    @torch.no_grad()
    def compute_pool_vectors(
        self, indices: Sequence[PoolIndex] | None = None
    ) -> NDArray[np.float32]:
        """Project the pool pairs at `indices`, or all of them, into the clustering space."""
        pair_indices = self._pool if indices is None else self._pool[list(indices)]
        points: Tensor = self._network.projector(
            self._network.compute_all_features(self._encoded, pair_indices)
        )
        return points.cpu().numpy()

    def compute_pool_features(self) -> NDArray[np.float32]:
        """Return the pool's features before projection, which can discard a rare relation."""
        return self._network.compute_all_features(self._encoded, self._pool).cpu().numpy()

    def save_checkpoint(self, directory: Path) -> None:
        Checkpoint.from_network(
            self._network, self._config, self._encoder, self._labelled
        ).write_files(directory)

    def load_checkpoint(self, directory: Path) -> None:
        """Restore a round's state. Pairs may have been appended to the pool since."""
        checkpoint = Checkpoint.from_directory(directory)
        self._network = checkpoint.build_network(self._encoder, self._device_context)
        self._labelled = checkpoint.labelled_indices
        self._precompute_features()

    @classmethod
    def load_predictor(cls, directory: Path, *, device: str | None = None) -> UorexPredictor:
        return UorexPredictor(directory, device)

    def _precompute_features(self) -> None:
        """Compute the features once if training cannot change them. Each round reads them often."""
        encoded = replace(self._encoded, features=None)
        is_frozen = self._config.projector == "whitening" and not self._config.tune
        if is_frozen and len(encoded) <= _MAX_PRECOMPUTED_PAIRS:
            features = self._network.compute_all_features(encoded, np.arange(len(encoded)))
            self._encoded = replace(encoded, features=features)

    def _sample_training_pool(
        self, training_labels: Sequence[TrainingLabel], rng: np.random.Generator
    ) -> PairIndices:
        labelled_indices = np.array([label.pool_index for label in training_labels], dtype=np.int64)
        sample = rng.permutation(len(self._pool))[:_MAX_UNLABELLED_PAIRS]
        return self._pool[np.union1d(sample, labelled_indices)]

    def _build_label_tensors(
        self, training_labels: Sequence[TrainingLabel], pool: PairIndices, previous: Tensor
    ) -> LabelTensors:
        """Allocate columns for known and labelled relations, and index the labels into `pool`.

        `previous` holds the previous round's predictions for `pool`: [pool, folds, columns].
        """
        config, classifiers = self._config, self._network.classifiers
        classifiers.ensure_columns(self._known_categories)
        columns = classifiers.ensure_columns([label.category for label in training_labels])
        classifiers.open[columns] = True
        indices = np.array([label.pool_index for label in training_labels], dtype=np.int64)
        rows, noise = pool.searchsorted(self._pool[indices]), None
        if config.robust:
            replaced = (label.oracle_category for label in training_labels)
            classifiers.ensure_columns(list(filter(None, replaced)))
            held_out = previous[rows.tolist(), (indices % config.folds).tolist()].cpu().numpy()
            padding = ((0, 0), (0, len(classifiers.categories) - held_out.shape[1]))
            held_out = np.pad(held_out, padding) + _MIN_PROBABILITY
            noise = estimate_label_noise(
                training_labels, Predictions(classifiers.categories, held_out)
            )
        labels = LabelTensors.from_labels(
            training_labels, columns, config, self._device_context, noise
        )
        return replace(labels, indices=rows)

    def _run_trainer(
        self,
        round_number: int,
        pool: PairIndices,
        labels: LabelTensors,
        pseudo_labeler: PseudoLabeler,
        phases: Sequence[Phase],
        rng: np.random.Generator,
    ) -> None:
        config, network = self._config, self._network
        encoded = self._encoded[np.concatenate([self._known, pool])]
        trainer = Trainer(config, network, encoded, self._get_known_columns(), labels, rng)
        step_count = len(phases) * trainer.steps_per_epoch
        with self._progress(f"Training round {round_number}", step_count) as advance:
            trainer.train_epochs(phases, pseudo_labeler, advance)

    @torch.no_grad()
    def _fit_coverage(
        self, pool: PairIndices, labels: LabelTensors, rng: np.random.Generator
    ) -> None:
        if self._config.robust:
            network = self._network
            points = network.projector(network.compute_all_features(self._encoded, pool))
            network.coverage.fit_regions(points, labels.indices, rng)

    def _get_known_columns(self) -> Tensor:
        return self._network.classifiers.ensure_columns(self._known_categories)

    def _get_held_out_folds(self) -> Tensor:
        folds = np.full(len(self._pool), -1)
        folds[self._labelled] = np.array(self._labelled) % self._config.folds
        return self._device_context.to_device(folds)

    def _fit_projector(self, rng: np.random.Generator) -> None:
        known, pool = (
            rng.permutation(x)[:_PROJECTOR_SAMPLE_SIZE] for x in (self._known, self._pool)
        )
        pair_indices = np.concatenate([known, pool])
        pooled = self._network.compute_all_features(self._encoded, pair_indices, preprocess=False)
        with seed_torch(self._seed, self._device_context):
            columns = self._get_known_columns()[torch.from_numpy(known)]
            self._network.projector.fit_weights(pooled[: len(known)], columns, pooled[len(known) :])

    @torch.no_grad()
    def _merge_clusters(
        self,
        features: Tensor,
        relation_count: int | None,
        add_clusters: Callable[[int], Tensor],
        rng: np.random.Generator,
    ) -> Tensor:
        """Return soft assignments to new clusters and to the known relations in the pool."""
        network, fuzziness = self._network, self._config.fuzziness
        points = agglomerative.smooth_points(network.projector(features), rng)
        known = (
            network.compute_all_features(self._encoded, self._known)
            if len(self._known)
            else features[:0]
        )
        known_means = compute_group_means(known, self._get_known_columns())
        cut = agglomerative.choose_dendrogram_cut(
            points, features, known_means, relation_count, fuzziness, rng
        )
        centres = fuzzy_cmeans.fit_centres(points, cut.centres[None], fuzziness)[0]
        columns = cut.known_columns.masked_scatter(
            cut.known_columns < 0, add_clusters(cut.new_count)
        )
        targets = features.new_zeros(len(features), len(network.classifiers.categories))
        return targets.index_add_(
            1, columns, fuzzy_cmeans.compute_memberships(points, centres, fuzziness)
        )


def _sample_known_pairs(
    known: Sequence[Pair], categories: Sequence[DirectedRelation], max_count: int
) -> list[int]:
    """Select up to `max_count` pairs per relation (0 for all), regardless of seed and order."""
    indices_by_category = defaultdict(list)
    for index, category in enumerate(categories):
        indices_by_category[category].append(index)

    def hash_sort_key(index: int) -> bytes:
        return hashlib.sha256(known[index].text.encode()).digest()

    groups = (sorted(group, key=hash_sort_key) for group in indices_by_category.values())
    return sorted(index for group in groups for index in group[: max_count or None])
