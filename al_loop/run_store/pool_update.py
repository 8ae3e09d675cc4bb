"""Adds pairs to the pool of an existing run, keeping its labels and relations."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from al_loop.data.pair import Pair, get_content_key
from al_loop.db.database import Connection
from al_loop.db.repositories.pairs import add_pairs, get_all_pairs, get_distinct_pairs
from al_loop.db.repositories.pool import get_sample_rounds, replace_sample
from al_loop.exceptions import InvalidInputError
from al_loop.utils.sampling import shuffle_items
from al_loop.utils.text import quote_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolDiff:
    """The difference between a run's stored pool and an input pool.

    Attributes:
        stored_pairs: The run's pairs, in their order.
        input_indices: The index of each stored pair in the input, or None if it is absent.
        new_pairs: The input pairs that the run lacks, by their index in the input.
    """

    stored_pairs: list[Pair]
    input_indices: list[int | None]
    new_pairs: dict[int, Pair]


def diff_pool(connection: Connection, pool: Sequence[Pair]) -> PoolDiff:
    """Match pairs by their text and spans, since ids and offsets shift as documents are edited."""
    unmatched: defaultdict[object, deque[int]] = defaultdict(deque)
    for index, pair in enumerate(pool):
        unmatched[get_content_key(pair)].append(index)
    stored_pairs = [pair for pair, _ in get_all_pairs(connection, "pool")]
    input_indices = [
        indices.popleft() if (indices := unmatched.get(get_content_key(pair))) else None
        for pair in stored_pairs
    ]
    matched = set(input_indices)
    new_pairs = {index: pair for index, pair in enumerate(pool) if index not in matched}
    return PoolDiff(stored_pairs, input_indices, new_pairs)


def extend_pool(connection: Connection, diff: PoolDiff, seed: int) -> None:
    """Append the new pairs to the pool, and include them in the random sample."""
    if not (new_pairs := diff.new_pairs.values()):
        return
    stored_ids = {pair.id for pair in diff.stored_pairs}
    if duplicate_id := next((pair.id for pair in new_pairs if pair.id in stored_ids), None):
        raise InvalidInputError(
            f"The run has another pair with the id {quote_text(duplicate_id)}. Give the new pairs "
            "new ids, or none."
        )
    add_pairs(connection, "pool", ((pair, None) for pair in new_pairs))
    _redraw_sample(connection, seed)
    log.info(f"Added {len(new_pairs):,} new pairs to the pool of {len(diff.stored_pairs):,}.")


def _redraw_sample(connection: Connection, seed: int) -> None:
    """Insert the new pairs that precede the sample's last row in the pool's random order.

    The sample is a prefix of that order. Until the oracle labels the inserted pairs, only the
    rows before the first of them count as uniform.
    """
    if not (rounds := get_sample_rounds(connection)):
        return
    order = shuffle_items(list(get_distinct_pairs(connection, "pool")), seed)
    last_row_id, last_round = next(reversed(rounds.items()))
    prefix = order[: order.index(last_row_id) + 1]
    replace_sample(connection, ((row_id, rounds.get(row_id, last_round)) for row_id in prefix))
