"""Finds the joins that are likely but unsafe, for the oracle or a reviewer to confirm."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import islice, pairwise
from typing import NamedTuple

from al_loop.data.document import Document, EntityJoin
from al_loop.ingestion.joins.corpus import describe_entities, group_entities
from al_loop.ingestion.joins.gazetteer import IRREGULAR_DEMONYMS
from al_loop.ingestion.joins.groups import EntityGroups
from al_loop.ingestion.joins.mentions import Mention
from al_loop.ingestion.joins.names import (
    PERSON,
    VALUE_TYPES,
    normalize_entity_name,
    normalize_type,
)
from al_loop.ingestion.joins.short_forms import (
    STANDARD_ACRONYMS,
    is_subsequence,
    parse_person,
    strip_legal_form,
)

# These limits keep the number of candidates, each of which costs money, linear in the entities.
_MAX_MATCHES = 3
_MAX_INDEX_ENTRIES = 50
_STEM_LENGTH = 3
_ALIAS_CUE = re.compile(
    r"""["”')]?\s*(?:
        [(\[]\s*(?:[;,]\s*)?
            (?:(?:or|also|formerly|now|then|née|lit\.|literally|[\w ;]{3,25}:),?\s*)?
        | [,;(]?\s*(?:or|aka|a\.k\.a\.|alias|formerly|born|née|renamed|nicknamed|abbreviated)
        | [^.]{0,40}\b(?:known(?:\s\w+){0,2}\sas|called|referred\sto\sas|(?:re)?named?|spelled)
        | [^.]{0,40}\b(?:short\sfor|stands\sfor|translate[sd]\s(?:as|to)|spel(?:t|led)\sas)
    )\s*(?:simply\s|[Tt]he\s)?["“']?""",
    re.VERBOSE,
)
_MAX_CUE_LENGTH = 80
_ADJECTIVE = re.compile(r"\w+(?:an|ish|ese|i|ic)s?")


class JoinReason(StrEnum):
    """Why two entities may be one."""

    SAME_NAME = "same name"
    ACRONYM = "acronym"
    ALIAS = "introduced as another name"
    SURNAME = "surname"
    SHORT_FORM = "short form"
    ADJECTIVE = "adjective"


# About the fraction that is one entity, on the even half of `benchmarks.entity_joins`.
PRIOR_PROBABILITIES = {
    JoinReason.SAME_NAME: 0.5,
    JoinReason.ACRONYM: 0.9,
    JoinReason.ALIAS: 0.7,
    JoinReason.SURNAME: 0.7,
    JoinReason.SHORT_FORM: 0.3,
    JoinReason.ADJECTIVE: 0.45,
}


class JoinCandidate(NamedTuple):
    first_id: str
    second_id: str
    reason: JoinReason


def find_join_candidates(
    documents: Sequence[Document],
    decisions: Iterable[EntityJoin] = (),
    *,
    within_documents: bool | Container[str] = True,
) -> list[JoinCandidate]:
    """Return the likely joins that neither the safe rules nor `decisions` settle, best first.

    A join's value is its prior probability times the pairs of mentions that it would join.

    Args:
        documents: The corpus.
        decisions: The confirmed and rejected joins, highest precedence first.
        within_documents: Whether to include joins within a document, or the names of the
            documents for which to include them.
    """
    mentions = describe_entities(documents)
    groups = group_entities(mentions, decisions)
    names = {
        entity_id: mention
        for entity_id, mention in mentions.items()
        if normalize_type(mention.type) not in VALUE_TYPES
    }
    candidates = list(_iter_equal_names(names, groups))
    if isinstance(within_documents, bool):
        within_documents = {document.name for document in documents if within_documents}
    owners = {entity.id: document.name for document in documents for entity in document.entities}
    for document in (each for each in documents if each.name in within_documents):
        local_names = {e.id: names[e.id] for e in document.entities if e.id in names}
        candidates += _iter_aliases(document, local_names)
        candidates += iter_similar_names(local_names)
    sizes = {entity.id: len(entity.mentions) for each in documents for entity in each.entities}

    def compute_value(candidate: JoinCandidate) -> float:
        first_id, second_id, reason = candidate
        return PRIOR_PROBABILITIES[reason] * sizes[first_id] * sizes[second_id]

    distinct: dict[frozenset[str], JoinCandidate] = {}
    for candidate in sorted(candidates, key=compute_value, reverse=True):
        first, second = names[candidate.first_id], names[candidate.second_id]
        document_name = owners[candidate.first_id]
        is_local = document_name == owners[candidate.second_id]
        if not (
            groups.is_decided(candidate.first_id, candidate.second_id)
            or (first.entity_id and second.entity_id)
            or (is_local and document_name not in within_documents)
        ):
            distinct.setdefault(frozenset(map(groups.get_root, candidate[:2])), candidate)
    return list(distinct.values())


def _split_name(mention: Mention) -> tuple[str, ...]:
    """Return the words of a name, without accents, punctuation, a title or a legal form."""
    key = strip_legal_form(normalize_entity_name(mention.name))
    if normalize_type(mention.type) == PERSON:
        key = " ".join(parse_person(key).words)
    key = STANDARD_ACRONYMS.get(key.upper(), key).removesuffix(" of america")
    letters = (c for c in unicodedata.normalize("NFKD", key) if not unicodedata.combining(c))
    return tuple(re.findall(r"[\w+#]+", "".join(letters)))


def _iter_equal_names(
    names: Mapping[str, Mention], groups: EntityGroups
) -> Iterator[JoinCandidate]:
    """Propose each group of entities to the last few earlier groups that have its name."""
    earlier: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for entity_id, mention in names.items():
        words = _split_name(mention)
        if normalize_type(mention.type) == PERSON and len(words) > 2:
            words = words[0], words[-1]
        members, root = earlier["".join(words).removesuffix("s")], groups.get_root(entity_id)
        if words and root not in members:
            for other_id in islice(reversed(members.values()), _MAX_MATCHES - 1):
                yield JoinCandidate(other_id, entity_id, JoinReason.SAME_NAME)
            members[root] = entity_id


def _iter_aliases(document: Document, names: Mapping[str, Mention]) -> Iterator[JoinCandidate]:
    """Yield adjacent mentions of one type that a cue such as "also known as" separates."""
    mentions = sorted((m, e.id) for e in document.entities if e.id in names for m in e.mentions)
    for entity_type in dict.fromkeys(mention.type for mention in names.values()):
        typed = (each for each in mentions if names[each[1]].type == entity_type)
        for (first, first_id), (second, second_id) in pairwise(typed):
            is_near = 0 < second.start - first.end <= _MAX_CUE_LENGTH
            if is_near and _ALIAS_CUE.fullmatch(document.text, first.end, second.start):
                yield JoinCandidate(first_id, second_id, JoinReason.ALIAS)


def iter_similar_names(names: Mapping[str, Mention]) -> Iterator[JoinCandidate]:
    """Yield each short form, acronym and adjective of a document with its closest matches."""
    words = {entity_id: _split_name(mention) for entity_id, mention in names.items()}
    index: defaultdict[tuple[str | None, str], dict[str, None]] = defaultdict(dict)
    for entity_id, name_words in words.items():
        for word in name_words:
            index[names[entity_id].type, word[0]][entity_id] = None
            index[names[entity_id].type, word[:_STEM_LENGTH]][entity_id] = None
    ids = {(names[entity_id].type, " ".join(each)): entity_id for entity_id, each in words.items()}
    for entity_id, short in words.items():
        if not short:
            continue
        mention = names[entity_id]
        place = IRREGULAR_DEMONYMS.get(" ".join(short))
        if place and (place_id := ids.get((mention.type, place))):
            yield JoinCandidate(place_id, entity_id, JoinReason.ADJECTIVE)
        is_acronym = mention.name.isupper() and len(mention.name) > 1
        is_person = normalize_type(mention.type) == PERSON
        prefix = short[0][: 1 if is_acronym else _STEM_LENGTH]
        matches = (
            JoinCandidate(other_id, entity_id, reason)
            for other_id in islice(index[mention.type, prefix], _MAX_INDEX_ENTRIES)
            if other_id != entity_id
            and (reason := _match_words(short, words[other_id], is_acronym, is_person))
        )
        yield from islice(matches, _MAX_MATCHES)


def _match_words(
    short: Sequence[str], full: Sequence[str], is_acronym: bool, is_person: bool
) -> JoinReason | None:
    if is_person and len(short) == 1 and short[0] in full[1:]:
        return JoinReason.SURNAME
    if is_acronym and len(full) > 1:
        letters, initials = "".join(short), [word[0] for word in full if len(word) > 3]
        if len(initials) > 1 and is_subsequence(initials, letters):
            return JoinReason.ACRONYM if is_subsequence(letters, "".join(full)) else None
        if len(letters) > 2 and is_subsequence(letters, [word[0] for word in full]):
            return JoinReason.ACRONYM
    if len(short) < len(full) and is_subsequence(short, full):
        return JoinReason.SHORT_FORM
    is_adjective = len(short) == len(full) and _ADJECTIVE.fullmatch(short[-1])
    if is_adjective and short[:-1] == full[:-1] and short[-1][:3] == full[-1][:3]:
        return JoinReason.ADJECTIVE
    return None
