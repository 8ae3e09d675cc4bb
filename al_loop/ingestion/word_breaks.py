"""Rejoins words that a line break splits: after a hyphen, or in a script without spaces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import regex

from al_loop.data.pair import Span

UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Han}\u3040-\u30ff\uff66-\uff9f"
"""The content of a character class for the scripts that put no spaces between words."""

_UNSPACED_OR_PUNCTUATION = rf"[{UNSPACED}\u3001-\u303f\uff01-\uff5e]"
_LINE_BREAK = regex.compile(r"(?<!\s)[ \t]*[\r\n\f]\s*")
_HYPHENATED_END = regex.compile(r"(?r)(\w+)([-\u2010\u2011\u00ad])\Z")
_HYPHEN_AT_LINE_END = regex.compile(r"\p{L}[-\u2010][\r\n\f]")
_MIN_HYPHENATION_RATE = 0.04
_HANGUL_END = regex.compile(r"(?r)\p{Hangul}+\Z")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED_OR_PUNCTUATION)
_WORD = regex.compile(r"\w+")
_COMPOUND = regex.compile(r"(\w+)[-\u2010\u2011](?=(\w+))")
_CONJUNCTIONS = {"and", "or", "to", "und", "oder", "bzw"}  # As in "pre- and post-war".
_COMPOUND_PREFIXES = {"all", "anti", "half", "non", "self", "well"}
_COMPOUND_SUFFIXES = {"based", "born", "known", "led", "made", "old", "owned", "speaking"}


class Vocabulary:
    """The words and hyphenated compounds of a text, which show how a split word is spelled."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _word_counts(self) -> Counter[str]:
        return Counter(_WORD.findall(self._text.casefold()))

    @cached_property
    def _compounds(self) -> set[tuple[str, str]]:
        return set(_COMPOUND.findall(self._text.casefold()))

    @cached_property
    def _lacks_hyphenation(self) -> bool:
        """Whether so few lines end in a hyphen that the text was not hyphenated automatically."""
        hyphen_count = len(_HYPHEN_AT_LINE_END.findall(self._text))
        return 0 < hyphen_count < _MIN_HYPHENATION_RATE * len(_LINE_BREAK.findall(self._text))

    def has_hyphen(self, left: str, right: str) -> bool | None:
        """Return whether `left` and `right` occur with a hyphen or as one word, or else None."""
        left, right = left.casefold(), right.casefold()
        if (left, right) in self._compounds:
            return True
        if left + right in self._word_counts:
            return False
        # Each part occurs once at the break itself.
        is_compound = all(len(part) > 2 and self._word_counts[part] > 1 for part in (left, right))
        return is_compound or self._lacks_hyphenation or None

    def has_word_across(self, left: str, right: str) -> bool:
        """Return whether a word starts with `left` and ends within `right`."""
        return any(left + right[:end] in self._word_counts for end in range(1, len(right) + 1))


@dataclass(frozen=True)
class JoinedText:
    """A text without the line breaks inside its words.

    Attributes:
        deletions: For each deleted range, its offset in `text` and its length.
    """

    text: str
    deletions: tuple[tuple[int, int], ...]

    def restore_spans(self, spans: Sequence[Span]) -> list[Span] | None:
        """Convert `spans` to offsets in the original text, or return None if one has a deletion."""
        restored_spans = []
        for span in spans:
            if any(span.start < offset < span.end for offset, _ in self.deletions):
                return None
            shift = sum(length for offset, length in self.deletions if offset <= span.start)
            restored_spans.append(replace(span, start=span.start + shift, end=span.end + shift))
        return restored_spans


def join_split_words(source: str, text: str, vocabularies: Sequence[Vocabulary]) -> JoinedText:
    """Delete from `text` the ranges at which its `source` has a line break inside a word.

    Args:
        source: `text` with its original line breaks, and of the same length.
        text: The text in which line breaks are spaces.
        vocabularies: The evidence on whether a line-end hyphen is kept, in order of precedence.
    """
    parts, deletions, position, length = [], [], 0, 0
    for line_break in _LINE_BREAK.finditer(source):
        start = _find_deletion_start(source, line_break.start(), line_break.end(), vocabularies)
        if start is not None:
            parts.append(text[position:start])
            length += start - position
            position = line_break.end()
            deletions.append((length, position - start))
    return JoinedText("".join([*parts, text[position:]]), tuple(deletions))


def _find_deletion_start(
    source: str, start: int, end: int, vocabularies: Sequence[Vocabulary]
) -> int | None:
    """Return the start of the deletion for the line break from `start` to `end`, or None."""
    if start and all(_UNSPACED_CHARACTER.match(source, offset) for offset in (start - 1, end)):
        return start
    if not (next_word := _WORD.match(source, end)):
        return None
    right = next_word[0]
    if hangul := _HANGUL_END.search(source, 0, start):  # Korean wraps between any two syllables.
        is_split = any(each.has_word_across(hangul[0], right) for each in vocabularies)
        return start if is_split else None
    if not (match := _HYPHENATED_END.search(source, 0, start)):
        return None
    left, hyphen = match.groups()
    answers = (vocabulary.has_hyphen(left, right) for vocabulary in vocabularies)
    has_hyphen = next((answer for answer in answers if answer is not None), None)
    if hyphen == "\N{SOFT HYPHEN}":
        has_hyphen = False
    elif right in _CONJUNCTIONS and has_hyphen is not False:
        return None
    elif has_hyphen is None:
        has_hyphen = (
            not (left[-1].islower() and right[0].islower())
            or left.casefold() in _COMPOUND_PREFIXES
            or right in _COMPOUND_SUFFIXES
            or source[match.start() - 1 : match.start()] == "-"  # As in "Stratford-upon-Avon".
            or source.startswith("-", next_word.end())
        )
    return start if has_hyphen else start - 1
