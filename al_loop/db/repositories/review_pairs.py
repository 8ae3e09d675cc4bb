"""Reads and searches pool pairs with their labels, predictions and votes, for the review page."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    Table,
    and_,
    bindparam,
    case,
    func,
    or_,
    select,
)

from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.pair import Pair
from al_loop.data.relation import DirectedRelation
from al_loop.db.repositories.final_labels import INFERENCE_COLUMNS, INFERENCE_JOIN
from al_loop.db.repositories.labels import (
    LABEL_COLUMNS,
    LIVE,
    build_label,
    select_effective_label_id,
)
from al_loop.db.repositories.pairs import PAIR_COLUMNS, build_pair
from al_loop.db.repositories.queries import StoredVote
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.text_search import match_word
from al_loop.db.schema import (
    inferred_labels,
    labels,
    pairs,
    predictions,
    questions,
    queue,
    relation_history,
    votes,
)

SourceFilter = Literal["model", "oracle", "person", "flagged"]
AgreementFilter = Literal["unanimous", "divided", "tie"]
SortOrder = Literal["pool", "unsure", "sure"]

# Statements are built once, because building one takes longer than executing it.
_ROW_ID = bindparam("row_id", type_=pairs.c.id.type)
_POOL = (
    select(pairs.c.id)
    .join(
        predictions,
        and_(predictions.c.round == bindparam("round"), predictions.c.pair_id == pairs.c.id),
    )
    .outerjoin(labels, labels.c.id == select_effective_label_id(pairs.c.id))
    .outerjoin(inferred_labels, INFERENCE_JOIN)
    .where(pairs.c.part == "pool")
)
_POOL_RECORDS = _POOL.add_columns(
    *predictions.c["relation_id", "reversed", "confidence"],
    *INFERENCE_COLUMNS,
    *LABEL_COLUMNS,
    *PAIR_COLUMNS,
).where(pairs.c.id.in_(bindparam("row_ids", expanding=True)))
_LAST_QUERY_ID = select(func.max(questions.c.id)).where(
    questions.c.pair_id == _ROW_ID, questions.c.outcome.is_not(None)
)
_LATEST_VOTES = (
    select(*votes.c[StoredVote._fields])
    .where(votes.c.question_id == _LAST_QUERY_ID.scalar_subquery())
    .order_by(votes.c.number)
)
_SPLIT_RELATION_IDS = select(relation_history.c.relation_id).where(
    relation_history.c.decision_id.in_(
        select(queue.c.place).where(queue.c.pair_id == _ROW_ID, queue.c.lane == "split")
    )
)
_SORT_KEYS = {
    "pool": (predictions.c.pair_id,),
    "unsure": (predictions.c.confidence, predictions.c.pair_id),
    "sure": (predictions.c.confidence.desc(), predictions.c.pair_id),
}


class PoolRecord(NamedTuple):
    """A distinct pool pair with its effective label, its prediction, and their combination."""

    row_id: RowId
    pair: Pair
    label: StoredLabel | None
    prediction: Prediction
    inferred: Prediction | None


class PoolFilters(NamedTuple):
    """The conditions and the order of a search.

    Attributes:
        search: Words that the text must all contain, or the id of a pair.
        relation: The id of the final relation, which must not be a merged one.
        round: The round of the effective label.
        agreement: How the oracle's votes were distributed.
        lowest: The minimum confidence of the prediction.
        highest: The maximum confidence of the prediction.
    """

    search: str
    relation: int | None
    round: int | None
    source: SourceFilter | None
    agreement: AgreementFilter | None
    lowest: float
    highest: float
    order: SortOrder


def get_pool_records(
    connection: Connection, round_number: int, row_ids: Collection[RowId]
) -> dict[RowId, PoolRecord]:
    """Return the pool pairs among `row_ids`, with the predictions of `round_number`."""
    rows: Iterable[Sequence[Any]] = connection.execute(
        _POOL_RECORDS, {"row_ids": list(row_ids), "round": round_number}
    )
    records, label_width = {}, len(LABEL_COLUMNS)
    for row_id, *columns in rows:
        prediction, inferred, values = _build_prediction(*columns[:3]), None, columns[6:]
        if columns[3] is not None:
            inferred = _build_prediction(*columns[3:6])
        label = None if values[0] is None else build_label(*values[:label_width])
        pair = build_pair(*values[label_width:])
        records[row_id] = PoolRecord(row_id, pair, label, prediction, inferred)
    return records


def _build_prediction(relation_id: int, is_reversed: bool, confidence: float) -> Prediction:
    return Prediction(DirectedRelation(relation_id, is_reversed), confidence)


def get_latest_votes(connection: Connection, row_id: RowId) -> list[StoredVote]:
    """Return the votes of the pair's latest answered query."""
    return [StoredVote(*row) for row in connection.execute(_LATEST_VOTES, {"row_id": row_id})]


