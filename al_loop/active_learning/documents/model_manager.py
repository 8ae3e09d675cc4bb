"""Trains, saves and loads the document model of each round."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from al_loop.active_learning.checkpoints import CheckpointManager
from al_loop.active_learning.documents.labels import read_passage_labels
from al_loop.data.document import Fact, Passage
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_schema import RelationSchema
from al_loop.db.repositories.closed_schema import read_closed_schema
from al_loop.db.repositories.documents import read_passages
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.model.document.base import DocumentClassifier, PassageLabels, PassagePrediction


@dataclass(eq=False)
class DocumentModelManager(CheckpointManager[DocumentClassifier, list[PassagePrediction]]):
    """Connects a `DocumentClassifier` to a run.

    Attributes:
        pool: The stored passages by id, in order of pool index. They have no gold labels.
    """

    def __post_init__(self) -> None:
        self.pool = self.database.fetch(read_passages)

    def discover_relations(self) -> list[int]:
        """Save the untrained model. The oracle proposes relations, so there are no clusters."""
        self.train_round(0, rebuild=True)
        return []

    def train_round(self, round_number: int, *, rebuild: bool = False) -> None:
        labels = self.read_labels(round_number if rebuild else None)
        self._loaded_round = None
        self._classifier.train_round(list(labels.values()), round_number)
        self._save_checkpoint(round_number)

    def read_labels(self, up_to_round: int | None = None) -> dict[int, PassageLabels]:
        """Return the training labels by passage id."""
        return self.database.fetch(read_passage_labels, self.pool, up_to_round)

    def predict_pool(self, round_number: int) -> dict[int, PassagePrediction]:
        """Return a round's prediction for each passage, by id, with merges resolved."""
        classifier = self.load_round_model(round_number)
        if self._pool_predictions is None:
            self._pool_predictions = classifier.predict_pool()
        predictions = self._apply_schema(self._pool_predictions, self.pool.values())
        return dict(zip(self.pool, predictions, strict=True))

    def predict_passages(
        self, round_number: int, passages: Sequence[Passage]
    ) -> list[PassagePrediction]:
        """Return a round's predictions for `passages` outside the pool, with merges resolved."""
        classifier = self.load_round_model(round_number)
        predictions = classifier.predict(passages, self.progress) if passages else []
        return self._apply_schema(predictions, passages)

    @cached_property
    def _classifier(self) -> DocumentClassifier:
        from al_loop.model.document.classifier import PassageClassifier

        pool = list(self.pool.values())
        return PassageClassifier(
            self.config, pool, seed=self.seed, device=self.device, progress=self.progress
        )

    def _apply_schema(
        self, predictions: list[PassagePrediction], passages: Iterable[Passage]
    ) -> list[PassagePrediction]:
        """Resolve merges, and remove the candidates that a closed schema does not allow."""
        predictions = self._resolve_merges(predictions)
        if (schema := self.database.fetch(read_closed_schema)) is None:
            return predictions
        return [
            replace(each, candidates=tuple(x for x in each.candidates if schema.allows_fact(x, p)))
            for each, p in zip(predictions, passages, strict=True)
        ]

    def _resolve_merges(self, predictions: list[PassagePrediction]) -> list[PassagePrediction]:
        schema = self.database.fetch(read_relation_schema)
        if all(relation.merged_into is None for relation in schema):
            return predictions
        return [
            replace(each, candidates=_merge_facts(each.candidates, schema)) for each in predictions
        ]


def _merge_facts(facts: Iterable[Fact], schema: RelationSchema) -> tuple[Fact, ...]:
    """Resolve the relations of `facts`, and keep the first of any that become equal."""
    merged: dict[tuple[int, int, int], Fact] = {}
    for fact in facts:
        relation_id, is_reversed = schema.resolve(DirectedRelation(fact.relation_id))
        head, tail = (fact.tail, fact.head) if is_reversed else (fact.head, fact.tail)
        if relation_id != NO_RELATION_ID:
            merged.setdefault((head, relation_id, tail), Fact(head, relation_id, tail, *fact[3:]))
    return tuple(merged.values())
