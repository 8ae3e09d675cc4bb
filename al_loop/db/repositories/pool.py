"""Queries for a pool that gains pairs, or that comes with labels."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, func, insert, select

from al_loop.data.ids import RowId
from al_loop.db.repositories.labels import BY_PERSON, LIVE
from al_loop.db.schema import labels, pairs, predictions, sample


def get_incomplete_round_numbers(connection: Connection) -> list[int]:
    """Return the rounds that have predictions, but not one for each distinct pool and test pair."""
    is_predicted = pairs.c.part != "known", pairs.c.id == pairs.c.same_as
    expected_count = connection.scalar(select(func.count()).where(*is_predicted))
    query = select(predictions.c.round, func.count()).group_by(predictions.c.round)
    counts = connection.execute(query.order_by(predictions.c.round))
    return [round_number for round_number, count in counts if count != expected_count]


def get_person_labelled_row_ids(connection: Connection, author: str) -> set[RowId]:
    """Return the rows with a live label from any person, or a withdrawn one from `author`."""
    query = select(labels.c.pair_id).where(BY_PERSON, LIVE | (labels.c.author == author))
    return set(connection.scalars(query))


def get_sample_rounds(connection: Connection) -> dict[RowId, int]:
    """Return the round that drew each row of the random sample, in sample order."""
    query = select(sample.c.pair_id, sample.c.round).order_by(sample.c.position)
    return dict(connection.execute(query).all())


def replace_sample(connection: Connection, entries: Iterable[tuple[RowId, int]]) -> None:
    """Replace the random sample with `entries` of (row id, round number)."""
    rows = [
        {"position": position, "pair_id": row_id, "round": round_number}
        for position, (row_id, round_number) in enumerate(entries)
    ]
    connection.execute(delete(sample))
    connection.execute(insert(sample), rows)