def get_split_relation_ids(connection: Connection, row_id: RowId) -> list[int]:
    """Return the relations of the split that queued the pair, if there is one."""
    return list(connection.scalars(_SPLIT_RELATION_IDS, {"row_id": row_id}))


def search_pool(
    connection: Connection, round_number: int, filters: PoolFilters, limit: int
) -> list[RowId]:
    """Return up to `limit` pairs that match `filters`, using the predictions of `round_number`."""
    query = _POOL.where(*_build_conditions(connection, filters))
    query = query.order_by(*_SORT_KEYS[filters.order]).limit(limit)
    return list(connection.scalars(query, {"round": round_number}))


def _build_conditions(
    connection: Connection, filters: PoolFilters
) -> Iterator[ColumnElement[bool]]:
    yield predictions.c.confidence.between(filters.lowest, filters.highest)
    if words := filters.search.split():
        matches = (match_word(connection, pairs.c.text, word) for word in words)
        yield or_(pairs.c.given_id == filters.search.strip(), and_(*matches))
    if filters.relation is not None:
        relation_ids = read_relation_schema(connection).get_merged_ids(filters.relation)
        tables = (inferred_labels, labels, predictions)
        yield func.coalesce(*(table.c.relation_id for table in tables)).in_(relation_ids)
    if filters.source == "model":
        yield or_(labels.c.id.is_(None), _match_overruled_label(connection))
    elif filters.source == "flagged":
        yield _match_effective_label(labels.c.bad_entity)
    elif filters.source:
        yield _match_effective_label(labels.c.source == filters.source)
        if filters.source == "oracle":
            yield ~_match_overruled_label(connection)
    if filters.round is not None:
        yield _match_effective_label(labels.c.round == filters.round)
    if filters.agreement == "tie":
        tied = select(questions.c.pair_id).where(questions.c.outcome == "tie")
        yield predictions.c.pair_id.in_(tied)
    elif filters.agreement:
        has_agreement = (labels.c.agreement == 1) == (filters.agreement == "unanimous")
        yield _match_any_label(labels.c.source == "oracle", LIVE, has_agreement)


def _match_overruled_label(connection: Connection) -> ColumnElement[bool]:
    """Build the condition that the inferred category differs from the label's, after merges."""
    schema = read_relation_schema(connection)
    categories = (DirectedRelation(r.id, flag) for r in schema for flag in (False, True))
    codes = {_encode_category(c): _encode_category(schema.resolve(c)) for c in categories}
    merges = {code: resolved for code, resolved in codes.items() if code != resolved}

    def resolve_code(table: Table) -> ColumnElement[int]:
        code = 2 * table.c.relation_id + table.c.reversed.cast(Integer)
        return case(merges, value=code, else_=code) if merges else code

    is_different = resolve_code(inferred_labels) != resolve_code(labels)
    return and_(inferred_labels.c.label_id.is_not(None), is_different)


def _encode_category(category: DirectedRelation) -> int:
    return 2 * category.relation_id + category.reversed


def _match_any_label(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Build a subquery on the labels, which avoids scanning every pair of the pool."""
    return predictions.c.pair_id.in_(select(labels.c.pair_id).where(*conditions).correlate(None))


def _match_effective_label(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    return and_(_match_any_label(condition), condition)
