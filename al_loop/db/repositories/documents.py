"""Stores a run's documents, their entities, and the passages that they are split into."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from al_loop.data.document import Document, Entity, Passage, TextRange
from al_loop.db.document_schema import documents, entities, passages
from al_loop.db.statements import insert_rows

_INSERT_DOCUMENT = insert(documents).returning(documents.c.id)


class StoredPassage(NamedTuple):
    """A passage with its document's id, its 1-based `number` in it, and its `page`, if any."""

    passage: Passage
    document_id: int
    number: int
    document_passage_count: int
    page: int | None


def add_document(
    connection: Connection, document: Document, digest: str, document_passages: Sequence[Passage]
) -> None:
    """Append `document` and its passages. `Document.facts` is not stored."""
    values = {
        "name": document.name,
        "digest": digest,
        "text": document.text,
        "sentences": document.sentences,
        "page_starts": document.page_starts,
    }
    document_id = connection.execute(_INSERT_DOCUMENT, values).scalar_one()
    entity_rows = [
        {
            "id": entity.id,
            "document_id": document_id,
            "position": position,
            "name": entity.name,
            "type": entity.type,
            "mentions": entity.mentions,
        }
        for position, entity in enumerate(document.entities)
    ]
    positions = {entity.id: position for position, entity in enumerate(document.entities)}
    passage_rows = [
        {
            "document_id": document_id,
            "given_id": passage.id,
            "text_start": passage.offset,
            "text_end": passage.offset + len(passage.text),
            "sentences": passage.sentences,
            "mentions": [(positions[entity.id], entity.mentions) for entity in passage.entities],
        }
        for passage in document_passages
    ]
    insert_rows(connection, entities, entity_rows)
    insert_rows(connection, passages, passage_rows)


def get_document_digests(connection: Connection) -> dict[str, str]:
    """Return each document's digest by name, in input order."""
    query = select(documents.c.name, documents.c.digest).order_by(documents.c.id)
    return dict(connection.execute(query).all())


def count_documents(connection: Connection) -> tuple[int, int]:
    """Return the number of documents, and the number of passages."""
    document_count, passage_count = (
        connection.scalar(select(func.count()).select_from(table)) or 0
        for table in (documents, passages)
    )
    return document_count, passage_count


def read_documents(connection: Connection, name: str | None = None) -> dict[int, Document]:
    """Return every document, or the one called `name`, by id in input order."""
    entities_by_document = defaultdict(list)
    query = select(entities).join(documents).where(*_match_name(name))
    for row in connection.execute(query.order_by(entities.c.document_id, entities.c.position)):
        entities_by_document[row.document_id].append(_build_entity(row))
    query = select(documents).where(*_match_name(name)).order_by(documents.c.id)
    return {
        row.id: Document(
            row.name,
            row.text,
            _parse_ranges(row.sentences),
            tuple(entities_by_document[row.id]),
            page_starts=tuple(row.page_starts),
        )
        for row in connection.execute(query)
    }


def read_passages(connection: Connection, name: str | None = None) -> dict[int, Passage]:
    """Return the passages of every document, or of the one called `name`, by id in text order."""
    stored = read_documents(connection, name)
    query = select(passages).join(documents).where(*_match_name(name)).order_by(passages.c.id)
    return {
        row.id: _build_passage(row, document.name, document.text, document.entities)
        for row in connection.execute(query)
        for document in [stored[row.document_id]]
    }


def read_passage(connection: Connection, passage_id: int) -> StoredPassage | None:
    """Return one passage, without reading the other entities of its document."""
    query = select(passages, *documents.c["name", "text", "page_starts"]).join(documents)
    if (row := connection.execute(query.where(passages.c.id == passage_id)).first()) is None:
        return None
    mentioned = select(*entities.c["position", "id", "name", "type"]).where(
        entities.c.document_id == row.document_id,
        entities.c.position.in_([position for position, _ in row.mentions]),
    )
    by_position = {
        each.position: Entity(each.id, each.name, each.type, ())
        for each in connection.execute(mentioned)
    }
    counts = select(func.count().filter(passages.c.id <= passage_id), func.count())
    number, count = connection.execute(
        counts.where(passages.c.document_id == row.document_id)
    ).one()
    passage = _build_passage(row, row.name, row.text, by_position)
    page = bisect_right(row.page_starts, passage.offset) or None
    return StoredPassage(passage, row.document_id, number, count, page)


def read_entities(connection: Connection, entity_ids: Collection[str]) -> dict[str, Entity]:
    """Return those of `entity_ids` that exist, in input order."""
    query = select(entities).where(entities.c.id.in_(entity_ids))
    rows = connection.execute(query.order_by(entities.c.document_id, entities.c.position))
    return {row.id: _build_entity(row) for row in rows}


def read_entity_document(connection: Connection, entity_id: str) -> Document | None:
    """Return the document of an entity, with that as its only entity, or None if there is none."""
    query = select(entities, documents.c.name.label("document"), *documents.c["text", "sentences"])
    row = connection.execute(query.join(documents).where(entities.c.id == entity_id)).first()
    if row is None:
        return None
    return Document(row.document, row.text, _parse_ranges(row.sentences), (_build_entity(row),))


def get_corpus_version(connection: Connection) -> tuple[Any, ...]:
    """Return a value that changes when documents are added or removed."""
    last = select(*documents.c["id", "name", "digest"]).order_by(documents.c.id.desc()).limit(1)
    count = connection.scalar(select(func.count()).select_from(documents))
    return count, *(connection.execute(last).first() or ())


def get_unpredicted_passage_ids(connection: Connection) -> list[int]:
    """Return the passages that were added after the last round's predictions were stored."""
    query = select(passages.c.id).where(~passages.c.is_predicted).order_by(passages.c.id)
    return list(connection.scalars(query))


def mark_passages_predicted(connection: Connection, passage_ids: Collection[int]) -> None:
    query = update(passages).where(passages.c.id.in_(passage_ids))
    connection.execute(query.values(is_predicted=True))


def _match_name(name: str | None) -> list[ColumnElement[bool]]:
    return [] if name is None else [documents.c.name == name]


def _parse_ranges(values: Iterable[Sequence[int]]) -> tuple[TextRange, ...]:
    return tuple(starmap(TextRange, values))


def _build_entity(row: Any) -> Entity:
    return Entity(row.id, row.name, row.type, _parse_ranges(row.mentions))


def _build_passage(
    row: Any,
    document_name: str,
    document_text: str,
    entities_by_position: Sequence[Entity] | Mapping[int, Entity],
) -> Passage:
    mentioned = (
        Entity(entity.id, entity.name, entity.type, _parse_ranges(mentions))
        for position, mentions in row.mentions
        for entity in [entities_by_position[position]]
    )
    text = document_text[row.text_start : row.text_end]
    sentences = _parse_ranges(row.sentences)
    return Passage(row.given_id, document_name, row.text_start, text, sentences, tuple(mentioned))
