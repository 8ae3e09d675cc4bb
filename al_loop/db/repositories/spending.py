"""Reads what labels have cost, apart from the requests that a run makes only once."""

from sqlalchemy import Connection, func, select

from al_loop.db.repositories.ledger import sum_charges_usd
from al_loop.db.repositories.queries import count_outcomes
from al_loop.db.schema import questions, requests

_ONE_TIME_PURPOSES = ("extension", "refinement", "alignment")


def measure_label_cost(connection: Connection) -> float | None:
    """Return the USD per answered query in the last round that has one, or None if it was free."""
    last = select(func.max(questions.c.round)).where(questions.c.outcome.is_not(None))
    if (round_number := connection.scalar(last)) is None:
        return None
    usd = sum_charges_usd(
        connection, requests.c.round == round_number, requests.c.purpose.not_in(_ONE_TIME_PURPOSES)
    )
    query_count = sum(count_outcomes(connection, round_number).values())
    return usd / query_count or None
