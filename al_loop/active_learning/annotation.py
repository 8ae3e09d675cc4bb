"""The annotation step: labels a round's queries within its part of the budget."""

import math
from collections.abc import Sequence
from typing import Protocol

from al_loop.data.relation import Relation
from al_loop.db.database import Database
from al_loop.db.repositories.ledger import get_budget_usd, get_spent_usd
from al_loop.db.repositories.queries import has_queries
from al_loop.exceptions import BudgetExhaustedError


class Annotator(Protocol):
    """Obtains and stores the labels of a round's queries."""

    def prepare_relations(self, round_number: int) -> list[Relation]:
        """Return the round's candidate relations, naming any unnamed clusters first."""

    def annotate_queries(
        self, round_number: int, relations: Sequence[Relation], allowance_usd: float
    ) -> None:
        """Label the round's open queries. Those that `allowance_usd` does not cover stay open."""


def annotate_round(
    database: Database, annotator: Annotator, round_number: int, last_round: int
) -> bool:
    """Annotate a round, and return whether any of its queries has an outcome.

    The remaining budget is divided equally among the rounds up to `last_round`. If that allowance
    pays for no query, it is increased at the expense of the later rounds.
    """
    try:
        relations = annotator.prepare_relations(round_number)
    except BudgetExhaustedError:
        return False
    budget_usd = database.fetch(get_budget_usd)
    for round_count in range(last_round - round_number + 1 if budget_usd else 1, 0, -1):
        with database.read() as connection:
            round_usd, run_usd = get_spent_usd(connection, round_number), get_spent_usd(connection)
        available_usd = math.inf if budget_usd is None else budget_usd - run_usd + round_usd
        allowance_usd = max(0.0, available_usd / round_count - round_usd)
        annotator.annotate_queries(round_number, relations, allowance_usd)
        if database.fetch(has_queries, round_number, is_open=False):
            return True
    return False
