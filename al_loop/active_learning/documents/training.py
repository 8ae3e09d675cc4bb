"""The training step for documents: stores the facts that a round's model finds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from al_loop.active_learning.documents.model_manager import DocumentModelManager
from al_loop.active_learning.examples import compute_relation_statistics
from al_loop.active_learning.review_scheduling import refresh_review_queue
from al_loop.active_learning.suggestions import read_passage_suggestions
from al_loop.active_learning.training import BaseTrainer, RoundResults
from al_loop.data.document import Fact, Passage
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.document_facts import (
    FactKey,
    find_or_add_facts,
    get_checked_row_ids,
    get_fact_key,
    replace_predictions,
    resolve_fact_key,
)
from al_loop.db.repositories.documents import get_unpredicted_passage_ids, mark_passages_predicted
from al_loop.db.repositories.final_labels import add_inferred_labels, delete_inferred_labels
from al_loop.db.repositories.labels import add_label, get_invalidated_row_ids
from al_loop.db.repositories.passage_queries import get_read_passage_rounds
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import (
    get_next_round_number,
    open_round,
    read_predictions,
    write_relation_statistics,
)
from al_loop.db.repositories.run_state import MANIFEST, ORACLE_NAME
from al_loop.model.document.base import PassagePrediction
from al_loop.model.document.disputes import combine_labels
from al_loop.run_store.facts import FactTable
from al_loop.run_store.run_status import RoundSummary

PASSAGES_PER_TRANSACTION = 50
NO_RELATION = DirectedRelation(NO_RELATION_ID)


class DocumentRoundEvaluator(Protocol):
    """Scores a round, so that the loop itself needs no gold facts."""

    def __call__(
        self, connection: Connection, round_number: int, test_facts: Mapping[FactKey, float]
    ) -> tuple[RoundSummary, dict[str, Any] | None]:
        """Return the round's summary and its calibration curves."""


