"""Reads the predictions and labels of a run's pool in one transaction."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from al_loop.data.document import Entity, EntityJoin, TextRange
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction, StoredLabel, choose_final_label
from al_loop.data.pair import Pair, get_content_key
from al_loop.data.relation_schema import RelationSchema, StoredRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.entity_joins import get_effective_joins
from al_loop.db.repositories.final_labels import read_inferred_labels
from al_loop.db.repositories.labels import (
    get_effective_labels,
    get_input_labelled_row_ids,
    get_rows_labelled_before,
)
from al_loop.db.repositories.pairs import get_all_pairs, get_distinct_pairs
from al_loop.db.repositories.queries import get_failed_query_outcomes
from al_loop.db.repositories.relation_support import get_unsupported_relation_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import read_predictions
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.exceptions import RunStateError
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.document_results import DocumentResults
from al_loop.run_store.document_update import has_documents
from al_loop.run_store.holdout import has_holdout
from al_loop.run_store.run_status import resolve_round_number


class LabeledPair(NamedTuple):
    """A pair and its final relation, which holds from the head to the tail.

    Attributes:
        row_id: The database row of the pair and its duplicates.
        labelled_by: "person", "oracle" or "model".
        author: The name of the person or the LLM, or the model's round. If the model overruled
            the LLM, this names the LLM and its label too.
    """

    row_id: RowId
    pair: Pair
    relation: StoredRelation
    confidence: float
    labelled_by: str
    author: str


@dataclass(frozen=True)
class RunSnapshot:
    """The state of a run's pool, with merges resolved in every prediction and label.

    Attributes:
        pairs: Each pair of the pool and its row id, in input order.
        predictions: The predictions of round `round_number`, the last one.
        failed_row_ids: The rows whose oracle query gave no label, for example after a tied vote.
        training_row_ids: The rows that the model trained on without holding them out. Their
            predictions may only repeat their labels, so they are no evidence of precision.
        inferred_labels: The combination of each oracle label with its pair's prediction.
        unsupported_relation_ids: The relations that rest on too few oracle labels to be exported.
        evidence: For a run on documents, the evidence sentences of each distinct fact's row, in
            document offsets. Other rows are duplicates or rejected. None for a run on pairs.
        entities: The documents' entities by id, after the joins within each document.
        page_starts: `Document.page_starts` by document name.
        joins: The effective decisions on entities, within and across documents.
    """

    round_number: int
    seed: int
    relation_schema: RelationSchema
    pairs: list[tuple[Pair, RowId]]
    predictions: dict[RowId, Prediction]
    labels: dict[RowId, StoredLabel]
    failed_row_ids: set[RowId]
    training_row_ids: set[RowId]
    inferred_labels: dict[RowId, Prediction] = field(default_factory=dict)
    unsupported_relation_ids: set[int] = field(default_factory=set)
    evidence: dict[RowId, tuple[TextRange, ...]] | None = None
    entities: dict[str, Entity] = field(default_factory=dict)
    page_starts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    joins: list[EntityJoin] = field(default_factory=list)

    @classmethod
    def from_directory(cls, run_directory: RunDirectory) -> Self:
        """Read the run in `run_directory`. Raise RunStateError if a pair has no prediction."""
        with run_directory.read_database() as connection:
            round_number = resolve_round_number(connection, None)
            relation_schema = read_relation_schema(connection)
            pairs = get_all_pairs(connection, "pool")
            predictions = read_predictions(connection, round_number)
            labels = get_effective_labels(connection)
            inferred_labels = read_inferred_labels(connection, round_number)
            unsupported_ids = get_unsupported_relation_ids(connection)
            failed_row_ids = set(get_failed_query_outcomes(connection))
            settings = MANIFEST.read(connection)
            training_row_ids = _find_input_training_rows(connection, pairs)
            if not has_holdout(settings):
                training_row_ids |= get_rows_labelled_before(connection, round_number + 1)
            document_fields = {}
            if has_documents(settings):
                results = DocumentResults(connection, round_number)
                pairs = [(_join_entities(pair, results.joined_ids), row) for pair, row in pairs]
                document_fields = _get_document_fields(connection, results)
        if any(row_id not in predictions for _, row_id in pairs):
            raise RunStateError(
                f"{run_directory.path} has new pairs to predict. Let `al-loop run` finish first."
            )
        resolve = relation_schema.resolve
        predictions = {
            row_id: Prediction(resolve(predictions[row_id][0]), predictions[row_id][1])
            for _, row_id in pairs
        }
        labels = {
            row_id: label._replace(category=resolve(label.category))
            for row_id, label in labels.items()
        }
        return cls(
            round_number,
            settings["seed"],
            relation_schema,
            pairs,
            predictions,
            labels,
            failed_row_ids,
            training_row_ids,
            inferred_labels,
            unsupported_ids,
            **document_fields,
        )

    def iter_labeled_pairs(self) -> Iterator[LabeledPair]:
        """Yield each pair with its final label, except for bad entities and dropped facts."""
        model_author, schema = f"round {self.round_number}", self.relation_schema
        for pair, row_id in self.pairs:
            label = self.labels.get(row_id)
            is_dropped_fact = self.evidence is not None and row_id not in self.evidence
            if is_dropped_fact or (label and label.bad_entity):
                continue
            category, confidence, source, overruled = choose_final_label(
                label, self.predictions[row_id], schema, self.inferred_labels.get(row_id)
            )
            author = label.author if label else model_author
            if overruled:
                author = f"{model_author}, overruling {author} ({schema.format_label(overruled)})"
            yield LabeledPair(
                row_id,
                pair.swap_entities() if category.reversed else pair,
                schema[category.relation_id],
                round(confidence, 6),
                source,
                author,
            )


def _join_entities(pair: Pair, joined_ids: dict[str, str]) -> Pair:
    head, tail = (
        replace(span, entity_id=joined_ids.get(span.entity_id or "", span.entity_id))
        for span in (pair.head, pair.tail)
    )
    return replace(pair, head=head, tail=tail)


def _get_document_fields(connection: Connection, results: DocumentResults) -> dict[str, Any]:
    return {
        "evidence": {
            fact.row_id: tuple(TextRange(*each[:2]) for each in results.locate_fact(fact).sentences)
            for fact in results.facts
        },
        "entities": results.entities,
        "page_starts": results.page_starts,
        "joins": [EntityJoin(*join[:3]) for join in get_effective_joins(connection)],
    }


def _find_input_training_rows(connection: Connection, pool: list[tuple[Pair, RowId]]) -> set[RowId]:
    """Return the rows of `pool` that have an input label or duplicate a known pair."""
    row_ids = get_input_labelled_row_ids(connection)
    known = get_distinct_pairs(connection, "known").values()
    if keys := {get_content_key(each) for pair in known for each in (pair, pair.swap_entities())}:
        row_ids.update(row_id for pair, row_id in pool if get_content_key(pair) in keys)
    return row_ids
