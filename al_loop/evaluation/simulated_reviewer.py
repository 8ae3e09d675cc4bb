"""A simulated reviewer, who labels the review page's queue from gold labels and makes no errors."""

from collections.abc import Callable, Iterable
from functools import partial

from al_loop.data.ids import RowId
from al_loop.data.pair import Pair
from al_loop.data.relation import DirectedRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.decisions import record_human_label
from al_loop.db.repositories.pairs import get_input_ids
from al_loop.db.repositories.review_queue import assign_next_item
from al_loop.db.repositories.reviewers import get_or_create_reviewer
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.run_store.relation_editor import RelationEditor

REVIEWER = "the simulated reviewer"


def map_gold_categories(
    connection: Connection, pool: Iterable[Pair]
) -> dict[RowId, DirectedRelation]:
    """Return the gold category of every row of `pool`. This adds every gold relation to the run."""
    labels, resolve_label = _map_gold_labels(connection, pool), _create_label_resolver(connection)
    return {row_id: resolve_label(label) for row_id, label in labels.items()}


def review_pool(connection: Connection, pool: Iterable[Pair], count: int) -> list[RowId]:
    """Call `review_queue` with the gold labels of `pool`, in which every pair must have one.

    A relation is added only when a reviewed pair has it, so other pairs' labels do not leak.
    """
    labels, resolve_label = _map_gold_labels(connection, pool), _create_label_resolver(connection)
    return review_queue(connection, lambda row_id: resolve_label(labels[row_id]), count)


def review_queue(
    connection: Connection, get_category: Callable[[RowId], DirectedRelation], count: int
) -> list[RowId]:
    """Label the first `count` pairs that the review page would show, and return their row ids.

    The result is shorter than `count` if the queue is exhausted.
    """
    get_or_create_reviewer(connection, REVIEWER)
    row_ids: list[RowId] = []
    while len(row_ids) < count and (item := assign_next_item(connection, REVIEWER)):
        record_human_label(connection, item.row_id, get_category(item.row_id), REVIEWER)
        row_ids.append(item.row_id)
    return row_ids


def _map_gold_labels(connection: Connection, pool: Iterable[Pair]) -> dict[RowId, str]:
    labels = {pair.id: pair.relations[0] for pair in pool}
    return {row_id: labels[pair_id] for pair_id, row_id in get_input_ids(connection, "pool")}


def _create_label_resolver(connection: Connection) -> Callable[[str], DirectedRelation]:
    """Return a function that finds the category of a label, adding its relation if it is new."""
    editor = RelationEditor(connection, get_next_round_number(connection), REVIEWER)
    return partial(editor.find_or_add_label, connection, origin="person")