@dataclass
class DocumentTrainer(BaseTrainer):
    """The trainer of a run on documents. `test_passages` are predicted, but never stored."""

    database: Database
    model_manager: DocumentModelManager
    evaluator: DocumentRoundEvaluator
    on_round: Callable[[RoundSummary], None]
    test_passages: Sequence[Passage] = ()

    def store_predictions(self, round_number: int, cluster_ids: Sequence[int]) -> RoundResults:
        manager = self.model_manager
        if round_number == 0:
            self.database.commit(open_round, 0)
        predictions = manager.predict_pool(round_number)
        self._store_facts(round_number, predictions)
        self._record_omissions(round_number, predictions)
        self._store_inferences(round_number, predictions)
        test_predictions = manager.predict_passages(round_number, self.test_passages)
        test_facts = _collect_confidences(self.test_passages, [p.facts for p in test_predictions])
        with self.database.read() as connection:
            summary, curves = self.evaluator(connection, round_number, test_facts)
            if read_relation_schema(connection).outside_id is not None:
                summary = replace(summary, suggestions=read_passage_suggestions(connection))
        statistics = refresh_review_data(self.database, round_number)
        self.database.write_in_batches(mark_passages_predicted, predictions)
        return RoundResults(summary, statistics, {"points": [], "curves": curves})

    def predict_added_data(self) -> None:
        with self.database.read() as connection:
            last_round = get_next_round_number(connection) - 1
            passage_ids = get_unpredicted_passage_ids(connection)
        if last_round < 0 or not passage_ids:
            return
        predictions = self.model_manager.predict_pool(last_round)
        self._store_facts(last_round, {key: predictions[key] for key in passage_ids})
        statistics = refresh_review_data(self.database, last_round)
        self.database.commit(write_relation_statistics, last_round, statistics)
        self.database.write_in_batches(mark_passages_predicted, passage_ids)

    def _store_facts(self, round_number: int, predictions: Mapping[int, PassagePrediction]) -> None:
        """Add a row for each new fact, and predict every row of the passages in `predictions`.

        A row's prediction is its own relation or, below the model's threshold, no relation.
        """
        pool = self.model_manager.pool

        def add_rows(connection: Connection, passage_ids: list[int]) -> None:
            schema = read_relation_schema(connection)
            for key in passage_ids:
                find_or_add_facts(connection, key, pool[key], predictions[key].facts, schema)

        self.database.write_in_batches(add_rows, predictions, PASSAGES_PER_TRANSACTION)
        passages = [pool[key] for key in predictions]
        predicted = _collect_confidences(passages, [p.facts for p in predictions.values()])
        candidates = _collect_confidences(passages, [p.candidates for p in predictions.values()])
        table = self.database.fetch(FactTable)
        self.database.write_in_batches(
            lambda connection, batch: replace_predictions(connection, round_number, batch),
            (
                (row_id, _build_prediction(table, row_id, predicted, candidates))
                for row_id, fact in table.facts.items()
                if fact.passage_id in predictions
            ),
        )

    def _record_omissions(
        self, round_number: int, predictions: Mapping[int, PassagePrediction]
    ) -> None:
        """Label "no relation" each predicted fact that the oracle omitted from a passage it read.

        Without these labels, the oracle would seem to agree with every fact that it has seen. They
        do not reach training, and `_store_inferences` overrules them where the model is confident.
        """
        pool = self.model_manager.pool
        with self.database.read() as connection:
            table, read_ids = FactTable(connection), get_read_passage_rounds(connection).keys()
            skipped_row_ids = table.oracle_labels.keys() | get_invalidated_row_ids(connection)
            author = ORACLE_NAME.read(connection) or "the oracle"
        seen, unseen = (
            _collect_confidences(
                [pool[key] for key in ids], [predictions[key].facts for key in ids]
            )
            for ids in (list(read_ids), list(pool.keys() - read_ids))
        )
        omitted_keys = seen.keys() - unseen.keys()
        omitted_row_ids = [
            row_id
            for row_id, fact in table.facts.items()
            if row_id not in skipped_row_ids
            and resolve_fact_key(fact.key, table.schema) in omitted_keys
        ]

        def add_labels(connection: Connection, row_ids: list[RowId]) -> None:
            label = StoredLabel(NO_RELATION, "oracle", author)
            for row_id in row_ids:
                add_label(connection, row_id, label, round_number)

        self.database.write_in_batches(add_labels, omitted_row_ids)

    def _store_inferences(
        self, round_number: int, predictions: Mapping[int, PassagePrediction]
    ) -> None:
        """Combine the oracle's reading with the held-out predictions.

        A check's answer stands. A fact that it upholds gets a posterior too, because its share of
        the votes would rank the most doubtful facts above all others.
        """
        pool, labels = self.model_manager.pool, self.model_manager.read_labels()
        passages = [pool[key] for key in labels]
        combined = _collect_confidences(
            passages, [combine_labels(labels[key], predictions[key]) for key in labels]
        )
        candidates = _collect_confidences(passages, [predictions[key].candidates for key in labels])
        with self.database.read() as connection:
            table, checked_row_ids = FactTable(connection), get_checked_row_ids(connection)

        def iter_inferences() -> Iterator[tuple[RowId, Prediction]]:
            for row_id, label in table.oracle_labels.items():
                inference = _build_prediction(table, row_id, combined, candidates)
                is_rejected = NO_RELATION in (label.category, inference.category)
                if not (
                    row_id in table.person_labels or (row_id in checked_row_ids and is_rejected)
                ):
                    yield row_id, inference

        self.database.commit(delete_inferred_labels, round_number)
        self.database.write_in_batches(
            lambda connection, batch: add_inferred_labels(connection, round_number, batch),
            iter_inferences(),
        )


def refresh_review_data(database: Database, round_number: int) -> dict[str, Any]:
    """Rebuild the review queue from a round's stored predictions, and return its statistics."""
    with database.read() as connection:
        predictions = read_predictions(connection, round_number)
        statistics = compute_relation_statistics(connection, list(predictions), predictions)
        seed = MANIFEST.read(connection)["seed"]
    refresh_review_queue(database, list(predictions), predictions, seed)
    return statistics


def _collect_confidences(
    passages: Sequence[Passage], facts: Sequence[Sequence[Fact]]
) -> dict[FactKey, float]:
    """Return each distinct fact's highest confidence in any of the overlapping `passages`."""
    confidences: dict[FactKey, float] = {}
    for passage, passage_facts in zip(passages, facts, strict=True):
        for fact in passage_facts:
            key = get_fact_key(passage, fact)
            confidences[key] = max(fact.confidence, confidences.get(key, 0.0))
    return confidences


def _build_prediction(
    table: FactTable,
    row_id: RowId,
    accepted: Mapping[FactKey, float],
    candidates: Mapping[FactKey, float],
) -> Prediction:
    asserted = table.facts[row_id].key
    if (key := resolve_fact_key(asserted, table.schema)) in accepted:
        return Prediction(
            table.schema.resolve(DirectedRelation(asserted.relation_id)), accepted[key]
        )
    return Prediction(NO_RELATION, 1 - candidates.get(key, 0.0))
