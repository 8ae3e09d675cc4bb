"""People as the oracle: a round's queries are queued for review, and the loop polls."""

import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from al_loop.data.ids import RowId
from al_loop.data.relation import Relation
from al_loop.db.database import Database
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.queries import QueryOutcome, get_open_queries, record_query_outcome
from al_loop.db.repositories.review_queue import ReviewItem, enqueue_items, get_skipped_row_ids
from al_loop.db.repositories.run_state import AWAITED_ROUND, RELEASED_ROUND
from al_loop.utils.progress import Progress

POLL_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HumanAnnotator:
    """An `Annotator` that waits for labels from the review page."""

    database: Database
    directory: Path
    progress: Progress

    def prepare_relations(self, round_number: int) -> list[Relation]:
        """Return no candidates: reviewers see the current relations, and name them."""
        return []

    def annotate_queries(
        self, round_number: int, relations: Sequence[Relation], allowance_usd: float
    ) -> None:
        """Block until each query is labelled or skipped, or a reviewer releases the round."""
        queries = self.database.fetch(get_open_queries, round_number)
        if not queries:
            return
        items = [
            ReviewItem(row_id, "asked", index / len(queries))
            for index, row_id in enumerate(queries)
        ]
        self.database.write_in_batches(enqueue_items, items)
        log.info(
            f"Round {round_number} waits for {len(queries):,} labels. Give them on the page that "
            f"`al-loop review {shlex.quote(str(self.directory))}` serves."
        )
        self.database.commit(AWAITED_ROUND.write, round_number)
        labelled, skipped = self._wait_for_labels(round_number, set(queries))
        with self.database.write() as connection:
            AWAITED_ROUND.write(connection, None)
            for row_id in labelled | skipped:
                outcome: QueryOutcome = "labelled" if row_id in labelled else "unusable"
                record_query_outcome(connection, queries[row_id], outcome, ())

    def _wait_for_labels(
        self, round_number: int, row_ids: set[RowId]
    ) -> tuple[set[RowId], set[RowId]]:
        reported_count = 0
        with self.progress("Waiting for labels", len(row_ids)) as advance:
            while True:
                with self.database.read() as connection:
                    labelled = row_ids.intersection(get_effective_labels(connection))
                    skipped = row_ids & get_skipped_row_ids(connection)
                    released = RELEASED_ROUND.read(connection) == round_number
                done_count = len(labelled | skipped)
                advance(done_count - reported_count)
                reported_count = done_count
                if released or done_count == len(row_ids):
                    return labelled, skipped
                time.sleep(POLL_INTERVAL_SECONDS)
