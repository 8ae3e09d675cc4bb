"""Stores the pairs selected for labelling, the oracle's votes on them, and the random sample."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, func, select, update

from al_loop.data.ids import RowId
from al_loop.db.document_schema import passage_questions
from al_loop.db.repositories.labels import LIVE
from al_loop.db.schema import labels, questions, sample, votes
from al_loop.db.statements import has_rows, insert_rows

QueryOutcome = Literal["labelled", "tie", "unusable"]

_SET_OUTCOME = update(questions).where(questions.c.id == bindparam("question_id"))


class StoredVote(NamedTuple):
    """A vote for an existing relation or for a proposed name, or the cause of a failed vote."""

    relation_id: int | None
    proposed_name: str | None
    reversed: bool
    reasoning: str
    failure: str | None


def add_queries(
    connection: Connection, round_number: int, queries: Iterable[tuple[RowId, str]]
) -> None:
    """Store a round's `queries` as (row id, selection reason), in order of priority."""
    rows = [
        {"round": round_number, "pair_id": row_id, "reason": reason} for row_id, reason in queries
    ]
    insert_rows(connection, questions, rows)


def get_open_queries(connection: Connection, round_number: int) -> dict[RowId, int]:
    """Return the ids of a round's unanswered queries, by row id, in order of priority."""
    query = (
        select(questions.c.pair_id, questions.c.id)
        .where(questions.c.round == round_number, questions.c.outcome.is_(None))
        .order_by(questions.c.id)
    )
    return dict(connection.execute(query).all())


def record_query_outcome(
    connection: Connection,
    question_id: int,
    outcome: QueryOutcome,
    stored_votes: Sequence[StoredVote],
) -> None:
    connection.execute(_SET_OUTCOME, {"question_id": question_id, "outcome": outcome})
    rows = [
        {"question_id": question_id, "number": vote_number, **vote._asdict()}
        for vote_number, vote in enumerate(stored_votes, 1)
    ]
    insert_rows(connection, votes, rows)


def get_answered_row_ids(connection: Connection) -> set[RowId]:
    """Return the pairs not to query again: those with a label, a tie or an unusable answer."""
    failed = select(questions.c.pair_id).where(questions.c.outcome != "labelled")
    return set(connection.scalars(failed.union(select(labels.c.pair_id).where(LIVE))))


def get_failed_query_outcomes(connection: Connection) -> dict[RowId, str]:
    """Return the outcome of each answered query that produced no label, by row id."""
    query = select(questions.c.pair_id, questions.c.outcome)
    return dict(connection.execute(query.where(questions.c.outcome != "labelled")).all())


def count_outcomes(connection: Connection, round_number: int | None = None) -> dict[str, int]:
    """Count the answered queries by outcome, in `round_number` or else in the whole run."""
    query = select(questions.c.outcome, func.count()).where(questions.c.outcome.is_not(None))
    if round_number is not None:
        query = query.where(questions.c.round == round_number)
    return dict(connection.execute(query.group_by(questions.c.outcome)).all())


def has_queries(connection: Connection, round_number: int, *, is_open: bool) -> bool:
    """Return whether a round has an open, or else an answered, query of a pair or a passage."""
    return any(
        has_rows(connection, table.c.round == round_number, table.c.outcome.is_(None) == is_open)
        for table in (questions, passage_questions)
    )


def has_usable_votes(connection: Connection, round_number: int) -> bool:
    is_in_round = votes.c.question_id == questions.c.id, questions.c.round == round_number
    return has_rows(connection, *is_in_round, votes.c.failure.is_(None))


def count_failed_votes(connection: Connection, round_number: int) -> dict[str, int]:
    """Count a round's failed votes by cause, most frequent first."""
    query = (
        select(votes.c.failure, func.count())
        .join(questions)
        .where(questions.c.round == round_number, votes.c.failure.is_not(None))
        .group_by(votes.c.failure)
        .order_by(func.count().desc())
    )
    return dict(connection.execute(query).all())


def get_sample_row_ids(connection: Connection) -> list[RowId]:
    """Return the row ids of the random sample, in sampling order."""
    return list(connection.scalars(select(sample.c.pair_id).order_by(sample.c.position)))


def extend_sample(connection: Connection, round_number: int, row_ids: Sequence[RowId]) -> None:
    start = connection.scalar(select(func.count()).select_from(sample)) or 0
    entries = [
        {"position": position, "pair_id": row_id, "round": round_number}
        for position, row_id in enumerate(row_ids, start)
    ]
    insert_rows(connection, sample, entries)
