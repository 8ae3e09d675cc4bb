"""Parses texts with lists of triples and no offsets, as in NYT, WebNLG and DuIE."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from al_loop.data.pair import Span
from al_loop.formats.readers.links import Link, iter_linked_pairs
from al_loop.formats.readers.mentions import find_occurrences, prefer_disjoint_spans
from al_loop.formats.readers.native import Labels, to_labels
from al_loop.formats.rows import ParsedItem, UnusableAnnotationError
from al_loop.formats.tabular import format_cell
from al_loop.formats.validation import check_text
from al_loop.utils.text import quote_text

TRIPLE_KEYS = ("triple_list", "spo_list", "triples")
_VALUE_KEY = "@value"

_Mention = str | int | float | None


class Triple(Struct):
    subject: _Mention
    predicate: Labels
    object: _Mention | dict[str, Any]
    subject_type: str | None = None
    object_type: str | dict[str, str | None] | None = None


_Triples = list[Triple | tuple[_Mention, Labels, _Mention]] | None


class TripleList(Struct):
    text: str
    triple_list: _Triples = None
    spo_list: _Triples = None
    triples: _Triples = None

    def to_pairs(self) -> Iterator[ParsedItem]:
        check_text(self.text)
        spans: dict[Span, Span] = {}
        links = []
        for entry in self.triple_list or self.spo_list or self.triples or ():
            triple = entry if isinstance(entry, Triple) else Triple(*entry)
            try:
                head, tail = self._locate_mentions(triple)
            except UnusableAnnotationError as error:
                yield error
                continue
            spans |= {head: head, tail: tail}
            links.append(Link(head, tail, to_labels(triple.predicate)))
            for key, value in triple.object.items() if isinstance(triple.object, dict) else ():
                if key != _VALUE_KEY and value:
                    yield UnusableAnnotationError(
                        f"{quote_text(key)} is a third argument of a triple, and a pair has two."
                    )
        yield from iter_linked_pairs(self.text, spans, links)

    def _locate_mentions(self, triple: Triple) -> tuple[Span, Span]:
        """Return the first occurrences, preferring those that do not overlap one another."""
        heads = self._find_spans("head", triple.subject, triple.subject_type)
        tails = self._find_spans("tail", _get_value(triple.object), _get_value(triple.object_type))
        if (heads[0].start, heads[0].end) == (tails[0].start, tails[0].end):
            return heads[0], tails[0]
        tail = prefer_disjoint_spans(tails, heads[0])[0]
        return prefer_disjoint_spans(heads, tail)[0], tail

    def _find_spans(self, role: str, value: _Mention, entity_type: str | None) -> list[Span]:
        mention = format_cell(value).strip()
        if not mention:
            raise UnusableAnnotationError(f"the {role} of a triple is empty.")
        occurrences = find_occurrences(self.text, mention)
        if not occurrences:
            raise UnusableAnnotationError(f"the {role} {quote_text(mention)} is not in the text.")
        return [Span(*bounds, entity_type) for bounds in occurrences]


def _get_value(field: Any) -> Any:
    return field.get(_VALUE_KEY) if isinstance(field, dict) else field
