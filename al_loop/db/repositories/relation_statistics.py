"""Computes the current size and examples of each relation, for the review page and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from sqlalchemy import Connection, bindparam, func, select

from al_loop.data.ids import RowId
from al_loop.data.pair import Pair
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.db.repositories.final_labels import INFERENCE_JOIN
from al_loop.db.repositories.labels import LIVE, get_effective_labels, select_effective_label_id
from al_loop.db.repositories.pairs import iter_stored_pairs
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import get_next_round_number, read_relation_statistics
from al_loop.db.schema import inferred_labels, labels, pairs, predictions

EXAMPLES_PER_SOURCE = 3

_LATEST_LABELLED = (
    select(labels.c.pair_id)
    .where(labels.c.relation_id == bindparam("relation"), labels.c.source == bindparam("source"))
    .where(LIVE)
    .order_by(labels.c.id.desc())
    .limit(EXAMPLES_PER_SOURCE)
)


def get_relation_examples(connection: Connection) -> dict[int, dict[RowId, Pair]]:
    """Return head-to-tail examples for each relation that is not merged, by relation id.

    Human labels are first, then the most confident predictions, then oracle labels.
    """
    schema = read_relation_schema(connection)

    def iter_latest_labelled(source: str) -> Iterator[tuple[int, Sequence[RowId]]]:
        for relation in schema:
            parameters = {"relation": relation.id, "source": source}
            yield relation.id, connection.scalars(_LATEST_LABELLED, parameters).all()

    statistics = read_relation_statistics(connection, get_next_round_number(connection) - 1)
    groups = chain(
        iter_latest_labelled("person"), statistics["examples"], iter_latest_labelled("oracle")
    )
    candidates = {
        row_id: DirectedRelation(relation_id)
        for relation_id, row_ids in groups
        for row_id in row_ids
    }
    for row_id, label in get_effective_labels(connection, row_ids=list(candidates)).items():
        candidates[row_id] = label.category

    pairs_by_row = {
        row_id: pair for pair, row_id in iter_stored_pairs(connection, pairs.c.id.in_(candidates))
    }
    examples: dict[int, dict[RowId, Pair]] = {
        relation.id: {} for relation in schema if relation.merged_into is None
    }
    for row_id, category in candidates.items():
        relation_id, is_reversed = schema.resolve(category)
        if not is_reversed and relation_id != NO_RELATION_ID:
            examples[relation_id][row_id] = pairs_by_row[row_id]
    return examples


def count_relation_pairs(connection: Connection) -> dict[int, Counter[str]]:
    """Count each relation's pairs by the source of the final label: person, oracle or model."""
    schema, last_round = read_relation_schema(connection), get_next_round_number(connection) - 1
    counts: dict[int, Counter[str]] = {relation.id: Counter() for relation in schema}

    def add_count(relation_id: int, source: str, count: int) -> None:
        counts[schema.resolve_id(relation_id)][source] += count

    for relation_id, count in read_relation_statistics(connection, last_round)["sizes"]:
        add_count(relation_id, "model", count)
    columns = (
        predictions.c.relation_id,
        *labels.c["source", "relation_id", "reversed"],
        *inferred_labels.c["relation_id", "reversed"],
    )
    query = (
        select(*columns, func.count())
        .join_from(labels, predictions, predictions.c.pair_id == labels.c.pair_id)
        .outerjoin(inferred_labels, INFERENCE_JOIN)
        .where(predictions.c.round == last_round)
        .where(labels.c.id == select_effective_label_id(labels.c.pair_id))
        .group_by(*columns)
    )
    for predicted_id, source, *values, count in connection.execute(query):
        labelled = schema.resolve(DirectedRelation(*values[:2]))
        final = labelled if values[2] is None else schema.resolve(DirectedRelation(*values[2:]))
        add_count(final.relation_id, source if final == labelled else "model", count)
        add_count(predicted_id, "model", -count)
    return {relation_id: +sizes for relation_id, sizes in counts.items()}
