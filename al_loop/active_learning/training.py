"""The training step: trains a round's model, and stores its predictions and summary."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from al_loop.active_learning.backfill import backfill_predictions
from al_loop.active_learning.checkpoints import CheckpointManager
from al_loop.active_learning.examples import compute_relation_statistics
from al_loop.active_learning.model_manager import ModelManager
from al_loop.active_learning.projection import compute_tsne_projection
from al_loop.active_learning.review_scheduling import (
    refresh_review_queue,
    select_informative_reviews,
)
from al_loop.active_learning.suggestions import list_pair_suggestions
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.relation_schema import StoredRelation
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.decisions import get_latest_change_id
from al_loop.db.repositories.final_labels import add_inferred_labels, delete_inferred_labels
from al_loop.db.repositories.relation_support import UNSUPPORTED_IDS_KEY
from al_loop.db.repositories.relations import read_relation_schema, save_relation
from al_loop.db.repositories.rounds import (
    add_predictions,
    delete_predictions,
    finish_round,
    get_next_round_number,
    has_round,
    open_round,
    read_candidate_relations,
    read_figures,
)
from al_loop.db.repositories.run_state import LAST_TRAINED_DECISION_ID, REVIEW_ONLY_ROUND_COUNT
from al_loop.exceptions import RunStateError
from al_loop.run_store.run_status import RoundSummary

REPORTED_PACKAGES = ("al-loop", "torch", "transformers")

log = logging.getLogger(__name__)


class RoundEvaluator(Protocol):
    """Scores a round, so that the loop itself needs no gold labels."""

    def __call__(
        self, connection: Connection, round_number: int, predictions: Mapping[RowId, Prediction]
    ) -> tuple[RoundSummary, dict[str, Any] | None]:
        """Return the round's summary and its calibration curves."""


class RoundResults(NamedTuple):
    """What a finished round stores: its summary, relation statistics and figures."""

    summary: RoundSummary
    statistics: dict[str, Any]
    figures: dict[str, Any]


class BaseTrainer(ABC):
    """Trains and finishes rounds. `on_round` is called with the summary of each."""

    database: Database
    model_manager: CheckpointManager[Any, Any]
    on_round: Callable[[RoundSummary], None]

    def train_round(self, round_number: int) -> RoundSummary:
        """Discover clusters in round 0, or train on the stored labels in a later round."""
        decision_id, cluster_ids = None, []
        if round_number == 0:
            cluster_ids = self.model_manager.discover_relations()
        else:
            decision_id = self.get_untrained_decision_id()
            self.model_manager.train_round(round_number)
        summary, statistics, figures = self.store_predictions(round_number, cluster_ids)
        figures["versions"] = {package: version(package) for package in REPORTED_PACKAGES}
        with self.database.write() as connection:
            finish_round(connection, round_number, asdict(summary), statistics, figures)
            if decision_id:
                LAST_TRAINED_DECISION_ID.write(connection, decision_id)
        self.on_round(summary)
        return summary

    @abstractmethod
    def store_predictions(self, round_number: int, cluster_ids: Sequence[int]) -> RoundResults:
        """Store a round's predictions in short transactions, so that reviewers are not blocked.

        Args:
            round_number: The round whose checkpoint has been saved.
            cluster_ids: The relation ids of the clusters that the round discovered.
        """

    @abstractmethod
    def predict_added_data(self) -> None:
        """Store the predictions for data that joined the pool after the last finished round."""

    def get_untrained_decision_id(self) -> int | None:
        """Return the id of the latest review, or None if a finished round has trained on it."""
        with self.database.read() as connection:
            latest_id = get_latest_change_id(connection)
            return latest_id if latest_id > LAST_TRAINED_DECISION_ID.read(connection) else None

    def has_untrained_reviews(self) -> bool:
        """Return whether `train_on_reviews` has new labels. This also rebuilds a damaged model.

        Raises:
            RunStateError: The oracle has begun the next round.
        """
        with self.database.read() as connection:
            round_number = get_next_round_number(connection)
            if read_candidate_relations(connection, round_number) is not None:
                raise RunStateError(
                    f"The oracle has begun round {round_number}. Resume it with its `run` command, "
                    "which also trains on reviews."
                )
        self.model_manager.load_round_model(round_number - 1)
        if not self.get_untrained_decision_id():
            log.info(f"Nothing has been reviewed since round {round_number - 1} was trained.")
            return False
        return True

    def train_on_reviews(self) -> None:
        """Train one more round without querying the oracle."""
        with self.database.write() as connection:
            round_number = get_next_round_number(connection)
            if not has_round(connection, round_number):
                open_round(connection, round_number)
                round_count = REVIEW_ONLY_ROUND_COUNT.read(connection)
                REVIEW_ONLY_ROUND_COUNT.write(connection, round_count + 1)
        self.train_round(round_number)


@dataclass
class RoundTrainer(BaseTrainer):
    """The trainer of a run on pairs."""

    database: Database
    model_manager: ModelManager
    evaluator: RoundEvaluator
    on_round: Callable[[RoundSummary], None]

    def predict_added_data(self) -> None:
        backfill_predictions(self.database, self.model_manager)

    def store_predictions(self, round_number: int, cluster_ids: Sequence[int]) -> RoundResults:
        manager = self.model_manager
        inference = manager.infer_labels(round_number)
        predictions, pool = manager.predict_rows(round_number, inference), list(manager.pool)
        inferred = {pool[index]: label for index, label in inference.inferred_labels.items()}
        with self.database.write() as connection:
            if round_number == 0:
                open_round(connection, 0)
            schema = read_relation_schema(connection)
            for cluster_id in cluster_ids:
                cluster = StoredRelation(cluster_id, "cluster", merged_into=schema.outside_id)
                save_relation(connection, cluster, round_number)
            delete_predictions(connection, round_number)
            delete_inferred_labels(connection, round_number)
        self.database.write_in_batches(
            lambda connection, batch: add_predictions(connection, round_number, batch),
            predictions.items(),
        )
        self.database.write_in_batches(
            lambda connection, batch: add_inferred_labels(connection, round_number, batch),
            inferred.items(),
        )
        with self.database.read() as connection:
            summary, curves = self.evaluator(connection, round_number, predictions)
            statistics = compute_relation_statistics(connection, pool, predictions)
            points = read_figures(connection, round_number - 1)["points"] if round_number else []
        if schema.outside_id is not None:
            suggestions = list_pair_suggestions(manager.predict_pool(round_number), schema)
            summary = replace(summary, suggestions=suggestions)
        statistics[UNSUPPORTED_IDS_KEY] = sorted(inference.unsupported_ids)
        compute_vectors = manager.load_round_model(round_number).compute_pool_vectors
        figures = {
            "points": compute_tsne_projection(pool, predictions, compute_vectors, points),
            "curves": curves,
        }
        informative = select_informative_reviews(
            self.database, manager, round_number, predictions | inferred
        )
        refresh_review_queue(self.database, pool, predictions, manager.seed, informative)
        return RoundResults(summary, statistics, figures)
