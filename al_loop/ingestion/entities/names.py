"""Repairs the spans of a NER model: joins split names, and drops fragments."""

import re
from dataclasses import replace

from al_loop.data.pair import Span

_INITIAL = re.compile(r"\b([A-Z]|St)\.?$")
_NAME = re.compile(r"\w.|[^\W\x00-\x7f]")
_HYPHENS = "-\u2010\u2011"
_PERSON_TYPES = {"per", "person"}
_ARTICLE_END = re.compile(r"\b(the|an?) +$", re.IGNORECASE)
# A clitic without its host word, as in the "ll Wait" of "I'll Wait".
_CLITIC = re.compile(r"(?:['’]|(?<=['’]))(?:s|ll|re|ve|d|m|t)\b")
_HOST_END = re.compile(r"\w+ ?['’]?$")
_NAME_PREFIX_END = re.compile(r"\b[ONM]['’]$")
# Words that are also names, such as "May", "Will" and "Who", are absent.
_FUNCTION_WORDS = re.compile(
    r"(\W*\b(an?|and|as|at|but|by|for|from|her|his|in|is|its?|of|on|or|our|that|the|their|these"
    r"|this|those|to|was|with|de[ns]?|der|du|la|les?|el|van|von|mrs?|ms|dr)\b)+\W*",
    re.IGNORECASE,
)


def repair_names(text: str, spans: list[Span]) -> list[Span]:
    """Return the names among `spans`, which are in text order, with their split parts merged."""
    names: list[Span] = []
    for span in _merge_split_spans(text, spans):
        name = _complete_span(text, span, names[-1].end if names else 0)
        if name and _is_name(text[name.start : name.end]):
            names.append(name)
    return names


def _merge_split_spans(text: str, spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in spans:
        if merged and merged[-1].type == span.type and _is_one_name(text, merged[-1], span):
            merged[-1] = replace(merged[-1], end=span.end)
        else:
            merged.append(span)
    return merged


def _is_one_name(text: str, first: Span, second: Span) -> bool:
    left, right = text[first.start : first.end], text[second.start : second.end]
    separator = text[first.end - 1 : second.start + 1]
    if _INITIAL.search(left) and "." in separator and not separator[1:-1].strip(". "):
        return True
    if _CLITIC.match(text, second.start) and not separator[1:-1].strip(" '’"):
        return True
    if " " in separator or len(separator) > 3:
        return False
    if set(separator) & set("'’"):
        return True
    if not set(separator) & set(_HYPHENS):
        return False
    if right.lstrip(_HYPHENS)[:1].islower():  # As in "Ban Ki-moon".
        return True
    # "Oslo-Bergen", "the Clinton-Gore ticket" and "Ada King-Bo Holm" each name two entities.
    if (first.type or "").casefold() not in _PERSON_TYPES or (" " in left and " " in right):
        return False
    return " " in left + right or not _ARTICLE_END.search(text, 0, first.start)


def _complete_span(text: str, span: Span, min_start: int) -> Span | None:
    """Trim punctuation, and extend `span` to the start of a word that an apostrophe splits."""
    start = span.end - len(text[span.start : span.end].lstrip(".,-– "))
    end = start + len(text[start : span.end].rstrip(_HYPHENS + " "))
    if clitic := _CLITIC.match(text, start, end):
        host = _HOST_END.search(text, min_start, start)
        if host is None or clitic.end() == end:
            return None
        start = host.start()
    elif prefix := _NAME_PREFIX_END.search(text, min_start, start):
        start = prefix.start()
    return replace(span, start=start, end=end)


def _is_name(mention: str) -> bool:
    # An acronym such as "IT" or "LA" is a name.
    is_acronym = mention.isupper() and mention != "THE"
    return _NAME.search(mention) is not None and (
        is_acronym or not _FUNCTION_WORDS.fullmatch(mention)
    )
