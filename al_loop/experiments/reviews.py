"""Adds the simulated reviewer's labels to trials."""

from collections.abc import Sequence
from dataclasses import dataclass

from al_loop.api.inputs import RunInputs
from al_loop.data.pair import Pair
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.rounds import get_next_round_number, has_round
from al_loop.evaluation.simulated_reviewer import REVIEWER, review_pool
from al_loop.exceptions import InvalidInputError
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.run_status import RoundSummary


@dataclass(frozen=True)
class ReviewHook:
    """An `on_round` callback that reviews `count` pairs before each round up to `last_round`."""

    directory: RunDirectory
    pool: Sequence[Pair]
    count: int
    last_round: int

    def __call__(self, summary: RoundSummary) -> None:
        round_number = summary.round + 1
        if not self.count or round_number > self.last_round:
            return
        # A resumed run replays its rounds. One transaction stores a round's reviews exactly once.
        with self.directory.open_database() as database, database.write() as connection:
            if round_number == get_next_round_number(connection) and not has_round(
                connection, round_number
            ):
                earlier, current = (
                    len(get_effective_labels(connection, author=REVIEWER, up_to_round=number))
                    for number in (summary.round, round_number)
                )
                if earlier == current:
                    review_pool(connection, self.pool, self.count)


def count_reviews(directory: RunDirectory, round_count: int) -> list[int]:
    """Return the cumulative number of simulated reviews that each round trained on."""
    with directory.read_database() as connection:
        return [
            len(get_effective_labels(connection, author=REVIEWER, up_to_round=round_number))
            for round_number in range(round_count)
        ]


def check_review_inputs(inputs: RunInputs, validation: Sequence[Pair]) -> None:
    """Raise `InvalidInputError` unless the data has the gold labels that reviews require."""
    if unlabelled := next((pair for pair in inputs.pool if not pair.relations), None):
        raise InvalidInputError(
            f"The simulated reviewer answers from gold labels, but the pool pair {unlabelled.id!r} "
            "has none. Pass a labelled `pool`, or omit `reviews` and `review_share`."
        )
    if not validation and not any(pair.relations for pair in inputs.test):
        raise InvalidInputError(
            "Reviews train on the pool's gold labels, so the pool cannot be scored. Pass labelled "
            "pairs as `test` or `validation`."
        )
