"""Selects the example pairs of each relation, which the oracle and reviewers are shown."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.relation_schema import RelationSchema
from al_loop.db.database import Connection
from al_loop.db.repositories.labels import get_effective_labels, get_invalidated_row_ids
from al_loop.db.repositories.pairs import get_known_relations
from al_loop.db.repositories.relations import read_relation_schema

EXAMPLES_PER_RELATION = 10
"""The number of pairs shown to the oracle for each cluster and relation (appendix A.5)."""


def collect_example_candidates(
    connection: Connection, pool: Iterable[RowId], predictions: Mapping[RowId, Prediction]
) -> dict[RowId, Prediction]:
    """Return each pair's category and score. A person's label scores above any confidence."""
    known = get_known_relations(connection)
    candidates = {row_id: Prediction(category, 1.0) for row_id, category in known.items()}
    invalidated = get_invalidated_row_ids(connection)
    candidates |= {row_id: predictions[row_id] for row_id in pool if row_id not in invalidated}
    for row_id, label in get_effective_labels(connection, source="person").items():
        candidates[row_id] = Prediction(label.category, 2.0)
        if label.bad_entity or label.agreement < 1:
            del candidates[row_id]
    return candidates


def select_top_examples(
    candidates: Mapping[RowId, Prediction], schema: RelationSchema
) -> defaultdict[int, list[RowId]]:
    """Return the highest-scoring rows by relation id, excluding reversed pairs."""
    members = defaultdict(list)
    for row_id, (category, _) in candidates.items():
        members[category].append(row_id)
    examples: defaultdict[int, list[RowId]] = defaultdict(list)
    for category, row_ids in members.items():
        relation_id, is_reversed = schema.resolve(category)
        if not is_reversed:
            examples[relation_id] = heapq.nlargest(
                EXAMPLES_PER_RELATION,
                examples[relation_id] + row_ids,
                key=lambda row_id: candidates[row_id].confidence,
            )
    return examples


def compute_relation_statistics(
    connection: Connection, pool: Sequence[RowId], predictions: Mapping[RowId, Prediction]
) -> dict[str, Any]:
    """Precompute each relation's size and examples, so the review page need not scan the pool."""
    candidates = collect_example_candidates(connection, pool, predictions)
    return {
        "sizes": list(Counter(predictions[row_id].category.relation_id for row_id in pool).items()),
        "examples": list(select_top_examples(candidates, read_relation_schema(connection)).items()),
    }
