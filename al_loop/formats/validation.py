"""Validates and normalizes pairs, independently of their file format."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b

from al_loop.data.pair import NO_RELATION, Pair, Span
from al_loop.data.relation_names import format_relation_label, parse_relation_label
from al_loop.exceptions import InvalidInputError
from al_loop.formats.label_values import is_placeholder
from al_loop.formats.rows import (
    InvalidFileError,
    InvalidRowError,
    ParsedItem,
    Row,
    UnusableAnnotationError,
)
from al_loop.utils.text import quote_text

MAX_TEXT_LENGTH = 100_000
"""The maximum length of a pair's text, in characters."""

MAX_OFFSET = 10**15

MAX_LISTED_CAUSES = 20
"""The number of unusable annotations that are logged with their causes, rather than locations."""

LONE_SURROGATE_MESSAGE = "it holds half of an emoji (a lone surrogate). Remove it."

RowErrorHandler = Callable[[str], None]

_NO_RELATION_SPELLINGS = {"norelation", "norel", "na", "none", "other", "others"}


log = logging.getLogger(__name__)


def make_error_handler(skip_bad_rows: bool) -> RowErrorHandler | None:
    """Return a handler that logs invalid rows if `skip_bad_rows` is true, and otherwise None."""
    return (lambda message: log.warning(f"Skipped {message}")) if skip_bad_rows else None


def handle_row_error(message: str, on_error: RowErrorHandler | None) -> None:
    """Pass `message` to `on_error`, or raise InvalidInputError if `on_error` is None."""
    if on_error is None:
        raise InvalidInputError(message) from None
    on_error(message)


def is_no_relation_name(name: str) -> bool:
    return re.sub(r"[\s_/-]", "", name.casefold()) in _NO_RELATION_SPELLINGS


def check_span(text: str, span: Span, role: str, mention: str | None = None) -> None:
    """Raise InvalidRowError unless `span` is in `text` and matches `mention`. It may be blank."""
    if not 0 <= span.start <= span.end <= len(text):
        raise InvalidRowError(
            f"the {role} runs from {span.start} to {span.end}, in a text of {len(text)} "
            "characters. Offsets start at 0, and the end is exclusive."
        )
    span_text = text[span.start : span.end]
    if mention is not None and mention != span_text:
        raise InvalidRowError(
            f"the {role} is {quote_text(mention)}, but characters {span.start} to {span.end} are "
            f"{quote_text(span_text)}. Count code points from 0: an emoji is one, and a CRLF two."
        )


def find_unusable_cause(pair: Pair) -> str | None:
    """Return why `pair`, whose spans are in its text, cannot be used, or None if it can."""
    head, tail = pair.head, pair.tail
    for role, span in (("head", head), ("tail", tail)):
        if span.start == span.end:
            return f"the {role} runs from {span.start} to {span.end}, so it is empty."
        if pair.text[span.start : span.end].isspace():
            return f"the {role} covers only white space."
    # One mention can stand for two entities, as in DocRED, but then their ids differ.
    if head.start == tail.start and head.end == tail.end and head.entity_id == tail.entity_id:
        return f"the head and the tail are the same mention, {quote_text(pair.head_text)}."
    return None


