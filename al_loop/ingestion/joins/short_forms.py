"""Resolves acronyms, and short names of people and companies, to full names in one document."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from al_loop.ingestion.joins.names import NO_TYPE, PERSON, normalize_entity_name
from al_loop.ingestion.joins.titles import (
    HONORIFICS,
    MARRIED,
    SUFFIXES,
    parse_title,
    permits_given_name,
)

_ACRONYM = re.compile(r"(?:[Tt]he )?((?:[A-Z]\.?){2,8}(?:s|-?\d+)?)")
_LEGAL_FORM = re.compile(
    r"(?:,? (?:inc|incorporated|corp|corporation|co|ltd|limited|llc|plc|gmbh|ag|sa)\.?)+$"
)
STANDARD_ACRONYMS = {
    "EU": "european union",
    "NATO": "north atlantic treaty organization",
    "UAE": "united arab emirates",
    "UK": "united kingdom",
    "UN": "united nations",
    "US": "united states",
    "USA": "united states of america",
    "WHO": "world health organization",
}

Words = tuple[str, ...]


class PersonName(NamedTuple):
    """A person's name: its canonical title or "", and its other words in lower case."""

    title: str
    words: Words


def resolve_acronyms(
    names: Iterable[str], definitions: Set[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """Yield each acronym among `names`, which share a document and a type, with its full name.

    Matching initials do not suffice, since "US" also matches "Union Steel". The acronym must be a
    standard one, or be in `definitions`, the (name key, key of the parenthesis after it) pairs.
    """
    names = list(names)
    acronyms = {name: m[1].replace(".", "") for name in names if (m := _ACRONYM.fullmatch(name))}
    if not acronyms:
        return
    full_names: dict[str, str] = {}
    for name in names:
        if " " in name and name not in acronyms:
            full_names.setdefault(normalize_entity_name(name), name)
    defined: defaultdict[str, set[str]] = defaultdict(set)
    for before, inside in definitions:
        defined[before].add(inside)
        defined[inside].add(before)
    for name, letters in acronyms.items():
        keys = [
            key
            for key in defined[letters.casefold()]
            if key in full_names and _is_acronym_of(letters.replace("-", ""), full_names[key])
        ]
        keys = keys or [key for key in [STANDARD_ACRONYMS.get(letters)] if key in full_names]
        if len(keys) == 1:
            yield name, full_names[keys[0]]


def _is_acronym_of(letters: str, name: str) -> bool:
    """Return whether `letters` are the initials of `name`, with any from inside its words.

    So "ASEAN" fits "Association of Southeast Asian Nations", but "UK" does not fit "Union Bank".
    Short words in lower case, such as "of", need no initial, and neither does a legal form.
    """
    words = re.sub("^[Tt]he ", "", name).split()
    initials = "".join(word[0] for word in words if word[0].isupper())
    if len(initials) < 2:  # A common noun, such as "magnetic resonance imaging".
        initials = "".join(word[0] for word in words if len(word) > 2).upper()
    elif len(initials) > 2 and (legal_form := _LEGAL_FORM.search(normalize_entity_name(name))):
        initials = initials[: max(2, len(initials) - legal_form[0].count(" "))]
    return (
        len(initials) > 1
        and initials[0] == letters[0]
        and is_subsequence(initials, letters)
        and is_subsequence(letters.removesuffix("s"), name.upper())
    )


def is_subsequence(part: Iterable[str], whole: Iterable[str]) -> bool:
    items = iter(whole)
    return all(item in items for item in part)


def strip_legal_form(key: str) -> str:
    """Remove "inc", "co, ltd" and the like from the end of a normalized name."""
    return _LEGAL_FORM.sub("", key)


def resolve_companies(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `names` that lacks a legal form, with the only name that adds one to it."""
    keys = {name: normalize_entity_name(name) for name in names}
    full_names: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, key in keys.items():
        if (short_key := strip_legal_form(key)) != key:
            full_names[short_key].setdefault(key, name)
    for name, key in keys.items():
        if len(matches := full_names.get(key, {})) == 1:
            yield name, next(iter(matches.values()))


def resolve_people(names: Mapping[str, Set[str]], entity_type: str) -> Iterator[tuple[str, str]]:
    """Yield each short name with the only full name that it matches.

    Args:
        names: The names of one document and one type, each with the titles seen before its spans.
        entity_type: Their normalized type.
    """
    if entity_type not in (PERSON, NO_TYPE):
        return
    people = {name: parse_person(name) for name in names}
    if entity_type == NO_TYPE:
        surnames = {p.words[-1:] for p in people.values() if p.title in HONORIFICS}
        people = {name: p for name, p in people.items() if p.words[-1:] in surnames}
    titles: defaultdict[Words, set[str]] = defaultdict(set)
    spellings: dict[Words, str] = {}
    # The shortest spelling has no title or possessive.
    for name in sorted(people, key=lambda name: (bool(people[name].title), len(name))):
        title, words = people[name]
        titles[words] |= {title, *names[name]} - {""}
        spellings.setdefault(words, name)
    expansions: defaultdict[Words, set[Words]] = defaultdict(set)
    for full in spellings:
        for short in _list_short_forms(full):
            expansions[short].add(full)

    def find_target(person: PersonName) -> Words | None:
        title, words = person
        # "Ada King" does not compete with "Ada Augusta King" if that is its only expansion.
        candidates = {full for full in expansions[words] if len(expansions[full]) != 1}
        if title and len(words) == 1:  # "Mr. Jordan" is not "Jordan Smith".
            candidates = {full for full in candidates if words[0] in full[1:]}
            if len(titled := [full for full in candidates if title in titles[full]]) == 1:
                return titled[0] if titled[0][-1] not in SUFFIXES else None
        if len(candidates) > 1:
            return None
        target = candidates.pop() if candidates else words
        if len(seen := titles[words] | titles[target]) > 1:
            return None
        if target == words and len(words) > 1:
            return None if seen & MARRIED else target
        # People share given names so often that one alone is only a candidate for a join.
        if target[-1] in SUFFIXES or (target != words and words[-1] not in target[1:]):
            return None
        given_name = target[0] if len(target) > 1 else ""
        if target != words and seen == titles[target] and not seen & MARRIED:
            return target
        return target if all(permits_given_name(each, given_name) for each in seen) else None

    for name, person in people.items():
        target = find_target(person) if person.words else None
        if target and normalize_entity_name(spellings[target]) != normalize_entity_name(name):
            yield name, spellings[target]


def parse_person(name: str) -> PersonName:
    words = normalize_entity_name(name).replace(",", " ").split()
    title = parse_title(words[0]) if len(words) > 1 else ""
    return PersonName(title, tuple(words[bool(title) :]))


def _list_short_forms(full: Words) -> set[Words]:
    words = full[:-1] if full and full[-1] in SUFFIXES else full
    forms = {words[:1], words[-1:], words[-2:], words[:1] + words[-1:]}
    if len(words) > 3 and len(words[-2]) > 3:  # The first of two surnames, as in Spanish.
        forms |= {words[-2:-1], (words[0], words[-2])}
    forms.add((*(word[0] for word in words[:-1]), *words[-1:]))  # As in "A. A. King".
    return {form for form in forms if len(form) <= len(words) and form != words}
