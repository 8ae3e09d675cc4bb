"""Normalizes entity names and types, so that variants in spelling compare equal."""

import re
import unicodedata
from functools import cache

from al_loop.utils.text import sanitize_text

_ARTICLE_OR_POSSESSIVE = re.compile(r"^the (?=\S)|(?<=\S) ?'s$")
_MAX_ACRONYM_LENGTH = 6

NO_DOCUMENT = NO_TYPE = "(none)"
"""The document or type of a mention that has none. An empty cell matches any value instead."""

PERSON, ORGANIZATION, LOCATION = "per", "org", "loc"
_MISCELLANEOUS = "misc"
VALUE_TYPES = frozenset({"date", "time", "num"})
"""The types whose mentions are values, and not names."""

_TYPE_SYNONYMS = {
    **dict.fromkeys(("pers", "person", "peop", "people"), PERSON),
    **dict.fromkeys(("organization", "organisation"), ORGANIZATION),
    "location": LOCATION,
}


@cache
def normalize_type(entity_type: str | None) -> str:
    key = sanitize_text(entity_type or "").casefold()
    return _TYPE_SYNONYMS.get(key, key) or NO_TYPE


def classify_case(name: str, entity_type: str) -> str:
    """Return the part of a name's letter case that distinguishes entities, or "" if none does.

    "WHO" is not "The Who". If no specific type says otherwise, "apple" is not "Apple" either.
    """
    if entity_type == PERSON:
        return ""
    core = name[4:] if name[:4].casefold() == "the " else name
    core = core.removesuffix("'s").removesuffix("’s").replace(".", "")
    if core.isupper() and " " not in core and 1 < len(core) <= _MAX_ACRONYM_LENGTH:
        return "upper"
    return "lower" if entity_type in (NO_TYPE, _MISCELLANEOUS) and core.islower() else ""


def normalize_entity_name(name: str) -> str:
    """Case-fold `name`, and remove a leading "the", a possessive and abbreviation periods."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("’", "'")
    if "." not in folded and "'" not in folded and not folded.startswith("the "):
        return folded  # Fast path for most names: the patterns are several times slower.
    return re.sub(
        r"(?<=[^\W\d])\.(?= |$)|(?<=\b[^\W\d])\.", "", _ARTICLE_OR_POSSESSIVE.sub("", folded)
    )
