"""Reads each mention's context, and qualifies its name by it."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from al_loop.data.pages import split_page
from al_loop.data.pair import Span
from al_loop.ingestion.joins import titles
from al_loop.ingestion.joins.names import (
    LOCATION,
    NO_DOCUMENT,
    NO_TYPE,
    PERSON,
    normalize_entity_name,
    normalize_type,
)
from al_loop.ingestion.joins.places import find_following_region, find_sense
from al_loop.utils.text import sanitize_text

_PARENTHESIS = re.compile(r"""\s*[(（]\s*["“]?([^()（）"”]{2,100}?)["”]?\s*[)）]""")
_ACRONYM_DEFINITION = re.compile(
    r",? \(?(?:or|(?:\w+ )?(?:known as|abbreviated(?: as| to)?)) (?:the )?([A-Z]{2,8})\b"
)
_NAMESAKE_PREFIX = re.compile(r"\b(?:the|an?|namesake of) $", re.IGNORECASE)
_RELATIVE_PREFIX = re.compile(
    r"\b(?:grand)?(?:son|daughter|father|mother|nephew|niece|uncle|aunt|cousin)(?:,| of| was)? $"
)
_PREFIX_LENGTH = 25


class Mention(NamedTuple):
    """A span's text and context.

    Attributes:
        title: The title just before the span, as written, or "".
        parenthesis: The content of a parenthesis just after the span, or the acronym that "or" or
            "known as" introduces there, or "".
        region: The state or province just after the span, as in "Paris, Texas", or "".
        sense: The unusual sense that the adjacent words give the name, such as "language", or "".
        is_namesake: The span may denote a thing named after a person, as in "the Holm effect".
        is_relative: A kinship term introduces the span, as in "the son of Per Holm".
    """

    document: str
    name: str
    entity_id: str | None
    type: str | None
    title: str
    parenthesis: str
    region: str
    sense: str
    is_namesake: bool
    is_relative: bool


class ScopedName(NamedTuple):
    """The key that a row of the alias file matches. `type` is normalized."""

    name: str
    document: str
    type: str


def extract_mention(text: str, span: Span, document: str | None) -> Mention:
    name = sanitize_text(text[span.start : span.end]) or "\N{REPLACEMENT CHARACTER}"
    document = (document and sanitize_text(split_page(document)[0])) or NO_DOCUMENT
    entity_id = (span.entity_id and sanitize_text(span.entity_id)) or None
    entity_type, title = normalize_type(span.type), ""
    is_namesake = is_relative = False
    if entity_id is None and entity_type in (PERSON, NO_TYPE):
        title = titles.find_preceding_title(text, span.start)
        if entity_type == NO_TYPE and titles.parse_title(title) in titles.RANKS:
            title = ""
        if entity_type == PERSON or " " in name:
            name += titles.find_following_suffix(text, span.end)
        prefix = text, max(0, span.start - _PREFIX_LENGTH), span.start
        is_namesake = bool(_NAMESAKE_PREFIX.search(*prefix))
        is_relative = bool(_RELATIVE_PREFIX.search(*prefix))
    match = _ACRONYM_DEFINITION.match(text, span.end) or _PARENTHESIS.match(text, span.end)
    parenthesis = sanitize_text(match[1]) if match else ""
    region = find_following_region(text, span.end) if entity_type in (LOCATION, NO_TYPE) else ""
    sense = find_sense(text, span.start, span.end) if entity_type != PERSON else ""
    context = title, parenthesis, region, sense, is_namesake, is_relative
    return Mention(document, name, entity_id, span.type, *context)


def qualify_names(mentions: Collection[Mention]) -> dict[Mention, ScopedName]:
    """Prefix titles that distinguish people, and give an untyped name its only known type."""
    types: defaultdict[str, set[str]] = defaultdict(set)
    seen_titles: defaultdict[str, set[str]] = defaultdict(set)
    for mention in mentions:
        if (entity_type := normalize_type(mention.type)) != NO_TYPE:
            types[mention.name].add(entity_type)
        if mention.title:
            seen_titles[normalize_entity_name(mention.name)].add(titles.parse_title(mention.title))

    def qualify_name(mention: Mention) -> ScopedName:
        name, entity_type = mention.name, normalize_type(mention.type)
        if entity_type == NO_TYPE and len(types.get(name, ())) == 1:
            [entity_type] = types[name]
        if mention.title:
            seen = seen_titles[normalize_entity_name(name)]
            if (
                " " not in name
                or titles.may_precede_husbands_name(mention.title, name)
                or (seen & titles.FEMININE and seen & titles.MASCULINE)
            ):
                name = f"{mention.title} {name}"
        return ScopedName(name, mention.document, entity_type)

    return {mention: qualify_name(mention) for mention in mentions}