def check_text(text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise InvalidRowError(
            f"the text has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}. "
            "Split it into sentences."
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidRowError(LONE_SURROGATE_MESSAGE) from None


def compute_content_id(pair: Pair) -> str:
    """Hash the text, spans, document and offset of `pair`. The label does not affect the id."""
    head, tail = pair.head, pair.tail
    content = (
        f"{head.start} {head.end} {tail.start} {tail.end} {pair.offset} {pair.document!r} "
        f"{pair.text}"
    )
    return blake2b(content.encode(), digest_size=8).hexdigest()


class PairValidator:
    """Validates pairs, makes their ids unique, and gives each relation one spelling.

    Attributes:
        unusable_annotations: The origin, location and cause of each annotation left out so far.
    """

    def __init__(self, on_error: RowErrorHandler | None = None) -> None:
        self._on_error = on_error
        self.unusable_annotations: list[tuple[str, str, str]] = []
        self._id_locations: dict[str, tuple[str, str]] = {}
        self._repeat_counts: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._normalized_labels: dict[tuple[str, ...], tuple[str, ...]] = {}

    def validate_rows(self, origin: str, rows: Iterable[Row]) -> Iterator[Pair]:
        """Yield the pairs of each valid row, then log the unusable annotations.

        `origin` names the file in messages.
        """
        yield from self.iter_valid_pairs(origin, rows)
        self.report_unusable_annotations(origin)

    def report_unusable_annotations(self, source: str) -> None:
        """Log and clear `unusable_annotations`. `source` names their file or directory."""
        unusable, self.unusable_annotations = self.unusable_annotations, []
        for origin, location, cause in unusable[:MAX_LISTED_CAUSES]:
            log.warning(f"Left out {origin}, {location}: {cause}")
        if unusable:
            locations = "; ".join(
                dict.fromkeys(
                    location if origin == source else origin
                    for origin, location, _ in unusable[MAX_LISTED_CAUSES:]
                )
            )
            remainder = f" The others are in: {locations}." if locations else ""
            noun = "annotation" if len(unusable) == 1 else "annotations"
            log.warning(f"{source}: left out {len(unusable):,} unusable {noun}.{remainder}")

    def iter_valid_pairs(self, origin: str, rows: Iterable[Row]) -> Iterator[Pair]:
        """Yield the pairs of each valid row, and add to `unusable_annotations`."""
        for location, row in rows:
            try:
                items: list[ParsedItem] = [row] if isinstance(row, Pair) else list(row())
                for item in items:
                    if isinstance(item, Pair):
                        self._check_pair(item, origin)
            except UnusableAnnotationError as error:
                items = [error]
            except InvalidRowError as error:
                handle_row_error(f"{origin}, {location}: {error}", self._on_error)
                continue
            except InvalidFileError as error:  # The keys of a JSON record are its header.
                raise InvalidInputError(f"{origin}, {location}: {error}") from None
            for item in items:
                if not isinstance(item, Pair):
                    self.unusable_annotations.append((origin, location, str(item)))
                elif cause := find_unusable_cause(item):
                    self.unusable_annotations.append((origin, location, cause))
                else:
                    normalized_pair = self._normalize_pair(item, origin, location)
                    self._id_locations[normalized_pair.id] = origin, location
                    yield normalized_pair

    def _check_pair(self, pair: Pair, origin: str) -> None:
        check_text(pair.text)
        check_span(pair.text, pair.head, "head")
        check_span(pair.text, pair.tail, "tail")
        if not isinstance(pair.relations, tuple):  # A string would be read as one label per letter.
            raise InvalidRowError(f"`Pair.relations` must be a tuple, got {pair.relations!r}.")
        if pair.id in self._id_locations:
            first_origin, location = self._id_locations[pair.id]
            first_location = location if first_origin == origin else f"{first_origin}, {location}"
            raise InvalidRowError(
                f"the id {quote_text(pair.id)} is a duplicate of {first_location}. "
                "Make the ids unique, or leave them out."
            )

    def _normalize_pair(self, pair: Pair, origin: str, location: str) -> Pair:
        labels = self._normalized_labels.get(pair.relations)
        if labels is None:
            names = []
            for label in map(str.strip, pair.relations):
                if not is_placeholder(name := parse_relation_label(label)[0].lstrip()):
                    names.append(self._normalize_label(label))
                elif name:
                    log.warning(f"{origin}, {location}: {quote_text(name)} is read as no label.")
            labels = self._normalized_labels[pair.relations] = tuple(dict.fromkeys(names))
        if pair.id and labels == pair.relations:
            return pair
        pair_id = pair.id or self._generate_id(pair)
        return Pair(pair_id, pair.text, pair.head, pair.tail, labels, pair.document, pair.offset)

    def _normalize_label(self, label: str) -> str:
        name, is_reversed = parse_relation_label(label)
        name = name.lstrip()
        if is_no_relation_name(name):
            return NO_RELATION
        return format_relation_label(self._spellings.setdefault(name.casefold(), name), is_reversed)

    def _generate_id(self, pair: Pair) -> str:
        pair_id = content_id = compute_content_id(pair)
        while pair_id in self._id_locations:
            self._repeat_counts[content_id] = self._repeat_counts.get(content_id, 1) + 1
            pair_id = f"{content_id}-{self._repeat_counts[content_id]}"
        return pair_id
