"""Parses DyGIE (SciERC) documents and CrossRE sentences, whose token ranges are inclusive."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain

from msgspec import Struct

from al_loop.data.pair import Pair
from al_loop.formats.readers.links import Link, iter_linked_pairs
from al_loop.formats.readers.native import Labels, Name, to_labels, to_optional_string
from al_loop.formats.readers.tokens import TokenizedSentence
from al_loop.formats.rows import InvalidRowError, ParsedItem


class DygieEntity(Struct, array_like=True):
    first: int
    last: int
    type: str | None = None


class DygieRelation(Struct, array_like=True):
    head_first: int
    head_last: int
    tail_first: int
    tail_last: int
    label: Labels = None


class CrossRe(Struct):
    sentence: list[str]
    doc_key: Name = None
    ner: list[DygieEntity] | None = None
    relations: list[DygieRelation] | None = None

    def to_pairs(self) -> Iterator[ParsedItem]:
        document = to_optional_string(self.doc_key)
        return _iter_pairs(self.sentence, 0, self.ner or [], self.relations or [], document)


class Dygie(Struct):
    sentences: list[list[str]]
    doc_key: Name = None
    ner: list[list[DygieEntity]] | None = None
    relations: list[list[DygieRelation]] | None = None

    def to_pairs(self) -> Iterator[ParsedItem]:
        """Yield each relation or, in a document with none, every two entities of a sentence."""
        count = len(self.sentences)
        if any(lists and len(lists) != count for lists in (self.ner, self.relations)):
            raise InvalidRowError(f"`ner` and `relations` need {count} lists, one per sentence.")
        token_starts = [0, *accumulate(map(len, self.sentences))]
        offsets = [0, *accumulate(len(TokenizedSentence(s).text) + 1 for s in self.sentences)]
        has_relations = any(self.relations or ())
        for index in range(count):
            relations = self.relations[index] if self.relations else []
            if has_relations and not relations:
                continue
            # The text is widened to the sentences that a cross-sentence relation reaches.
            first, stop = index, index + 1
            for relation in relations:
                while first and min(relation.head_first, relation.tail_first) < token_starts[first]:
                    first -= 1
                last_token = max(relation.head_last, relation.tail_last)
                while stop < count and last_token >= token_starts[stop]:
                    stop += 1
            for item in _iter_pairs(
                list(chain(*self.sentences[first:stop])),
                token_starts[first],
                list(chain(*(self.ner or [])[first:stop])),
                relations,
                to_optional_string(self.doc_key),
            ):
                if isinstance(item, Pair):
                    item = replace(item, offset=offsets[first] + (item.offset or 0))  # noqa: PLW2901
                yield item


def _iter_pairs(
    tokens: list[str],
    token_start: int,
    entities: list[DygieEntity],
    relations: list[DygieRelation],
    document: str | None,
) -> Iterator[ParsedItem]:
    """Yield the pairs of `tokens`, the first of which has the index `token_start`."""
    sentence = TokenizedSentence(tokens)
    links = [
        Link((r.head_first, r.head_last), (r.tail_first, r.tail_last), to_labels(r.label))
        for r in relations
    ]
    types = {(entity.first, entity.last): entity.type for entity in entities}
    for r in relations:  # A relation's argument need not be listed in `ner`.
        types.setdefault((r.head_first, r.head_last), None)
        types.setdefault((r.tail_first, r.tail_last), None)
    spans = {
        (first, last): sentence.get_span(first - token_start, last + 1 - token_start, entity_type)
        for (first, last), entity_type in types.items()
    }
    return iter_linked_pairs(sentence.text, spans, links, document, is_sentence=True)
