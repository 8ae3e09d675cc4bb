"""Splits passages into sentences."""

import re
from collections.abc import Iterator
from itertools import pairwise
from unicodedata import east_asian_width

import regex
from sentencex import get_sentence_boundaries

from al_loop.data.pages import add_page, split_page
from al_loop.ingestion.loaders.passages import Passage
from al_loop.ingestion.word_breaks import UNSPACED

MAX_SENTENCE_LENGTH = 1_000
"""In characters. A longer sentence is split at a space, since the oracle charges per token."""

_MIN_PAGE_WIDTH = 30
_FULL_LINE_FRACTION = 0.75
"""The fraction of the longest line's length above which a line may have been wrapped."""
_BULLET = re.compile(r"\s*([-*•–]|\d{1,2}[.)])\s")
_SENTENCE_END = re.compile(r"[.!?。！？।؟]\W{0,3}(\s|$)")
_LINE_BREAK_CHARACTER = re.compile(r"[\r\n\0]")
_HYPHENATED_END = re.compile(r"[^\W\d_][-\u2010\u2011\u00ad]\s*$")
_UNSPACED_END = regex.compile(rf"[{UNSPACED}，、；（“「《]\s*$")
_MIN_UNSPACED_WIDTH = 10
_SEGMENT = re.compile(
    rf"\S(?:.{{0,{MAX_SENTENCE_LENGTH - 2}}}\S)?(?=\s|$)|\S{{{MAX_SENTENCE_LENGTH}}}", re.DOTALL
)


def split_sentences(passage: Passage, language: str) -> Iterator[Passage]:
    """Yield the trimmed sentences of `passage`, with each line break character as a space.

    In a document with pages, each sentence names the page on which it starts.
    """
    name, first_page = split_page(passage.document)
    if first_page is None:
        blocks = _unwrap_lines(passage.text)
    else:
        blocks = iter([(0, _LINE_BREAK_CHARACTER.sub(" ", passage.text).replace("\f", " "))])
    for start, block in blocks:
        for sentence in get_sentence_boundaries(language, block):
            for segment in _SEGMENT.finditer(block, sentence["start_index"], sentence["end_index"]):
                offset, document = start + segment.start(), passage.document
                if first_page is not None:
                    document = add_page(name, first_page + passage.text.count("\f", 0, offset))
                yield Passage(document, passage.offset + offset, segment[0])


def _unwrap_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of each block of wrapped lines. Headings and items are blocks."""
    lines = text.splitlines(keepends=True)
    width = max((len(line.rstrip()) for line in lines), default=0)
    is_prose = width >= _MIN_PAGE_WIDTH and _SENTENCE_END.search(text)
    is_unspaced_prose = width >= _MIN_UNSPACED_WIDTH and re.search("[。！？]", text)
    max_column_count = max(map(_count_columns, lines)) if is_unspaced_prose else 0
    start = end = 0
    for line, next_line in pairwise([*lines, ""]):
        end += len(line)
        next_word = "".join(next_line.split(maxsplit=1)[:1])
        is_full = is_prose and len(line.rstrip()) + len(next_word) >= _FULL_LINE_FRACTION * width
        # Text without spaces wraps at any character, so all of its wrapped lines are full.
        is_full_unspaced = (
            is_unspaced_prose
            and _UNSPACED_END.search(line)
            and _count_columns(line) >= 0.85 * max_column_count
        )
        is_wrapped = (
            is_full
            or is_full_unspaced
            or _HYPHENATED_END.search(line)
            or (next_word[:1].islower() and (is_prose or _SENTENCE_END.search(next_line)))
        )
        if not next_word or not is_wrapped or _BULLET.match(next_line):
            yield start, _LINE_BREAK_CHARACTER.sub(" ", text[start:end])
            start = end


def _count_columns(line: str) -> int:
    return sum(1 + (east_asian_width(character) in "WF") for character in line.rstrip())
