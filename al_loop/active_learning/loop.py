"""The active learning loop: select, annotate, train.

Each step commits its result and starts from the database, so a run resumes after being killed at
any point.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from al_loop.active_learning.annotation import Annotator, annotate_round
from al_loop.active_learning.budgeting import BudgetSchedule
from al_loop.active_learning.review_scheduling import enqueue_oracle_labels
from al_loop.active_learning.training import BaseTrainer
from al_loop.config import Settings
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.ledger import RunLedger, get_budget_usd, get_failed_query_key
from al_loop.db.repositories.queries import has_queries
from al_loop.db.repositories.rounds import has_round, reopen_round, write_candidate_relations
from al_loop.db.repositories.splits import invalidate_late_labels
from al_loop.run_store.run_status import RoundSummary, RunState, read_summaries
from al_loop.utils.text import format_usd


class RunOutcome(NamedTuple):
    state: RunState
    reason: str | None = None


class Selector(Protocol):
    """Chooses what each round sends to the oracle. `unit` is "pair" or "passage"."""

    unit: ClassVar[str]

    def select_round(self, round_number: int, query_count: int | None = None) -> None:
        """Store the queries of a new round. By default, the selector decides their number."""

    def count_queryable_items(self, connection: Connection) -> int:
        """Return the pool's size, without the unanswered items that a closed schema excludes."""

    def is_pool_exhausted(self, connection: Connection) -> bool:
        """Return whether the oracle has answered about everything in the pool."""

    def describe_remaining_work(self, last_round: int) -> str | None:
        """Say what further rounds would add, if that is worth reporting."""


@dataclass(frozen=True)
class ActiveLearningLoop:
    """Runs the remaining rounds of a run.

    Attributes:
        get_annotator: Connects to the oracle. It is not called if no round remains.
        get_schedule: Returns the budget to spread over the rounds, or None for a fixed round size.
    """

    database: Database
    settings: Settings
    selector: Selector
    trainer: BaseTrainer
    ledger: RunLedger
    get_annotator: Callable[[], Annotator]
    get_schedule: Callable[[], BudgetSchedule | None] = lambda: None

    def run_rounds(self) -> RunOutcome:
        """Run up to round `settings.rounds`. Stored rounds are passed to `on_round` too."""
        summaries = self._resume_rounds()
        for summary in summaries:
            self.trainer.on_round(summary)
        last = summaries[-1] if summaries else self.trainer.train_round(0)
        for round_number in range(last.round + 1, self.settings.rounds + 1):
            if reason := self._get_stop_reason(last):
                return RunOutcome("finished", reason)
            if outcome := self._collect_labels(round_number):
                return outcome
            last = self.trainer.train_round(round_number)
        failed_count = self.database.fetch(get_failed_query_key(last.round).read)
        if 0 < last.unanswered <= failed_count:
            return RunOutcome(
                "finished",
                f"Requests failed for {last.unanswered:,} {self.selector.unit}s, which stay open. "
                "Run the same command again to retry them.",
            )
        is_spread = self.settings.query_fraction == "auto"  # It is meant to use up the budget.
        if last.unanswered and last.budget_usd is not None and not is_spread:
            return self._build_budget_outcome(f"with {last.unanswered:,} questions left to ask")
        if self.trainer.get_untrained_decision_id():
            is_human = self.settings.oracle.kind == "human"
            return RunOutcome(
                "finished",
                f"People have reviewed since round {last.round} was trained. To train on their "
                f"work, use `al-loop retrain`, or `rounds={last.round + 1}` to "
                f"{'select more pairs' if is_human else 'ask the oracle'} too.",
            )
        return RunOutcome("finished", self.selector.describe_remaining_work(last.round))

    def _collect_labels(self, round_number: int) -> RunOutcome | None:
        """Select and annotate a round. Return an outcome if the budget prevents its training."""
        annotator = self.get_annotator()
        query_count = self._compute_query_count(round_number)
        if query_count == 0:
            return self._build_budget_outcome(f"before round {round_number} had any answers")
        self.selector.select_round(round_number, query_count)
        self.ledger.round_number = round_number
        has_answers = annotate_round(self.database, annotator, round_number, self.settings.rounds)
        # Other runs' spending must not decide this round's training labels.
        if self.ledger.shared and self.database.fetch(has_queries, round_number, is_open=True):
            return self._build_budget_outcome(f"during round {round_number}")
        has_new_labels = has_answers or self.trainer.get_untrained_decision_id()
        if not has_new_labels and self.database.fetch(get_budget_usd) is not None:
            # Reviewers may edit the relations before the round resumes.
            self.database.commit(write_candidate_relations, round_number, None)
            return self._build_budget_outcome(f"before round {round_number} had any answers")
        self.database.commit(invalidate_late_labels, round_number)
        enqueue_oracle_labels(self.database)
        return None

    def _compute_query_count(self, round_number: int) -> int | None:
        """Return the size of a new round, or None if it does not depend on the budget."""
        if (schedule := self.get_schedule()) is None:
            return None
        has_reviews = self.trainer.get_untrained_decision_id()
        with self.database.read() as connection:
            if has_round(connection, round_number):
                return None
            pool_size = self.selector.count_queryable_items(connection)
            round_count = self.settings.rounds - round_number + 1
            query_count = schedule.compute_query_count(connection, pool_size, round_count)
        return max(1, query_count) if has_reviews else query_count

    def _resume_rounds(self) -> list[RoundSummary]:
        """Return the finished rounds, reopening the last one if more of it can be answered."""
        with self.database.write() as connection:
            summaries, budget_usd = read_summaries(connection), get_budget_usd(connection)
            if summaries and (last := summaries[-1]).round == self.settings.rounds:
                previous_usd = math.inf if last.budget_usd is None else last.budget_usd
                has_larger_budget = budget_usd is not None and budget_usd > previous_usd
                failed_count = get_failed_query_key(last.round).read(connection)
                if last.unanswered and (has_larger_budget or failed_count):
                    reopen_round(connection, summaries.pop().round)
        return summaries

    def _get_stop_reason(self, last: RoundSummary) -> str | None:
        with self.database.read() as connection:
            # A round that has begun may hold answers that were paid for.
            if has_round(connection, last.round + 1) or self.trainer.get_untrained_decision_id():
                return None
            if self.selector.is_pool_exhausted(connection):
                return f"Every {self.selector.unit} of the pool has been asked about."
        threshold = self.settings.stop_below
        if threshold and last.changed is not None and last.changed < threshold:
            return (
                f"The predictions settled: round {last.round} changed {last.changed:.2%} of them."
            )
        return None

    def _build_budget_outcome(self, when: str) -> RunOutcome:
        if self.settings.oracle.offline:
            return RunOutcome("finished", f"The stored answers ran out {when}. Omit `offline`.")
        if shared := self.ledger.shared:
            limit = format_usd(shared.get_limit_usd() or 0)
            cause = f"The shared budget of {limit} ran out {when}, whose answers are kept."
        else:
            limit = format_usd(self.database.fetch(get_budget_usd) or 0)
            cause = (
                f"The budget of {limit} ran out {when}. The model is trained on the labels so far."
            )
        return RunOutcome(
            "budget_exhausted", f"{cause} To continue, run the same command with a larger `budget`."
        )
