"""Trains, saves and loads the classifier of each round."""

import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from al_loop.active_learning.checkpoints import CheckpointManager
from al_loop.data.closed_schema import ClosedSchema
from al_loop.data.ids import PoolIndex, RowId
from al_loop.data.labels import Prediction, TrainingLabel
from al_loop.data.pair import Pair
from al_loop.data.predictions import Predictions, drop_relations, merge_columns
from al_loop.data.relation import NO_RELATION_ID
from al_loop.data.relation_schema import RelationSchema
from al_loop.db.database import Connection
from al_loop.db.repositories.closed_schema import read_closed_schema
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.merges import get_base_round
from al_loop.db.repositories.offers import read_partial_lists
from al_loop.db.repositories.pairs import get_distinct_pairs, get_known_relations
from al_loop.db.repositories.relations import get_next_relation_id, read_relation_schema
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.model.base import Classifier
from al_loop.model.label_inference import LabelInference, infer_labels

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class ModelManager(CheckpointManager[Classifier, Predictions]):
    """Connects a `Classifier` to a run. It reads pairs from the database, which has no gold labels.

    With a closed schema, the classifier keeps a class for each hidden relation. `predict_pool`
    distinguishes those classes, and `predict_rows` and `infer_labels` sum them as "no relation".

    Attributes:
        relation_count: The number of clusters in round 0. None lets the classifier choose.
        ray: The Ray cluster on which the default classifier encodes pairs.
        classifier: The class to train. None selects UOREX.
        known: The distinct known pairs by row id.
        pool: The distinct pool pairs by row id, in order of pool index.
    """

    relation_count: int | None = None
    ray: str | None = None
    classifier: type[Classifier] | None = None

    def __post_init__(self) -> None:
        with self.database.read() as connection:
            self.known = get_distinct_pairs(connection, "known")
            self.pool = get_distinct_pairs(connection, "pool")
            self._test = get_distinct_pairs(connection, "test")

    def discover_relations(self) -> list[int]:
        """Train round 0, and return the relation ids of its clusters."""
        first_id = self.database.fetch(get_next_relation_id)
        cluster_ids = self._classifier.discover_relations(self.relation_count, first_id)
        self._save_checkpoint(0)
        return cluster_ids

    def train_round(self, round_number: int, *, rebuild: bool = False) -> None:
        """Train a round from the previous round's weights, on every effective label.

        With `rebuild`, labels and relation changes of later rounds are excluded.
        """
        labels, schema = self.read_labels(round_number if rebuild else None)
        base_round = self.database.fetch(get_base_round, round_number)
        self.load_round_model(base_round).train_round(labels, schema.resolve, round_number)
        self._save_checkpoint(round_number)

    def read_labels(
        self, up_to_round: int | None = None, *, trust_disputed: bool = False
    ) -> tuple[list[TrainingLabel], RelationSchema]:
        """Return the pool's effective labels, and the relation schema that resolved their merges.

        Args:
            up_to_round: The last round whose labels and merges are read. None reads all.
            trust_disputed: Trust a person's label even if other people disagreed with it.
        """
        with self.database.read() as connection:
            output_schema = read_relation_schema(connection, up_to_round)
            schema = output_schema.reveal_hidden()
            effective = get_effective_labels(connection, up_to_round=up_to_round)
            by_oracle = get_effective_labels(connection, source="oracle", up_to_round=up_to_round)
            last_round = get_next_round_number(connection) if up_to_round is None else up_to_round
            partial_lists = read_partial_lists(connection, last_round)

        def find_listed_ids(row_id: RowId) -> frozenset[int]:
            """Return the first partial list that has the oracle's answer, or an empty set."""
            for ids in partial_lists.get(row_id, ()) if row_id in by_oracle else ():
                listed = frozenset(schema.resolve_id(key) for key in ids)
                if schema.resolve(by_oracle[row_id].category).relation_id in listed:
                    return listed
            return frozenset()

        labels = []
        for index, row_id in enumerate(self.pool):
            if (label := effective.get(row_id)) and not label.bad_entity:
                trusted = label.source == "person" and (trust_disputed or label.agreement == 1)
                replaced = by_oracle.get(row_id) if trusted else None
                category = schema.resolve(label.category)
                if replaced and category.relation_id == NO_RELATION_ID:
                    # People see a hidden relation as "no relation", so this confirms the oracle.
                    hidden = schema.resolve(replaced.category)
                    is_hidden = hidden.relation_id in output_schema.hidden_ids
                    category = hidden if is_hidden else category
                labels.append(
                    TrainingLabel(
                        PoolIndex(index),
                        category,
                        label.agreement,
                        trusted,
                        schema.resolve(replaced.category) if replaced else None,
                        replaced.agreement if replaced else 1.0,
                        find_listed_ids(row_id),
                    )
                )
        return labels, schema

    def infer_labels(self, round_number: int) -> LabelInference:
        """Combine a round's predictions with the labels, and find the relations without support."""
        predictions = self.predict_pool(round_number)
        closed_schema = self.database.fetch(read_closed_schema)
        labels, schema = self.read_labels(trust_disputed=True)
        if closed_schema is None:
            return infer_labels(predictions, labels, schema)
        pool = list(self.pool.values())

        def constrain(posteriors: Predictions, indices: Sequence[PoolIndex]) -> Predictions:
            return closed_schema.constrain_predictions(posteriors, [pool[i] for i in indices])

        return infer_labels(predictions, labels, schema, constrain)

    def find_excluded_row_ids(self, connection: Connection) -> set[RowId]:
        """Return the pool pairs whose types no relation of a closed schema allows."""
        if (closed_schema := read_closed_schema(connection)) is None:
            return set()
        is_allowed = closed_schema.find_allowed_pairs(self.pool.values())
        return self.pool.keys() - compress(self.pool, is_allowed)

    def predict_pool(self, round_number: int) -> Predictions:
        """Return a round's probabilities for the pool, with merged relations summed."""
        classifier = self.load_round_model(round_number)
        if self._pool_predictions is None:
            predictions = self._merge_relations(classifier.predict_pool(), round_number)
            if closed_schema := self.database.fetch(read_closed_schema):
                predictions = closed_schema.condition_on_types(predictions, [*self.pool.values()])
            self._pool_predictions = predictions
        return self._pool_predictions

    def predict_rows(self, round_number: int, inference: LabelInference) -> dict[RowId, Prediction]:
        """Return a round's prediction for each pool and test pair, among supported relations.

        As in `predict`, a test pair may have a known relation that is absent from the pool.
        """
        dropped_ids = inference.unsupported_ids | inference.absent_ids
        closed_schema = self.database.fetch(read_closed_schema)
        predictions = select_predictions(
            self.pool, self.predict_pool(round_number), dropped_ids, closed_schema
        )
        if self._test:
            test = self.load_round_model(round_number).predict(list(self._test.values()))
            test = self._merge_relations(test, round_number)
            predictions |= select_predictions(
                self._test, test, inference.unsupported_ids, closed_schema
            )
        return predictions

    def compute_pool_features(self, round_number: int) -> NDArray[np.float32]:
        """Return the classifier's `compute_pool_features`, or its vectors if it has none."""
        classifier = self.load_round_model(round_number)
        return getattr(classifier, "compute_pool_features", classifier.compute_pool_vectors)()

    @cached_property
    def _classifier(self) -> Classifier:
        classifier_type = self.classifier
        options: dict[str, Any] = {}
        if classifier_type is None:
            from al_loop.model.uorex.classifier import UorexClassifier

            classifier_type = UorexClassifier
            if self.ray:
                from al_loop.distributed.encoding import RayEncoder

                options["encoder"] = partial(RayEncoder, address=self.ray, device=self.device)
        elif self.ray:
            log.warning("`ray` is ignored: a custom `classifier` encodes its own pairs.")
        with self.database.read() as connection:
            schema = read_relation_schema(connection).reveal_hidden()
            categories = get_known_relations(connection)
        return classifier_type(
            self.config,
            list(self.known.values()),
            [schema.resolve(categories[row_id]) for row_id in self.known],
            list(self.pool.values()),
            seed=self.seed,
            device=self.device,
            progress=self.progress,
            **options,
        )

    def _merge_relations(self, predictions: Predictions, round_number: int) -> Predictions:
        if round_number == 0:  # Its clusters are not stored yet, and round 0 merges nothing.
            return predictions
        return merge_columns(predictions, self.database.fetch(read_relation_schema).reveal_hidden())


def select_predictions(
    pairs: Mapping[RowId, Pair],
    predictions: Predictions,
    dropped_ids: Set[int],
    closed_schema: ClosedSchema | None,
) -> dict[RowId, Prediction]:
    """Return the most probable category of each of `pairs`, from its row of `predictions`.

    It is within `closed_schema` or, for an open schema, not among `dropped_ids`.
    """
    if closed_schema:
        predictions = closed_schema.constrain_predictions(predictions, list(pairs.values()))
    else:
        predictions = drop_relations(predictions, dropped_ids)
    entries = map(Prediction, predictions.best, predictions.confidence.tolist(), strict=True)
    return dict(zip(pairs, entries, strict=True))
