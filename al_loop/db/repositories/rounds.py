"""Stores rounds and their predictions. A round is finished once it has a summary."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Select, delete, func, insert, select, update

from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.relation import DirectedRelation
from al_loop.db.schema import get_utc_now, predictions, relation_history, rounds
from al_loop.db.statements import has_rows, insert_rows
from al_loop.db.summary_upgrade import upgrade_summary

PREDICTION_COLUMNS = predictions.c["pair_id", "relation_id", "reversed", "confidence"]
_COUNT_FINISHED = select(func.count()).where(rounds.c.summary.is_not(None))


def open_round(connection: Connection, round_number: int) -> None:
    connection.execute(insert(rounds), {"number": round_number})


def has_round(connection: Connection, round_number: int) -> bool:
    return has_rows(connection, rounds.c.number == round_number)


def write_candidate_relations(
    connection: Connection, round_number: int, candidates: list[dict[str, Any]] | None
) -> None:
    """Store the relations shown to the oracle, so that a resumed round sends the same prompts."""
    _update_round(connection, round_number, offer=candidates)


def read_candidate_relations(
    connection: Connection, round_number: int
) -> list[dict[str, Any]] | None:
    query = select(rounds.c.offer).where(rounds.c.number == round_number)
    candidates: list[dict[str, Any]] | None = connection.scalar(query)
    return candidates


def finish_round(
    connection: Connection,
    round_number: int,
    summary: dict[str, Any],
    relation_statistics: dict[str, Any],
    figures: dict[str, Any],
) -> None:
    """Store a round's summary, its relation statistics, and the figures for the report."""
    _update_round(
        connection,
        round_number,
        summary=summary,
        digest=relation_statistics,
        figures=figures,
        finished_at=get_utc_now(),
    )


def get_next_round_number(connection: Connection) -> int:
    """Return the first unfinished round, to which new reviews are assigned."""
    return connection.scalar(_COUNT_FINISHED) or 0


def read_relation_statistics(connection: Connection, round_number: int) -> Any:
    return connection.scalar(select(rounds.c.digest).where(rounds.c.number == round_number))


def write_relation_statistics(
    connection: Connection, round_number: int, statistics: dict[str, Any]
) -> None:
    _update_round(connection, round_number, digest=statistics)


def read_figures(connection: Connection, round_number: int) -> Any:
    return connection.scalar(select(rounds.c.figures).where(rounds.c.number == round_number))


def reopen_round(connection: Connection, round_number: int) -> None:
    """Mark a round as unfinished so that it is trained again. Its queries and labels remain."""
    _update_round(connection, round_number, summary=None, finished_at=None)
    # Later edits of relations move into this round, so its candidate relations are recomputed.
    later_changes = update(relation_history).where(relation_history.c.round > round_number)
    if connection.execute(later_changes.values(round=round_number)).rowcount:
        write_candidate_relations(connection, round_number, None)


def delete_predictions(connection: Connection, round_number: int) -> None:
    connection.execute(delete(predictions).where(predictions.c.round == round_number))


def read_summary_records(connection: Connection) -> list[dict[str, Any]]:
    """Return the summary of each finished round, starting at round 0."""
    query = select(rounds.c.summary).where(rounds.c.summary.is_not(None))
    summaries = connection.scalars(query.order_by(rounds.c.number)).all()
    return [upgrade_summary(connection, summary) for summary in summaries]


def add_predictions(
    connection: Connection, round_number: int, row_predictions: Iterable[tuple[RowId, Prediction]]
) -> None:
    rows = (
        {
            "round": round_number,
            "pair_id": row_id,
            "relation_id": category.relation_id,
            "reversed": category.reversed,
            "confidence": confidence,
        }
        for row_id, (category, confidence) in row_predictions
    )
    insert_rows(connection, predictions, rows)


def read_predictions(connection: Connection, round_number: int) -> dict[RowId, Prediction]:
    """Return a round's prediction for each distinct pool and test pair, by row id."""
    query = select(*PREDICTION_COLUMNS).where(predictions.c.round == round_number)
    return fetch_predictions(connection, query.order_by(predictions.c.pair_id))


def fetch_predictions(
    connection: Connection, query: Select[*tuple[Any, ...]]
) -> dict[RowId, Prediction]:
    """Run a query whose columns are those of `PREDICTION_COLUMNS`."""
    records: Iterable[Sequence[Any]] = connection.execute(query)
    return {
        row_id: Prediction(DirectedRelation(relation_id, is_reversed), confidence)
        for row_id, relation_id, is_reversed, confidence in records
    }


def _update_round(connection: Connection, round_number: int, **values: Any) -> None:
    connection.execute(update(rounds).where(rounds.c.number == round_number).values(values))
