"""Stores a run's pairs, its initial relations, and the labels that the user supplied."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from al_loop.data.closed_schema import ClosedSchema
from al_loop.data.labels import StoredLabel
from al_loop.data.pair import NO_RELATION, Pair, get_content_key
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_schema import StoredRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.closed_schema import write_type_signatures
from al_loop.db.repositories.labels import add_label
from al_loop.db.repositories.pairs import add_pairs, get_distinct_pairs
from al_loop.db.repositories.pool import get_person_labelled_row_ids
from al_loop.db.repositories.relations import save_relation
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.run_store.relation_editor import RelationEditor

# These authors are stored with the labels, so they must not change.
KNOWN_AUTHOR = "--known"
POOL_AUTHOR = "--pool"
OUTSIDE_RELATION_NAME = "(outside the schema)"

log = logging.getLogger(__name__)


def initialize_run(
    connection: Connection,
    relations: Sequence[StoredRelation],
    known: Sequence[Pair],
    pool: Sequence[Pair],
    test: Sequence[Pair],
    closed_schema: ClosedSchema | None = None,
    *,
    repair: bool,
) -> None:
    """Fill an empty database. Only the `known` pairs have labels."""
    if closed_schema:
        write_type_signatures(connection, closed_schema.signatures)
        relations = _hide_outside_relations(relations, closed_schema)
    for relation in (StoredRelation(NO_RELATION_ID, "none", NO_RELATION), *relations):
        save_relation(connection, relation, 0)
    editor = RelationEditor(connection, 0, None)
    get_category = cache(partial(editor.find_or_add_label, connection, origin="known"))
    labelled = [(pair, get_category(pair.relations[0])) for pair in known]
    add_pairs(connection, "known", labelled)
    add_pairs(connection, "pool", ((pair, None) for pair in pool))
    add_pairs(connection, "test", ((pair, None) for pair in test))
    if repair and known:  # Without `repair`, the pool is assumed to contain no known relation.
        _copy_known_labels(connection, labelled)


def store_pool_labels(connection: Connection, labels: Mapping[object, str]) -> None:
    """Store `labels`, keyed by `get_content_key`, as people's labels of the pool.

    A pair is skipped if it has a person's label, or if a reviewer withdrew this one.
    """
    labelled_row_ids = get_person_labelled_row_ids(connection, POOL_AUTHOR)
    round_number = get_next_round_number(connection)
    editor = RelationEditor(connection, round_number, None)
    for row_id, pair in get_distinct_pairs(connection, "pool").items():
        if row_id not in labelled_row_ids and (name := labels.get(get_content_key(pair))):
            category = editor.find_or_add_label(connection, name, "person")
            add_label(
                connection, row_id, StoredLabel(category, "person", POOL_AUTHOR), round_number
            )


def _hide_outside_relations(
    relations: Sequence[StoredRelation], closed_schema: ClosedSchema
) -> list[StoredRelation]:
    """Add the relation that hides others, as `RelationSchema` describes, and merge them into it."""
    outside_id = max(relation.id for relation in relations) + 1
    return [
        StoredRelation(outside_id, "none", OUTSIDE_RELATION_NAME, merged_into=NO_RELATION_ID),
        *(
            each if each.id in closed_schema.signatures else replace(each, merged_into=outside_id)
            for each in relations
        ),
    ]


def _copy_known_labels(connection: Connection, known: list[tuple[Pair, DirectedRelation]]) -> None:
    """Label each pool pair that is also known, so that it is neither paid for nor overruled.

    A pair with head and tail swapped is not labelled. The inverse of "father" has its own name,
    "child", and trusted labels under both names would split that relation in two.
    """
    categories = {get_content_key(pair): category for pair, category in reversed(known)}
    label_count = 0
    for row_id, pair in get_distinct_pairs(connection, "pool").items():
        if category := categories.get(get_content_key(pair)):
            add_label(connection, row_id, StoredLabel(category, "person", KNOWN_AUTHOR), 0)
            label_count += 1
    if label_count:
        log.info(f"{label_count:,} of the pool's pairs are in `known` too, and keep those labels.")
