"""Groups the mentions of one document into entities."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from al_loop.data.document import Document, Entity, TextRange, build_entity, make_entity_id
from al_loop.data.pair import Span
from al_loop.ingestion.joins.mentions import extract_mention, qualify_names
from al_loop.ingestion.joins.names import classify_case, normalize_entity_name
from al_loop.ingestion.joins.within_document import list_neighbouring_mentions, resolve_short_forms


def group_mentions(document: Document, spans: Iterable[Span]) -> Document:
    """Return `document` with one more entity for each referent among `spans`.

    Spans are joined by their `entity_id`, or else by name and type: a short name and an acronym
    join the only matching full name. Existing entities keep their ids.
    """
    spans = sorted(spans, key=lambda span: (span.start, span.end))
    mentions = [extract_mention(document.text, span, document.name) for span in spans]
    names = qualify_names(dict.fromkeys(mentions))
    neighbours = list_neighbouring_mentions(document.sentences, spans)
    full_names = resolve_short_forms(names, ((mentions[i], mentions[j]) for i, j in neighbours))
    groups: defaultdict[tuple[str, ...], dict[TextRange, str | None]] = defaultdict(dict)
    for span, mention in zip(spans, mentions, strict=True):
        qualified = names[mention]
        name = full_names.get(qualified, qualified.name)
        name_key = (
            "",
            qualified.type,
            normalize_entity_name(name),
            classify_case(name, qualified.type),
        )
        key = (span.entity_id,) if span.entity_id else name_key
        groups[key][TextRange(span.start, span.end)] = span.type
    used_ids = {entity.id for entity in document.entities}
    free_indices = (i for i in count() if make_entity_id(document.name, i) not in used_ids)
    entities = (
        build_entity(make_entity_id(document.name, index, key[0]), document.text, types)
        for (key, types), index in zip(groups.items(), free_indices, strict=False)
    )
    return replace(document, entities=(*document.entities, *entities))


def add_mentions(document: Document, mentions: Iterable[tuple[TextRange, str]]) -> Document:
    """Add typed mentions from another source, such as the oracle. Existing entities keep their ids.

    A mention that an entity already has, or whose text is one of its spellings, joins that entity
    and sets its type. The others become new entities.
    """

    def get_key(mention: TextRange) -> str:
        return " ".join(document.text[mention.start : mention.end].split())

    entities = dict(enumerate(document.entities))
    indices = {mention: index for index, entity in entities.items() for mention in entity.mentions}
    spellings = {get_key(mention): index for mention, index in indices.items()}
    additions: defaultdict[int, dict[TextRange, str]] = defaultdict(dict)
    new_spans = []
    for mention, entity_type in mentions:
        if (index := indices.get(mention, spellings.get(get_key(mention)))) is None:
            new_spans.append(Span(*mention, entity_type))
        else:
            additions[index][mention] = entity_type
    for index, types in additions.items():
        entities[index] = _extend_entity(entities[index], types)
    return group_mentions(replace(document, entities=tuple(entities.values())), new_spans)


def _extend_entity(entity: Entity, types: dict[TextRange, str]) -> Entity:
    [(entity_type, _)] = Counter(types.values()).most_common(1)
    return replace(entity, type=entity_type, mentions=tuple(sorted({*entity.mentions, *types})))
