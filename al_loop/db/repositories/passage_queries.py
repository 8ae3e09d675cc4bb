"""Stores the passages that each round sends to the oracle, and their outcomes."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, select, update

from al_loop.data.ids import RowId
from al_loop.db.document_schema import document_facts, passage_questions
from al_loop.db.repositories.labels import get_invalidated_row_ids
from al_loop.db.statements import insert_rows


def add_passage_queries(
    connection: Connection, round_number: int, queries: Iterable[tuple[int, str]]
) -> None:
    """Store a round's `queries` as (passage id, selection reason), in order of priority."""
    rows = [
        {"round": round_number, "passage_id": passage_id, "reason": reason}
        for passage_id, reason in queries
    ]
    insert_rows(connection, passage_questions, rows)


def get_open_passage_queries(connection: Connection, round_number: int) -> dict[int, int]:
    """Return the ids of a round's unanswered queries, by passage id, in order of priority."""
    query = select(passage_questions).where(
        passage_questions.c.round == round_number, passage_questions.c.outcome.is_(None)
    )
    rows = connection.execute(query.order_by(passage_questions.c.id))
    return {row.passage_id: row.id for row in rows}


def record_passage_outcome(connection: Connection, query_id: int, failure: str | None) -> None:
    """Mark a query as labelled or, with the cause of a `failure`, as unusable."""
    query = update(passage_questions).where(passage_questions.c.id == query_id)
    connection.execute(query.values(outcome="unusable" if failure else "labelled", failure=failure))


def get_answered_passage_ids(connection: Connection) -> set[int]:
    """Return the passages not to query again: those that were read, or got an unusable answer."""
    query = select(passage_questions.c.passage_id)
    answered_ids = connection.scalars(query.where(passage_questions.c.outcome.is_not(None)))
    return set(answered_ids) - get_invalidated_facts(connection).keys()


def get_invalidated_facts(connection: Connection) -> dict[int, set[RowId]]:
    """Return the facts whose labels a split withdrew, by the id of a passage to read again."""
    row_ids_by_passage = defaultdict(set)
    if invalidated := get_invalidated_row_ids(connection):
        query = select(document_facts.c.passage_id, document_facts.c.pair_id)
        for passage_id, row_id in connection.execute(query):
            if row_id in invalidated:
                row_ids_by_passage[passage_id].add(row_id)
    return dict(row_ids_by_passage)


def get_read_passage_rounds(connection: Connection) -> dict[int, int]:
    """Return the round in which the oracle last labelled each passage, by passage id."""
    query = select(passage_questions).where(passage_questions.c.outcome == "labelled")
    rows = connection.execute(query.order_by(passage_questions.c.id))
    return {row.passage_id: row.round for row in rows}


def count_passage_failures(connection: Connection, round_number: int) -> dict[str, int]:
    """Count a round's unusable answers by cause, most frequent first."""
    query = select(passage_questions.c.failure).where(
        passage_questions.c.round == round_number, passage_questions.c.failure.is_not(None)
    )
    return dict(Counter(connection.scalars(query)).most_common())
