"""Joins the entities of a corpus by their keys, subject to confirmed and rejected joins."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping

from al_loop.data.document import Document, Entity, EntityJoin, get_concept_id
from al_loop.data.pair import Span
from al_loop.ingestion.joins.groups import EntityGroups
from al_loop.ingestion.joins.local_names import LocalNames
from al_loop.ingestion.joins.mentions import Mention, ScopedName, extract_mention, qualify_names
from al_loop.ingestion.joins.names import classify_case, normalize_entity_name, normalize_type
from al_loop.ingestion.joins.places import MIXED_SENSE
from al_loop.utils.text import sanitize_text


def describe_entities(documents: Iterable[Document]) -> dict[str, Mention]:
    """Return one mention for each entity id. Its `entity_id` is the concept id, if there is one."""
    return {
        entity.id: _describe_entity(document, entity)
        for document in documents
        for entity in document.entities
    }


def _describe_entity(document: Document, entity: Entity) -> Mention:
    concept_id = get_concept_id(document.name, entity.id)
    mentions = [
        extract_mention(document.text, Span(*mention, entity.type, concept_id), document.name)
        for mention in entity.mentions
    ]
    name = sanitize_text(entity.name)
    named = next((mention for mention in mentions if mention.name.startswith(name)), None)
    region = next((mention.region for mention in mentions if mention.region), "")
    named = named or mentions[0]._replace(name=name, title="")
    senses = {mention.sense for mention in mentions}
    return named._replace(region=region, sense=senses.pop() if len(senses) == 1 else MIXED_SENSE)


def compute_join_keys(
    mentions: Mapping[str, Mention], compute_key: Callable[[Mention], Hashable]
) -> dict[str, Hashable]:
    """Return the key of each entity that may be joined without confirmation.

    Two entities of one document that have one name were kept apart on purpose, and get no key.
    """

    def get_spelling(mention: Mention) -> tuple[str, str, str | None, str]:
        name = mention.entity_id or normalize_entity_name(mention.name)
        case = classify_case(mention.name, normalize_type(mention.type))
        return mention.document, name, mention.type, case

    counts = Counter(map(get_spelling, mentions.values()))
    return {
        entity_id: ("concept", mention.entity_id) if mention.entity_id else compute_key(mention)
        for entity_id, mention in mentions.items()
        if counts[get_spelling(mention)] == 1
    }


def group_entities(
    mentions: Mapping[str, Mention], decisions: Iterable[EntityJoin]
) -> EntityGroups:
    """Apply `decisions` and then the safe joins, as an export with no alias file does."""
    names = qualify_names(dict.fromkeys(mentions.values()))
    local_names = LocalNames(names)

    def compute_key(mention: Mention) -> tuple[ScopedName, str, str]:
        name = names[mention]
        scope = name.document if local_names.contains_name(name) else ""
        key = ScopedName(normalize_entity_name(name.name), scope, name.type)
        return key, classify_case(name.name, name.type), local_names.get_sense(name)

    groups = EntityGroups(mentions, decisions)
    groups.join_equal_keys(compute_join_keys(mentions, compute_key))
    return groups
