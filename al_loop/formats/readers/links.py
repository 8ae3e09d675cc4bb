"""Builds pairs from the entities and links that annotation tools export."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

from al_loop.data.pair import Pair, Span
from al_loop.formats.rows import InvalidRowError, ParsedItem, UnusableAnnotationError
from al_loop.formats.validation import check_span
from al_loop.utils.text import quote_text

MAX_MENTIONS = 300
"""The mention limit of a sentence whose mentions are all paired. The pair count is quadratic."""

MAX_WHOLE_TEXT_LENGTH = 1_000
"""A longer text is reduced to the lines of the pair, since the oracle charges per token."""


class Link(NamedTuple):
    source: Hashable
    target: Hashable
    labels: tuple[str, ...]


def find_dangling_link(
    entities: Collection[Any], *keys: Hashable
) -> UnusableAnnotationError | None:
    """Return an error for the first of `keys` that is not in `entities`, or None."""
    for key in keys:
        if key not in entities:
            return UnusableAnnotationError(
                f"a relation refers to the entity {quote_text(str(key))}, which is not there."
            )
    return None


def check_mention_count(mention_count: int) -> None:
    if mention_count > MAX_MENTIONS:
        raise InvalidRowError(
            f"one sentence has {mention_count:,} mentions to pair, and the limit is "
            f"{MAX_MENTIONS}. Split it."
        )


def iter_linked_pairs(
    text: str,
    entities: Mapping[Any, Span],
    links: Sequence[Link],
    document: str | None = None,
    *,
    is_sentence: bool = False,
) -> Iterator[ParsedItem]:
    """Yield a pair for each link or, if `links` is empty, for every two entities in a sentence.

    A missing link is never read as "no relation": annotators mark only the relations in their
    schema, so an unlinked pair may hold a relation that is yet to be discovered.

    `is_sentence` disables sentence splitting, for formats that have one sentence per record.
    """
    spans = {key: _trim_span(text, span) for key, span in entities.items()}
    if not links:
        yield from _iter_unlinked_pairs(text, spans, document, is_sentence)
    labels_by_spans: dict[tuple[Span, Span], tuple[str, ...]] = defaultdict(tuple)
    for link in links:
        if error := find_dangling_link(spans, link.source, link.target):
            yield error
        else:
            labels_by_spans[spans[link.source], spans[link.target]] += link.labels
    excerpts: dict[tuple[int, int], str] = {}  # Pairs on the same lines share one string.
    for (head, tail), labels in labels_by_spans.items():
        start, end = _get_excerpt_bounds(text, head, tail)
        if (start, end) not in excerpts:
            excerpts[start, end] = text[start:end]
        yield cut_pair(excerpts[start, end], start, head, tail, labels, document)


def _iter_unlinked_pairs(
    text: str, spans: Mapping[Any, Span], document: str | None, is_sentence: bool
) -> Iterator[ParsedItem]:
    starts = [0] if is_sentence or not spans else find_sentence_starts(text, spans.values())
    sentences: dict[int, dict[tuple[int, int], Span]] = defaultdict(dict)
    for key, span in spans.items():
        if span.start == span.end:
            yield UnusableAnnotationError(f"the entity {quote_text(str(key))} is empty.")
        else:
            sentences[bisect_right(starts, span.start)].setdefault((span.start, span.end), span)
    starts.append(len(text))
    for index, mentions in sentences.items():
        check_mention_count(len(mentions))
        start, end = strip_bounds(text, starts[index - 1], starts[index])
        # An excerpt that is one sentence keeps its outer white space, which is hashed into ids.
        excerpt_bounds = _get_excerpt_bounds(text, Span(start, end), Span(start, end))
        if strip_bounds(text, *excerpt_bounds) == (start, end):
            start, end = excerpt_bounds
        excerpt = text[start:end]
        for head, tail in permutations(mentions.values(), 2):
            yield cut_pair(excerpt, start, head, tail, (), document)


def find_sentence_starts(text: str, spans: Iterable[Span]) -> list[int]:
    """Return the offsets at which lines and sentences start, except those inside `spans`."""
    from sentencex import get_sentence_boundaries

    starts = {0}
    for line in re.finditer(".+", text):
        sentences = get_sentence_boundaries("en", line[0])
        starts.update([line.start()], (line.start() + s["start_index"] for s in sentences))
    sorted_starts = sorted(starts)
    for span in spans:
        first = bisect_right(sorted_starts, span.start)
        del sorted_starts[first : bisect_right(sorted_starts, span.end - 1)]
    return sorted_starts


def cut_pair(
    excerpt: str, start: int, head: Span, tail: Span, labels: tuple[str, ...], document: str | None
) -> Pair:
    """Build the pair of `excerpt`, which is at `start` in the text that the spans refer to."""
    offset = start if start or document is not None else None
    head, tail = _shift_span(head, start), _shift_span(tail, start)
    return Pair("", excerpt, head, tail, labels, document, offset)


def strip_bounds(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the bounds of `text[start:end]` without its outer white space."""
    content = text[start:end]
    stripped_start = end - len(content.lstrip())
    return stripped_start, stripped_start + len(content.strip())


def _shift_span(span: Span, origin: int) -> Span:
    return Span(span.start - origin, span.end - origin, span.type, span.entity_id)


def _trim_span(text: str, span: Span) -> Span:
    """Validate `span`, and strip the white space that a mouse selection may include."""
    check_span(text, span, "entity")
    start, end = strip_bounds(text, span.start, span.end)
    return replace(span, start=start, end=end)


def _get_excerpt_bounds(text: str, head: Span, tail: Span) -> tuple[int, int]:
    if len(text) <= MAX_WHOLE_TEXT_LENGTH:
        return 0, len(text)
    end = text.find("\n", max(head.end, tail.end))
    return text.rfind("\n", 0, min(head.start, tail.start)) + 1, len(text) if end < 0 else end
