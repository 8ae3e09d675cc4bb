"""Converts offsets in UTF-16 units, or in text with other line endings, to code points."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import regex

from al_loop.data.pair import Span
from al_loop.formats.validation import check_span

OffsetConverter = Callable[[int], int]
"""Converts an offset in a tool's unit to an offset in code points."""

_WITHIN_WORD = regex.compile(r"(?<=[\p{L}\p{N}][\p{M}\u200c\u200d]*)[\p{L}\p{N}\p{M}\u200c\u200d]")


def make_utf16_converter(text: str) -> OffsetConverter:
    """Build a converter from UTF-16 units, which browsers use and in which an emoji has two."""
    astral_matches = re.finditer("[\U00010000-\U0010ffff]", text)
    ends = [match.end() + count for count, match in enumerate(astral_matches, 1)]
    return lambda offset: offset - bisect_right(ends, offset)


def make_newline_converter(text: str) -> OffsetConverter:
    """Build a converter for offsets computed before LF became CRLF, as in a Windows checkout."""
    crlf_offsets = [match.start() - count for count, match in enumerate(re.finditer("\r\n", text))]
    return lambda offset: offset + bisect_left(crlf_offsets, offset)


def convert_spans[Key](
    spans: Mapping[Key, Span], convert_offset: OffsetConverter
) -> dict[Key, Span]:
    return {
        key: replace(span, start=convert_offset(span.start), end=convert_offset(span.end))
        for key, span in spans.items()
    }


def align_spans[Key](
    text: str, spans: Mapping[Key, Span], mentions: Mapping[Key, str]
) -> dict[Key, Span]:
    """Convert `spans` from the first offset unit in which each span matches its mention.

    Raises:
        InvalidRowError: No unit makes all spans match `mentions`.
    """

    def iter_candidates() -> Iterator[dict[Key, Span]]:
        yield dict(spans)
        for make_converter in (make_utf16_converter, make_newline_converter):
            yield convert_spans(spans, make_converter(text))

    # Browsers and line-based formats collapse the white space within a mention.
    normalizers: list[Callable[[str], object]] = [str, str.split]
    for normalize in normalizers:
        for candidates in iter_candidates():
            if all(
                normalize(text[candidates[key].start : candidates[key].end]) == normalize(mention)
                for key, mention in mentions.items()
            ):
                return candidates
    for key, mention in mentions.items():
        if text[spans[key].start : spans[key].end].split() != mention.split():
            check_span(text, spans[key], "entity", mention)
    return dict(spans)


def splits_word(text: str, offset: int) -> bool:
    """Return whether `offset` is inside a word, including its combining marks and joiners."""
    return 0 < offset < len(text) and _WITHIN_WORD.match(text, offset) is not None
