"""Sizes rounds for `query_fraction="auto"`, and reports what an unspent budget would buy."""

import math
from dataclasses import dataclass

from al_loop.config import Settings
from al_loop.db.database import Connection
from al_loop.db.repositories.ledger import get_budget_usd, get_spent_usd
from al_loop.db.repositories.queries import get_answered_row_ids
from al_loop.db.repositories.spending import measure_label_cost
from al_loop.query_strategies.sampling import compute_query_count
from al_loop.utils.text import format_usd

MIN_REPORTED_UNSPENT_FRACTION = 1 / 3


def divide_budget(
    available_usd: float, label_usd: float, unlabelled_count: int, round_count: int
) -> int:
    """Return the size of the first of `round_count` rounds that share `available_usd`."""
    affordable_count = min(unlabelled_count, max(0, int(available_usd / label_usd)))
    return math.ceil(affordable_count / round_count)


@dataclass(frozen=True)
class BudgetSchedule:
    """The budget that `query_fraction="auto"` spreads, and its planned costs in USD."""

    budget_usd: float
    label_usd: float
    naming_usd: float

    def compute_query_count(self, connection: Connection, pool_size: int, round_count: int) -> int:
        """Return the size of the next of `round_count` rounds, at the last round's label cost."""
        answered_count = len(get_answered_row_ids(connection))
        spent_usd = max(get_spent_usd(connection), self.naming_usd)
        label_usd = measure_label_cost(connection) or self.label_usd
        return divide_budget(
            self.budget_usd - spent_usd, label_usd, pool_size - answered_count, round_count
        )


def describe_unspent_budget(
    connection: Connection, settings: Settings, pool_size: int, last_round: int
) -> str | None:
    """Say how many labels the rest of the budget would buy, if it is a large part of the budget."""
    budget_usd, label_usd = get_budget_usd(connection), measure_label_cost(connection)
    if not (budget_usd and label_usd):
        return None
    unspent_usd = budget_usd - get_spent_usd(connection)
    unlabelled_count = pool_size - len(get_answered_row_ids(connection))
    label_count = divide_budget(unspent_usd, label_usd, unlabelled_count, 1)
    if unspent_usd < MIN_REPORTED_UNSPENT_FRACTION * budget_usd or not label_count:
        return None
    purchase = f"It would buy about {label_count:,} more labels"
    if label_count == unlabelled_count:
        cost = format_usd(label_count * label_usd)
        purchase = f"About {cost} would label the other {label_count:,} pairs"
    remedy = f"`rounds={last_round + 1}`"
    if settings.query_fraction != "auto":
        round_size = compute_query_count(settings.query_fraction, pool_size)
        remedy = (
            f"`rounds={last_round + max(1, round(label_count / round_size))}`, or start a run "
            'with `query_fraction="auto"`'
        )
    return (
        f"{format_usd(unspent_usd)} of the budget is unspent. {purchase}: continue with {remedy}."
    )
