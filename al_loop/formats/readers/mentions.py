"""Locates a mention that is given as a string, without offsets."""

import re
import unicodedata

from al_loop.data.pair import Span
from al_loop.formats.readers.offsets import splits_word


def find_occurrences(text: str, mention: str) -> list[tuple[int, int]]:
    """Return the bounds of `mention` in `text`, from the first rule that matches.

    The rules are exact whole words, whole words in any case and spacing, and substrings, which
    scripts such as Chinese need.
    """

    def filter_whole_words(matches: list[tuple[int, int]]) -> list[tuple[int, int]]:
        return [
            (start, end)
            for start, end in matches
            if not splits_word(text, start) and not splits_word(text, end)
        ]

    exact_matches, start = [], text.find(mention)
    while start >= 0:
        exact_matches.append((start, start + len(mention)))
        start = text.find(mention, start + 1)
    # A script with no case may have no spaces either, so its word boundaries are unknown.
    if exact_matches and mention.lower() == mention.upper() and not mention.isascii():
        return exact_matches
    if word_matches := filter_whole_words(exact_matches):
        return word_matches
    forms = unicodedata.normalize("NFD", mention), unicodedata.normalize("NFC", mention)
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    loose_matches = [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]
    return filter_whole_words(loose_matches) or exact_matches or loose_matches


def prefer_disjoint_spans(spans: list[Span], other: Span) -> list[Span]:
    """Return the `spans` outside `other`, if any: not the "Oslo" in "University of Oslo"."""
    return [span for span in spans if span.end <= other.start or other.end <= span.start] or spans
