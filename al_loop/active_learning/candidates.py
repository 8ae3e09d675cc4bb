"""Lists the relations that the oracle may choose in a round, in their stored form."""

from collections.abc import Mapping, Sequence
from typing import Any

from al_loop.active_learning.examples import select_top_examples
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.relation_schema import RelationSchema


def serialize_candidates(
    relation_schema: RelationSchema, examples: Mapping[int, list[RowId]], *, repair: bool
) -> list[dict[str, Any]]:
    """Serialize the relations that the oracle may choose to JSON objects."""
    fixed_ids = get_fixed_relation_ids(relation_schema)
    return [
        {
            "id": relation.id,
            "name": relation.name,
            "definition": relation.definition,
            "examples": examples[relation.id],
        }
        for relation in relation_schema.list_output_relations()
        if relation.name and (repair or relation.id in fixed_ids)
    ]


def get_fixed_relation_ids(relation_schema: RelationSchema) -> set[int]:
    """Return the ids allowed without `repair`: clusters and reviewers' relations, after merges."""
    return {
        relation_schema.resolve_id(relation.id)
        for relation in relation_schema
        if relation.origin in ("cluster", "person")
    }


def extend_candidates(
    candidates: Sequence[dict[str, Any]],
    relation_schema: RelationSchema,
    answers: Mapping[RowId, Prediction],
) -> list[dict[str, Any]]:
    """Append the other relations that the oracle gave as `answers`, with those as examples."""
    answered_ids = {relation_schema.resolve(x.category).relation_id for x in answers.values()}
    new_ids = answered_ids - {entry["id"] for entry in candidates}
    examples = select_top_examples(answers, relation_schema)
    entries = serialize_candidates(relation_schema, examples, repair=True)
    return [*candidates, *(entry for entry in entries if entry["id"] in new_ids)]
