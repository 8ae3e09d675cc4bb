"""Stores the facts of documents. Each has one row in `pairs`, however often it is found."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from al_loop.data.document import Fact, Passage
from al_loop.data.evidence import build_pair
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_schema import RelationSchema
from al_loop.db.document_schema import document_facts, passage_facts
from al_loop.db.repositories.pairs import get_next_row_id, get_pair_values
from al_loop.db.repositories.rounds import add_predictions
from al_loop.db.schema import labels, pairs, predictions, questions, rounds
from al_loop.db.statements import has_rows

UNPREDICTED = Prediction(DirectedRelation(NO_RELATION_ID), 0.0)
"""A fact's prediction in a round whose model has not scored it."""

_FACTS_OF_ENTITIES = (
    select(*document_facts.c["pair_id", "head_id", "relation_id", "tail_id"])
    .where(document_facts.c.head_id.in_(bindparam("entity_ids", expanding=True)))
    .where(document_facts.c.tail_id.in_(bindparam("entity_ids", expanding=True)))
    .order_by(document_facts.c.pair_id.desc())
)


class FactKey(NamedTuple):
    """Identifies a fact by the ids of its entities and its relation."""

    head_id: str
    relation_id: int
    tail_id: str


class StoredFact(NamedTuple):
    """A fact as it was first asserted. `evidence` indexes the sentences of passage `passage_id`."""

    passage_id: int
    key: FactKey
    evidence: tuple[int, ...]


def resolve_fact_key(
    key: FactKey, schema: RelationSchema, category: DirectedRelation | None = None
) -> FactKey:
    """Return the fact that `category`, or else `key`'s own relation, states after merges."""
    relation_id, is_reversed = schema.resolve(category or DirectedRelation(key.relation_id))
    head_id, tail_id = (key.tail_id, key.head_id) if is_reversed else (key.head_id, key.tail_id)
    return FactKey(head_id, relation_id, tail_id)


def get_fact_key(passage: Passage, fact: Fact) -> FactKey:
    return FactKey(passage.entities[fact.head].id, fact.relation_id, passage.entities[fact.tail].id)


def find_or_add_facts(
    connection: Connection,
    passage_id: int,
    passage: Passage,
    facts: Sequence[Fact],
    schema: RelationSchema,
) -> list[tuple[RowId, DirectedRelation]]:
    """Return each fact's row, which is added if the document lacks it, and its label on that row.

    A new row gets `UNPREDICTED` in each round that has begun, so that no round lacks a prediction.
    """
    if not facts:
        return []
    entity_ids = [entity.id for entity in passage.entities]
    rows: dict[FactKey, tuple[RowId, str]] = {
        resolve_fact_key(FactKey(*key), schema): (row_id, key[0])
        for row_id, *key in connection.execute(_FACTS_OF_ENTITIES, {"entity_ids": entity_ids})
    }
    first_row_id, results = get_next_row_id(connection), []
    new_facts: dict[RowId, Fact] = {}
    for fact in facts:
        asserted = get_fact_key(passage, fact)
        key = resolve_fact_key(asserted, schema)
        if key not in rows:
            row_id = RowId(first_row_id + len(new_facts))
            rows[key], new_facts[row_id] = (row_id, asserted.head_id), fact
        row_id, stored_head_id = rows[key]
        results.append((row_id, DirectedRelation(key.relation_id, stored_head_id != key.head_id)))
    if new_facts:
        _insert_facts(connection, passage_id, passage, new_facts)
    return results


def add_fact(connection: Connection, passage_id: int, passage: Passage, fact: Fact) -> RowId:
    """Add a row for a reviewer's `fact`, even if one that was relabelled has the same key."""
    row_id = RowId(get_next_row_id(connection))
    _insert_facts(connection, passage_id, passage, {row_id: fact}, id_suffix=f"@{row_id}")
    return row_id


def _insert_facts(
    connection: Connection,
    passage_id: int,
    passage: Passage,
    facts: Mapping[RowId, Fact],
    id_suffix: str = "",
) -> None:
    pair_rows, fact_rows = [], []
    for row_id, fact in facts.items():
        key = get_fact_key(passage, fact)
        pair_values = _build_pair_values(passage, fact) | {"given_id": _format_id(key) + id_suffix}
        pair_rows.append({"id": row_id, "same_as": row_id, "part": "pool", **pair_values})
        location = {"passage_id": passage_id, "evidence": fact.evidence}
        fact_rows.append({"pair_id": row_id, **location, **key._asdict()})
    connection.execute(insert(pairs), pair_rows)
    connection.execute(insert(document_facts), fact_rows)
    for round_number in connection.scalars(select(rounds.c.number)).all():
        add_predictions(connection, round_number, ((row_id, UNPREDICTED) for row_id in facts))


