"""Stores a run's pairs. Duplicates share a canonical row id: that of their first occurrence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from al_loop.data.ids import RowId
from al_loop.data.pair import DatasetSplit, Pair, Span, get_content_key
from al_loop.data.relation import DirectedRelation
from al_loop.db.schema import pairs
from al_loop.db.statements import insert_rows

_IS_FIRST = pairs.c.id == pairs.c.same_as
PAIR_COLUMNS = pairs.c[
    "given_id",
    "text",
    "document",
    "document_offset",
    *(
        f"{role}_{field}"
        for role in ("head", "tail")
        for field in ("start", "end", "type", "entity")
    ),
]


def build_pair(pair_id: str, text: str, document: str | None, offset: Any, *spans: Any) -> Pair:
    """Build a pair from the values of `PAIR_COLUMNS`."""
    return Pair(pair_id, text, Span(*spans[:4]), Span(*spans[4:]), (), document, offset)


def get_pair_values(pair: Pair) -> dict[str, Any]:
    """Return the values of `PAIR_COLUMNS` by column name."""
    return {
        "given_id": pair.id,
        "text": pair.text,
        "head_start": pair.head.start,
        "head_end": pair.head.end,
        "head_type": pair.head.type,
        "head_entity": pair.head.entity_id,
        "tail_start": pair.tail.start,
        "tail_end": pair.tail.end,
        "tail_type": pair.tail.type,
        "tail_entity": pair.tail.entity_id,
        "document": pair.document,
        "document_offset": pair.offset,
    }


def get_next_row_id(connection: Connection) -> int:
    return (connection.scalar(select(func.max(pairs.c.id))) or 0) + 1


def add_pairs(
    connection: Connection,
    split: DatasetSplit,
    items: Iterable[tuple[Pair, DirectedRelation | None]],
) -> None:
    """Append pairs, each with its relation if it is known. `Pair.relations` is not stored."""
    first_row_id = get_next_row_id(connection)
    existing_pairs = get_distinct_pairs(connection, split).items()  # Only the pool is extended.
    row_id_by_content: dict[object, int] = {
        (get_content_key(pair), None): row_id for row_id, pair in existing_pairs
    }
    rows = (
        {
            "id": row_id,
            "part": split,
            "same_as": row_id_by_content.setdefault((get_content_key(pair), category), row_id),
            **get_pair_values(pair),
            "known_relation_id": category and category.relation_id,
            "known_reversed": category and category.reversed,
        }
        for row_id, (pair, category) in enumerate(items, first_row_id)
    )
    insert_rows(connection, pairs, rows)


def get_distinct_pairs(connection: Connection, split: DatasetSplit) -> dict[RowId, Pair]:
    """Return the pairs of `split` without duplicates, by row id, in input order."""
    return {
        row_id: pair
        for pair, row_id in iter_stored_pairs(connection, pairs.c.part == split, _IS_FIRST)
    }


def get_all_pairs(connection: Connection, split: DatasetSplit) -> list[tuple[Pair, RowId]]:
    """Return each pair of `split` with its canonical row id, in input order."""
    return list(iter_stored_pairs(connection, pairs.c.part == split))


def iter_stored_pairs(
    connection: Connection, *conditions: ColumnElement[bool]
) -> Iterator[tuple[Pair, RowId]]:
    """Yield each pair that meets `conditions` in input order, with the row id of its first copy."""
    query = select(pairs.c.same_as, *PAIR_COLUMNS).where(*conditions).order_by(pairs.c.id)
    records: Iterable[Sequence[Any]] = connection.execute(query)
    for record in records:
        yield build_pair(*record[1:]), record[0]


def get_input_ids(connection: Connection, split: DatasetSplit) -> list[tuple[str, RowId]]:
    """Return each pair's `Pair.id` with its canonical row id, in input order."""
    query = select(pairs.c.given_id, pairs.c.same_as).where(pairs.c.part == split)
    return list(connection.execute(query.order_by(pairs.c.id)))


def get_known_relations(connection: Connection) -> dict[RowId, DirectedRelation]:
    """Return the relation of each distinct known pair, by row id."""
    query = select(pairs.c.id, pairs.c.known_relation_id, pairs.c.known_reversed)
    rows = connection.execute(query.where(pairs.c.part == "known", _IS_FIRST))
    return {
        row_id: DirectedRelation(relation_id, is_reversed)
        for row_id, relation_id, is_reversed in rows
    }
