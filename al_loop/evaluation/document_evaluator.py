"""Scores the facts of a run on documents. Gold facts are used here, and influence nothing else."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from al_loop.data.closed_schema import GoldLabelFilter
from al_loop.data.document import Document, NamedFact
from al_loop.data.relation import NO_RELATION_ID
from al_loop.data.relation_names import normalize_relation_name
from al_loop.db.database import Connection
from al_loop.db.repositories.document_facts import FactKey, resolve_fact_key
from al_loop.db.repositories.documents import count_documents
from al_loop.db.repositories.labels import get_rows_labelled_before
from al_loop.db.repositories.passage_queries import (
    count_passage_failures,
    get_open_passage_queries,
    get_read_passage_rounds,
)
from al_loop.db.repositories.rounds import read_predictions
from al_loop.evaluation.evaluator import Evaluator, summarize_relations
from al_loop.evaluation.relation_quality import count_by_relation
from al_loop.metrics.calibration import compute_calibration_curves
from al_loop.run_store.facts import FactTable
from al_loop.run_store.run_status import RoundSummary

_normalize_name = cache(normalize_relation_name)


class GoldFacts:
    """The facts of those `documents` that are labelled. Relations are matched by name."""

    def __init__(self, documents: Iterable[Document]) -> None:
        labelled = [document for document in documents if document.facts is not None]
        self._facts = {_normalize(fact) for each in labelled for fact in each.facts or ()}
        self._entity_ids = {entity.id for each in labelled for entity in each.entities}

    def covers(self, fact: NamedFact) -> bool:
        return fact.head_id in self._entity_ids

    def __contains__(self, fact: NamedFact) -> bool:
        return _normalize(fact) in self._facts

    def score_facts(self, facts: Iterable[NamedFact]) -> dict[str, Any] | None:
        """Return `precision`, `recall` over all gold facts, and `f1`, or None without gold."""
        if not self._facts:
            return None
        predicted = {_normalize(fact) for fact in facts if self.covers(fact)}
        correct_count = len(predicted & self._facts)
        return {
            "precision": correct_count / max(1, len(predicted)),
            "recall": correct_count / len(self._facts),
            "f1": 2 * correct_count / (len(predicted) + len(self._facts)),
            "predicted": len(predicted),
            "gold": len(self._facts),
        }


@dataclass(frozen=True)
class DocumentEvaluator:
    """Scores each round against the gold facts of the `pool` and `test` documents, if any."""

    pool: Sequence[Document] = ()
    test: Sequence[Document] = ()

    def __call__(
        self, connection: Connection, round_number: int, test_facts: Mapping[FactKey, float]
    ) -> tuple[RoundSummary, dict[str, Any] | None]:
        """Return the round's summary and curves. `test_facts` have the model's confidence."""
        predictions, table = read_predictions(connection, round_number), FactTable(connection)
        summary, curves = Evaluator()(connection, round_number, predictions)
        pool_facts = {
            resolve_fact_key(table.facts[row_id].key, table.schema, category): confidence
            for row_id, (category, confidence) in predictions.items()
            if category.relation_id != NO_RELATION_ID
        }
        final_keys = [fact.key for fact in table.read_final_facts(connection, round_number)]

        def name_facts(keys: Collection[FactKey]) -> list[NamedFact]:
            return [NamedFact(h, table.schema[r].display_name, t) for h, r, t in keys]

        gold_filter = GoldLabelFilter.from_schema(table.schema)
        pool_gold, test_gold = (
            GoldFacts(map(gold_filter.filter_facts, documents) if gold_filter else documents)
            for documents in (self.pool, self.test)
        )
        document_count, passage_count = count_documents(connection)
        failures = count_passage_failures(connection, round_number)
        earlier_row_ids = get_rows_labelled_before(connection, round_number)
        summary = replace(
            summary,
            overall_confidence=fmean(pool_facts.values()) if pool_facts else 0.0,
            new_labels=len(table.oracle_labels.keys() - earlier_row_ids),
            unusable=summary.unusable + sum(failures.values()),
            unanswered=len(get_open_passage_queries(connection, round_number)),
            failed_votes=dict(Counter(summary.failed_votes) + Counter(failures)),
            relations=summarize_relations(
                table.schema, Counter(key.relation_id for key in final_keys)
            ),
            documents={
                "documents": document_count,
                "passages": passage_count,
                "read_passages": len(get_read_passage_rounds(connection)),
                "facts": len(final_keys),
                "test": test_gold.score_facts(name_facts(test_facts)),
                "pool": pool_gold.score_facts(name_facts(pool_facts)),
                "final": pool_gold.score_facts(name_facts(final_keys)),
                "relations": count_by_relation(
                    (key.relation_id, fact in pool_gold)
                    for key, fact in zip(final_keys, name_facts(final_keys), strict=True)
                    if pool_gold.covers(fact)
                ),
            },
        )
        for split, gold, facts in (
            ("test", test_gold, test_facts),
            ("pool", pool_gold, pool_facts),
        ):
            named = zip(name_facts(facts), facts.values(), strict=True)
            if scored := [(value, fact in gold) for fact, value in named if gold.covers(fact)]:
                confidences, correct = zip(*scored, strict=True)
                curves = compute_calibration_curves(confidences, np.array(correct), split)
                return summary, curves | {"matched": False}
        return summary, curves


def _normalize(fact: NamedFact) -> NamedFact:
    return fact._replace(relation=_normalize_name(fact.relation))
