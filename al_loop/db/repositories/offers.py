"""Stores what the oracle is shown with each query, so that a resumed round repeats its prompts."""

from typing import Any

from sqlalchemy import Connection, select

from al_loop.data.ids import RowId
from al_loop.db.repositories.run_state import StateKey
from al_loop.db.schema import questions


def get_offers_key(round_number: int) -> StateKey[dict[str, Any] | None]:
    """Return the key of a round's offers. Without them, its prompts list every candidate."""
    return StateKey(f"offers {round_number}", None)


def read_partial_lists(connection: Connection, last_round: int) -> dict[RowId, list[list[int]]]:
    """Return the relation ids of each query's latest partial lists, shortest first, by row id."""
    return {
        RowId(int(row_id)): [offer["shortlist"], offer["ranking"] if offer["wide_size"] else []]
        for round_number in range(1, last_round + 1)
        for row_id, offer in (get_offers_key(round_number).read(connection) or {}).items()
    }


def get_open_query_reasons(connection: Connection, round_number: int) -> dict[RowId, str]:
    """Return why each unanswered query of a round was selected, by row id, in order of priority."""
    query = select(questions.c.pair_id, questions.c.reason).order_by(questions.c.id)
    query = query.where(questions.c.round == round_number, questions.c.outcome.is_(None))
    return dict(connection.execute(query).all())
