"""Stores and reads labels, which are appended and may be withdrawn but are never deleted."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    ScalarSelect,
    Select,
    distinct,
    func,
    insert,
    select,
)

from al_loop.data.ids import RowId
from al_loop.data.labels import StoredLabel
from al_loop.data.relation import DirectedRelation
from al_loop.db.schema import decisions, labels, questions
from al_loop.db.statements import has_rows

LIVE = labels.c.withdrawn_by.is_(None)
BY_PERSON = labels.c.source == "person"
FROM_INPUT = labels.c.author.startswith("--")
"""Matches labels from the input data, whose stored author is an option such as --known."""

_INSERT_LABEL = insert(labels)
LABEL_COLUMNS = labels.c["relation_id", "reversed", "source", "author", "agreement", "bad_entity"]


def _get_precedence(table: FromClause) -> tuple[ColumnElement[Any], ...]:
    """Return the sort key of labels. The greatest wins: a human label, then the latest one."""
    return table.c.source == "person", table.c.id


LABELS_BY_PRECEDENCE = (
    select(labels.c.pair_id, *LABEL_COLUMNS).where(LIVE).order_by(*_get_precedence(labels))
)


def add_label(
    connection: Connection,
    row_id: RowId,
    label: StoredLabel,
    round_number: int,
    question_id: int | None = None,
    decision_id: int | None = None,
) -> None:
    """Append `label`, linked to the oracle query or the reviewer's decision that produced it."""
    values = {
        "pair_id": row_id,
        "round": round_number,
        **label.category._asdict(),
        "source": label.source,
        "author": label.author,
        "agreement": label.agreement,
        "bad_entity": label.bad_entity,
        "question_id": question_id,
        "decision_id": decision_id,
    }
    connection.execute(_INSERT_LABEL, values)


def get_effective_labels(
    connection: Connection,
    *,
    source: Literal["oracle", "person"] | None = None,
    author: str | None = None,
    up_to_round: int | None = None,
    row_ids: Collection[RowId] | None = None,
) -> dict[RowId, StoredLabel]:
    """Return each labelled pair's latest human label, or else its latest oracle label.

    The filters apply before precedence does. `up_to_round` is inclusive.
    """
    query = LABELS_BY_PRECEDENCE
    if source is not None:
        query = query.where(labels.c.source == source)
    if author is not None:
        query = query.where(labels.c.author == author)
    if up_to_round is not None:
        query = query.where(labels.c.round <= up_to_round)
    if row_ids is not None:
        query = query.where(labels.c.pair_id.in_(row_ids))
    return fetch_labels(connection, query)


def fetch_labels(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
) -> dict[RowId, StoredLabel]:
    """Execute a filtered `LABELS_BY_PRECEDENCE`, and keep the last label of each pair."""
    records: Iterable[Sequence[Any]] = connection.execute(query)
    return {record[0]: build_label(*record[1:]) for record in records}


def build_label(relation_id: int, is_reversed: bool, *values: Any) -> StoredLabel:
    """Build a label from the values of `LABEL_COLUMNS`."""
    return StoredLabel(DirectedRelation(relation_id, is_reversed), *values)


def select_effective_label_id(row_id: ColumnElement[int]) -> ScalarSelect[int]:
    """Build a scalar subquery for the id of the effective label of `row_id`."""
    candidate = labels.alias("candidate")
    return (
        select(candidate.c.id)
        .where(candidate.c.pair_id == row_id, candidate.c.withdrawn_by.is_(None))
        .order_by(*(key.desc() for key in _get_precedence(candidate)))
        .limit(1)
        .scalar_subquery()
    )


def get_invalidated_row_ids(connection: Connection) -> set[RowId]:
    """Return the pairs that have had no label since a split or a removal withdrew theirs."""
    withdrawn = (
        select(labels.c.pair_id)
        .join(decisions, decisions.c.id == labels.c.withdrawn_by)
        .where(decisions.c.kind.in_(("split", "remove_relation")))
        .where(select_effective_label_id(labels.c.pair_id).is_(None))
    )
    return set(connection.scalars(withdrawn))


def get_rows_labelled_before(connection: Connection, round_number: int) -> set[RowId]:
    """Return the pairs labelled before `round_number`, including those with withdrawn labels."""
    return set(connection.scalars(select(labels.c.pair_id).where(labels.c.round < round_number)))


def get_input_labelled_row_ids(connection: Connection) -> set[RowId]:
    """Return the rows that have a label from an input file, even if it is now withdrawn."""
    return set(connection.scalars(select(labels.c.pair_id).where(FROM_INPUT)))


def get_reviewer_names(connection: Connection) -> set[str]:
    """Return the authors of human labels, except for labels that came with the input data."""
    return set(connection.scalars(select(labels.c.author).distinct().where(BY_PERSON, ~FROM_INPUT)))


def count_labelled_pairs(connection: Connection) -> tuple[int, int]:
    """Return the number of pairs with any label, and the number with a human label."""
    pairs = func.count(distinct(labels.c.pair_id))
    return connection.execute(select(pairs, pairs.filter(BY_PERSON)).where(LIVE)).one()


def count_reviewed_pairs(connection: Connection, round_number: int) -> int:
    """Count the pairs that reviewers labelled for a round, apart from its labelled queries."""
    queried = select(questions.c.pair_id).where(
        questions.c.round == round_number, questions.c.outcome == "labelled"
    )
    query = select(func.count(distinct(labels.c.pair_id))).where(BY_PERSON, LIVE, ~FROM_INPUT)
    query = query.where(labels.c.round == round_number, labels.c.pair_id.not_in(queried))
    return connection.scalar(query) or 0


def has_labels(connection: Connection, relation_id: int) -> bool:
    """Return whether any label that is not withdrawn refers to `relation_id`."""
    return has_rows(connection, labels.c.relation_id == relation_id, LIVE)
