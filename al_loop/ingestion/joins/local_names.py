"""Identifies names that denote different entities in different documents."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import product

from al_loop.ingestion.joins.gazetteer import AMBIGUOUS_PLACES, MAJOR_CITIES, NAMESAKE_PLACES
from al_loop.ingestion.joins.homonyms import assign_senses
from al_loop.ingestion.joins.mentions import Mention, ScopedName
from al_loop.ingestion.joins.names import LOCATION, NO_TYPE, PERSON, normalize_entity_name
from al_loop.ingestion.joins.short_forms import parse_person
from al_loop.ingestion.joins.titles import split_words

# A name with no other word, such as "Supreme Court", does not say whose it is.
_GENERIC_WORDS = split_words(
    """academy agency air army assembly association authority bank board cabinet central chamber
    church city civil college commission committee commons communist company congress conservative
    constitution corporation council county court crown democratic department deputies empire
    federal force general government high hospital house institute kingdom labor labour league
    legislative legislature liberal ministry museum national navy of parliament party police
    representatives republic revolution school senate socialist society state supreme union
    university war
    act airport avenue bay best bridge castle cathedral census centre center championship
    coast cup district division east eastern greatest hall hill hits island lake library live main
    mountain new north northern old park province region regiment river road royal south southern
    square station street town valley west western
    actor actress album championships director film games original picture song supporting"""
)
# Every sport has these. "World" is no generic word, since there is one World Bank.
_GENERIC_EVENTS = frozenset({"world championship", "world championships", "world cup"})
_REGNAL_NUMBER = re.compile("[ivx]+")


class LocalNames:
    """The names that are joined only within a document.

    They are generic names, a monarch's name with no country, a person's single name if several
    people in the corpus or one in its document have it, and the name of several places.
    """

    def __init__(
        self, names: Mapping[Mention, ScopedName], exempt: Collection[tuple[str, str]] = ()
    ) -> None:
        """`exempt` holds (normalized name, normalized type or "") pairs that are never local."""
        people: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        regions: defaultdict[str, set[str]] = defaultdict(set)
        self._qualified_places, self._name_parts = set(), set()
        for mention, (name, document, entity_type) in names.items():
            if entity_type == PERSON and len(words := parse_person(name).words) > 1:
                for word in (words[0], words[-1]):
                    people[word].add((words[0], words[-1]))
                    self._name_parts.add(((word,), document))
            elif mention.region:
                regions[normalize_entity_name(name)].add(mention.region)
                self._qualified_places.add((normalize_entity_name(name), document))
        self._shared_names = {(word,) for word, full_names in people.items() if len(full_names) > 1}
        shared_places = {place for place, seen in regions.items() if len(seen) > 1}
        self._ambiguous_places = AMBIGUOUS_PLACES | (shared_places - NAMESAKE_PLACES - MAJOR_CITIES)
        self._exempt = set(exempt)
        self._senses = assign_senses(names)

    def get_sense(self, name: ScopedName) -> str:
        """Return what distinguishes `name` from an equal name in other documents, or ""."""
        key = normalize_entity_name(name.name)
        sense = self._senses.get(ScopedName(key, name.document, name.type), "")
        return "" if not sense or self._is_exempt(key, name.type) else sense

    def contains_name(self, name: ScopedName) -> bool:
        key = normalize_entity_name(name.name)
        if name.type == PERSON:
            words = parse_person(name.name).words
            is_monarch = len(words) == 2 and _REGNAL_NUMBER.fullmatch(words[1]) is not None
            is_name_part = (words, name.document) in self._name_parts
            is_local = is_monarch or is_name_part or words in self._shared_names
        else:
            is_namesake = key in NAMESAKE_PLACES and (key, name.document) in self._qualified_places
            is_generic = key in _GENERIC_EVENTS or _GENERIC_WORDS.issuperset(key.split())
            is_local = is_generic or (
                name.type in (LOCATION, NO_TYPE) and (is_namesake or key in self._ambiguous_places)
            )
        return is_local and not self._is_exempt(key, name.type)

    def _is_exempt(self, key: str, entity_type: str) -> bool:
        return not self._exempt.isdisjoint(product([key], (entity_type, "")))