def record_fact_evidence(
    connection: Connection, row_id: RowId, passage_id: int, passage: Passage, fact: Fact
) -> None:
    """Record that the oracle or a person found the fact of `row_id` in `passage`.

    Call this before adding their label: the evidence replaces the model's on an unlabelled row.
    """
    link = {"pair_id": row_id, "passage_id": passage_id}
    connection.execute(delete(passage_facts).filter_by(**link))
    connection.execute(insert(passage_facts), link | {"evidence": fact.evidence})
    stored = connection.execute(select(document_facts).filter_by(pair_id=row_id)).one()
    is_unchanged = (stored.passage_id, tuple(stored.evidence)) == (passage_id, fact.evidence)
    if is_unchanged or has_rows(connection, labels.c.pair_id == row_id):
        return
    if stored.head_id != passage.entities[fact.head].id:
        fact = fact._replace(head=fact.tail, tail=fact.head)
    location = {"passage_id": passage_id, "evidence": fact.evidence}
    connection.execute(update(document_facts).filter_by(pair_id=row_id), location)
    connection.execute(update(pairs).filter_by(id=row_id), _build_pair_values(passage, fact))


def read_stored_facts(
    connection: Connection, entity_ids: Collection[str] | None = None
) -> dict[RowId, StoredFact]:
    """Return every fact, or those whose head is in `entity_ids`, by row id, oldest first."""
    query = select(*document_facts.c["pair_id", "passage_id", "evidence", *FactKey._fields])
    if entity_ids is not None:
        query = query.where(document_facts.c.head_id.in_(entity_ids))
    rows = connection.execute(query.order_by(document_facts.c.pair_id))
    return {
        row_id: StoredFact(passage_id, FactKey(*key), tuple(evidence))
        for row_id, passage_id, evidence, *key in rows
    }


def read_fact_evidence(connection: Connection) -> dict[RowId, dict[int, tuple[int, ...]]]:
    """Return the evidence that the oracle or people gave, by row id and then by passage id."""
    evidence: defaultdict[RowId, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for row in connection.execute(select(passage_facts).order_by(*passage_facts.primary_key)):
        evidence[row.pair_id][row.passage_id] = tuple(row.evidence)
    return dict(evidence)


def read_passage_evidence(connection: Connection, passage_id: int) -> dict[RowId, tuple[int, ...]]:
    """Return the evidence that the oracle gave in one passage, by row id."""
    rows = connection.execute(select(passage_facts).filter_by(passage_id=passage_id))
    return {row.pair_id: tuple(row.evidence) for row in rows}


def get_fact_origin(connection: Connection, row_id: RowId) -> tuple[int, int] | None:
    """Return the passage and the relation of a row's first assertion, or None if it is no fact."""
    query = select(*document_facts.c["passage_id", "relation_id"]).filter_by(pair_id=row_id)
    row = connection.execute(query).first()
    return None if row is None else (row.passage_id, row.relation_id)


def get_checked_row_ids(connection: Connection) -> set[RowId]:
    """Return the facts about which the oracle has answered a check."""
    query = select(questions.c.pair_id).where(questions.c.outcome.is_not(None))
    return set(connection.scalars(query))


def replace_predictions(
    connection: Connection, round_number: int, entries: Sequence[tuple[RowId, Prediction]]
) -> None:
    """Store `entries` in place of any predictions that those rows have in `round_number`."""
    is_replaced = predictions.c.pair_id.in_([row_id for row_id, _ in entries])
    connection.execute(delete(predictions).where(predictions.c.round == round_number, is_replaced))
    add_predictions(connection, round_number, entries)


def _format_id(key: FactKey) -> str:
    return f"{key.head_id}>{key.relation_id}>{key.tail_id}"


def _build_pair_values(passage: Passage, fact: Fact) -> dict[str, Any]:
    values = get_pair_values(build_pair(passage, fact.head, fact.tail, fact.evidence))
    del values["given_id"]
    return values
