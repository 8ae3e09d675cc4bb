"""Selects the short forms that join their document's full names without confirmation."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from al_loop.data.document import TextRange
from al_loop.data.pair import Span
from al_loop.ingestion.joins.mentions import Mention, ScopedName
from al_loop.ingestion.joins.names import (
    NO_TYPE,
    ORGANIZATION,
    PERSON,
    VALUE_TYPES,
    normalize_entity_name,
)
from al_loop.ingestion.joins.short_forms import (
    parse_person,
    resolve_acronyms,
    resolve_companies,
    resolve_people,
)
from al_loop.ingestion.joins.titles import parse_title

_NEIGHBOUR_COUNT = 8

type FullNames = dict[ScopedName, str]


def resolve_short_forms(
    names: Mapping[Mention, ScopedName], mention_pairs: Iterable[tuple[Mention, Mention]]
) -> FullNames:
    """Return the full name of each short form, within its document and type.

    Args:
        names: The qualified name of each mention, in order of first occurrence in its document.
        mention_pairs: Mentions that share a sentence, each two in text order.
    """
    scopes: defaultdict[tuple[str, str], dict[str, set[str]]] = defaultdict(dict)
    definitions: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for mention, qualified in names.items():
        seen_titles = scopes[qualified.document, qualified.type].setdefault(qualified.name, set())
        if mention.title:
            seen_titles.add(parse_title(mention.title))
        if mention.parenthesis:
            definitions[qualified.document].add(
                (normalize_entity_name(qualified.name), normalize_entity_name(mention.parenthesis))
            )
    people, others = {}, {}
    for (document, entity_type), scope in scopes.items():
        for short, full in resolve_people(scope, entity_type):
            people[ScopedName(short, document, entity_type)] = full
        if entity_type == ORGANIZATION:
            for short, full in resolve_companies(scope):
                others[ScopedName(short, document, entity_type)] = full
        if entity_type != PERSON:
            for short, full in resolve_acronyms(scope, definitions[document]):
                others[ScopedName(short, document, entity_type)] = full
    if people:
        people = _drop_relatives(people, names, mention_pairs)
        people = _drop_uncertain_surnames(people, names)
    # A name with an entity id can make a match ambiguous, but is
    # never a target: its node is not keyed by name.
    targets = {qualified for mention, qualified in names.items() if mention.entity_id is None}
    return {
        short: full
        for short, full in (people | others).items()
        if short._replace(name=full) in targets
    }


def _drop_relatives(
    people: FullNames,
    names: Mapping[Mention, ScopedName],
    mention_pairs: Iterable[tuple[Mention, Mention]],
) -> FullNames:
    """Drop the joins of `people` whose two names may denote two members of one family."""
    # A single name before the full one is another person, as in "Brandt married Ivo Brandt".
    distinct = set()
    for mention_pair in mention_pairs:
        first, second = (names[mention] for mention in mention_pair)
        if first in people and _is_single_name(first):
            same_target = people[first] == people.get(second, second.name)
            if same_target and not _is_single_name(second) and first.type == second.type:
                distinct |= {_fold_name(first), _fold_name(second)}
    # A middle name may be the only difference, as in "Per Olav Holm, the son of Per Holm".
    relatives = {name for mention, name in names.items() if mention.is_relative}
    distinct.update(
        _fold_name(short)
        for short, full in people.items()
        if {short, short._replace(name=full)} & relatives
        and 1 < len(parse_person(short.name).words) < len(parse_person(full).words)
    )
    return {short: full for short, full in people.items() if _fold_name(short) not in distinct}


def _drop_uncertain_surnames(people: FullNames, names: Mapping[Mention, ScopedName]) -> FullNames:
    """Drop each surname with no title, unless it denotes its document's subject and nothing else.

    The subject is the first name in the document, or else its only person. Any other surname is
    left for `find_join_candidates`, since its join is confirmed less often.
    """
    first_names: dict[str, ScopedName] = {}
    referents: defaultdict[str, set[ScopedName]] = defaultdict(set)
    titled, ambiguous = set(), set()
    for mention, name in names.items():
        if name.type in VALUE_TYPES:
            continue
        referent = _fold_name(name._replace(name=people.get(name, name.name)))
        first_names.setdefault(name.document, referent)
        if name.type == PERSON:
            referents[name.document].add(referent)
        if name in people and _is_single_name(name):
            if parse_person(name.name).title:
                titled.add(referent)
            elif mention.is_namesake:
                ambiguous.add((normalize_entity_name(name.name), name.document))
        elif name.type not in (PERSON, NO_TYPE):
            key = normalize_entity_name(name.name)
            # A company is often called by its first word, as "Ford" for "Ford Motor Company".
            short_key = key.partition(" ")[0] if name.type == ORGANIZATION else key
            ambiguous.add((short_key, name.document))

    def is_certain(short: ScopedName, full: str) -> bool:
        if not _is_single_name(short) or parse_person(short.name).title:
            return True
        referent = _fold_name(short._replace(name=full))
        return (normalize_entity_name(short.name), short.document) not in ambiguous and (
            referent in titled
            or referent == first_names[short.document]
            or referents[short.document] == {referent}
        )

    return {short: full for short, full in people.items() if is_certain(short, full)}


def _is_single_name(name: ScopedName) -> bool:
    return len(parse_person(name.name).words) == 1


def _fold_name(name: ScopedName) -> ScopedName:
    return name._replace(name=normalize_entity_name(name.name))


def list_neighbouring_mentions(
    sentences: Sequence[TextRange], spans: Sequence[Span]
) -> list[tuple[int, int]]:
    """Return the index pairs of nearby `spans` of one sentence. Both inputs are in text order."""
    indices = [bisect_right(sentences, span.start, key=attrgetter("start")) for span in spans]
    return [
        (first, second)
        for first in range(len(spans))
        for second in range(first + 1, min(first + 1 + _NEIGHBOUR_COUNT, len(spans)))
        if indices[first] == indices[second]
    ]
