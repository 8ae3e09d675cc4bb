"""The selection step for documents: chooses the passages that a round sends to the oracle."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from al_loop.active_learning.documents.costs import (
    COST_MARGIN,
    PassagePricer,
    ReadingCosts,
    estimate_reading_costs,
    find_unread_passages,
)
from al_loop.active_learning.documents.model_manager import DocumentModelManager
from al_loop.config import Settings
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.ledger import get_budget_usd
from al_loop.db.repositories.passage_queries import (
    add_passage_queries,
    get_answered_passage_ids,
    get_invalidated_facts,
    get_open_passage_queries,
)
from al_loop.db.repositories.rounds import has_round, open_round
from al_loop.db.repositories.run_state import SELECTION_BUDGET_USD
from al_loop.query_strategies.sampling import compute_query_count, interleave_queries
from al_loop.utils.sampling import shuffle_items
from al_loop.utils.text import format_usd

SELECTION_NAMES = ("coverage", "confidence", "random")
"""The accepted values of `selection`. All but "random" select by uncertainty per dollar."""


@dataclass(frozen=True)
class PassageSelector:
    """Combines a random share with the passages that hold the most uncertainty for their cost."""

    unit: ClassVar[str] = "passage"

    database: Database
    settings: Settings
    model_manager: DocumentModelManager
    price_passages: PassagePricer

    def select_round(self, round_number: int, query_count: int | None = None) -> None:
        """Store the queries of a new round: `query_count`, or as `query_fraction` specifies.

        With "auto", a round that has begun gains queries if the budget has been raised since.
        """
        settings, passage_ids = self.settings, list(self.model_manager.pool)
        with self.database.read() as connection:
            is_new = not has_round(connection, round_number)
            budget_usd = get_budget_usd(connection) or 0.0
            has_larger_budget = budget_usd > SELECTION_BUDGET_USD.read(connection)
            if not (is_new or (has_larger_budget and settings.query_fraction == "auto")):
                return
            invalidated_ids = get_invalidated_facts(connection).keys()
            open_ids = get_open_passage_queries(connection, round_number)
            costs = estimate_reading_costs(connection, self.model_manager.pool, self.price_passages)
        shuffled = [
            key for key in shuffle_items(passage_ids, settings.seed) if key in costs.passage_usd
        ]
        is_random = settings.selection == "random"
        ranked = shuffled if is_random else self._rank_passages(round_number, shuffled, costs)
        # The model is confident about a split relation's facts, so uncertainty would miss them.
        ranked = sorted(ranked, key=lambda key: key not in invalidated_ids)

        count = query_count or self._compute_query_count(round_number, ranked, costs)
        sampled = shuffled[: count if is_random else round(count * settings.random_share)]
        reasons = dict.fromkeys(sampled, "sample")
        selected = [key for key in ranked if key not in reasons][: count - len(sampled)]
        queries = (
            (key, reasons.get(key, "split" if key in invalidated_ids else "uncertainty"))
            for key in interleave_queries(selected, sampled)
            if key not in open_ids
        )
        with self.database.write() as connection:
            if is_new:
                open_round(connection, round_number)
            SELECTION_BUDGET_USD.write(connection, budget_usd)
            add_passage_queries(connection, round_number, queries)

    def count_queryable_items(self, connection: Connection) -> int:
        unread = find_unread_passages(connection, self.model_manager.pool)
        return len(unread) + len(get_answered_passage_ids(connection))

    def is_pool_exhausted(self, connection: Connection) -> bool:
        return not find_unread_passages(connection, self.model_manager.pool)

    def describe_remaining_work(self, last_round: int) -> str | None:
        pool = self.model_manager.pool
        costs = self.database.fetch(estimate_reading_costs, pool, self.price_passages)
        if not costs.passage_usd:
            return None
        remedy = f"`rounds={last_round + 1}`"
        if costs.total_usd > costs.available_usd:
            remedy += " and a larger `budget`"
        price = f", which would cost about {format_usd(costs.total_usd)}" if costs.total_usd else ""
        return (
            f"The oracle has not read {len(costs.passage_usd):,} of the {len(pool):,} passages"
            f"{price}. To read more, continue with {remedy}."
        )

    def _rank_passages(
        self, round_number: int, passage_ids: list[int], costs: ReadingCosts
    ) -> list[int]:
        predictions = self.model_manager.predict_pool(round_number - 1)
        return sorted(
            passage_ids,
            key=lambda key: -predictions[key].uncertainty / (costs.passage_usd[key] or 1.0),
        )

    def _compute_query_count(
        self, round_number: int, ranked: list[int], costs: ReadingCosts
    ) -> int:
        """Return the round's size. With "auto", the round's allowance makes the exact cut."""
        if self.settings.query_fraction != "auto":
            pool_size = self.database.fetch(self.count_queryable_items)
            return compute_query_count(self.settings.query_fraction, pool_size)
        round_count = self.settings.rounds - round_number + 1
        cumulative_usd = list(accumulate(costs.passage_usd[key] for key in ranked))
        limit_usd = COST_MARGIN * costs.available_usd / round_count
        affordable_count = max(1, bisect_right(cumulative_usd, limit_usd))
        return min(math.ceil(len(ranked) / round_count), affordable_count)
