"""Estimates the costs that make up the plan of a run on documents."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from typing import Any

from al_loop.active_learning.documents.checks import CHECKS_PER_ENTITY
from al_loop.active_learning.entity_steps import (
    JOINING_BUDGET_FRACTION,
    RECOGNITION_BUDGET_FRACTION,
    build_join_queries,
    list_recognition_ranges,
)
from al_loop.config import Settings
from al_loop.data.closed_schema import ClosedSchema
from al_loop.data.document import Document, Entity, TextRange
from al_loop.data.relation import Relation
from al_loop.exceptions import InvalidInputError
from al_loop.oracle.documents import parse_entity_types
from al_loop.oracle.pricing.document_cost import DocumentCostEstimator
from al_loop.oracle.pricing.label_cost import Cost
from al_loop.run_store.document_update import list_passages

PRICED_DOCUMENTS = 500
MAX_ASSUMED_RELATIONS = 95
RELATIONS_PER_ROOT_PASSAGE = 15
"""The number of relations is assumed to grow with the square root of the number of passages."""
WORDS_PER_ENTITY = 10
_PLACEHOLDER_DEFINITION = "What the head is to the tail, in ten words."


@dataclass(frozen=True)
class DocumentCosts:
    """The parts of a plan for documents.

    Attributes:
        passage_count: The passages that have two entities, and so can be labelled.
        passage: The mean cost of one passage.
        setup: The cost of finding and joining entities, and of discovering the relations.
        check: The cost of checking one fact.
        request: The body of the request about one passage.
    """

    passage_count: int
    new_relation_count: int
    passage: Cost
    setup: Cost
    check: Cost
    checks_per_passage: float
    request: dict[str, Any]


def estimate_document_costs(
    documents: Sequence[Document],
    relations: Sequence[Relation],
    settings: Settings,
    estimator: DocumentCostEstimator,
    budget_usd: float,
) -> DocumentCosts:
    """Price the real prompts for a sample of `documents`, which start with `relations`."""
    sample = Random(settings.seed).sample(documents, min(PRICED_DOCUMENTS, len(documents)))
    scale = sum(len(each.text) for each in documents) / max(1, sum(len(s.text) for s in sample))
    expected_joining_usd = estimator.estimate_joining_usd(list(build_join_queries(sample, sample)))
    recognition = Cost(0.0, 0.0)
    if entity_types := parse_entity_types(settings.entity_types):
        texts = [d.text[start:end] for d in sample for start, end in list_recognition_ranges(d)]
        limit_usd = RECOGNITION_BUDGET_FRACTION * budget_usd
        costs = estimator.estimate_recognition_cost(texts, entity_types)
        recognition = Cost(*(min(limit_usd, scale * usd) for usd in costs))
        sample = [each if each.entities else _add_placeholder_entities(each) for each in sample]
    passages = [passage for document in sample for passage in list_passages(document)]
    if not passages:
        raise InvalidInputError(
            "No passage of the documents has two entities. Pass `terms`, `ner` or `entity_types`."
        )
    closed_schema = ClosedSchema.from_relations(relations)
    if closed_schema and not entity_types:  # Placeholder entities have no real types.
        # One passage remains to be priced, even if the sample has no allowed one.
        passages = list(filter(closed_schema.allows_passage, passages)) or passages[:1]
    passage_count = round(scale * len(passages))
    discovers_relations = settings.oracle.repair and not closed_schema
    new_count = settings.relation_count or max(0, _assume_relations(passage_count) - len(relations))
    new_count *= discovers_relations
    placeholders = [
        Relation(key, f"relation {key}", _PLACEHOLDER_DEFINITION)
        for key in range(len(relations) + 1, len(relations) + 1 + new_count)
    ]
    listed = [*relations, *placeholders]
    expected_costs, worst_costs = zip(
        *estimator.estimate_passage_costs(passages, listed), strict=True
    )
    discovery = estimator.estimate_discovery_cost(passages, listed[: len(listed) - new_count // 2])
    # In the worst case, a passage proposes one relation for each of its entities.
    entity_count = fmean(len(passage.entities) for passage in passages)
    merging_usd = discovers_relations * entity_count * discovery.worst_case_usd
    joining_usd = 0.0 if estimator.prices.free else JOINING_BUDGET_FRACTION * budget_usd
    return DocumentCosts(
        passage_count,
        new_count,
        Cost(fmean(expected_costs), fmean(worst_costs) + merging_usd),
        Cost(
            recognition.expected_usd
            + min(joining_usd, scale * expected_joining_usd)
            + new_count * discovery.expected_usd,
            recognition.worst_case_usd + joining_usd,
        ),
        estimator.estimate_check_cost(passages),
        CHECKS_PER_ENTITY * entity_count,
        estimator.build_first_request(passages[0], listed).body,
    )


def _assume_relations(passage_count: int) -> int:
    return min(MAX_ASSUMED_RELATIONS, round(RELATIONS_PER_ROOT_PASSAGE * math.sqrt(passage_count)))


def _add_placeholder_entities(document: Document) -> Document:
    """Mark arbitrary words, in place of the entities that the oracle will find."""
    words = [
        word
        for start, end in document.sentences
        for word in re.compile(r"\w{1,20}").finditer(document.text, start, end)
    ]
    entities = (
        Entity(str(word.start()), word[0], "placeholder", (TextRange(*word.span()),))
        for word in words[:: max(1, min(WORDS_PER_ENTITY, len(words) // 2))]
    )
    return replace(document, entities=tuple(entities))
