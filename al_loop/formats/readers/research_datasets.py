"""Parses the research formats with one sentence per row: FewRel, OpenNRE, TACRED and SpERT."""

from collections.abc import Iterable

from msgspec import Struct

from al_loop.data.pair import Pair, Span
from al_loop.formats.readers.links import Link, iter_linked_pairs
from al_loop.formats.readers.native import Labels, Mention, Name, to_labels, to_optional_string
from al_loop.formats.readers.tokens import TokenizedSentence
from al_loop.formats.rows import InvalidRowError, ParsedItem


class FewRelEntity(Struct, array_like=True):
    name: Name
    id: Name
    mentions: list[list[int]]

    def to_span(self, sentence: TokenizedSentence) -> Span:
        token_indices = next(filter(None, self.mentions), None)
        if token_indices is None:
            return Span(0, 0)
        return sentence.get_span(
            min(token_indices), max(token_indices) + 1, None, to_optional_string(self.id)
        )


class FewRel(Struct):
    tokens: list[str]
    h: FewRelEntity
    t: FewRelEntity
    relation: Labels = None

    def to_pairs(self) -> list[Pair]:
        sentence = TokenizedSentence(self.tokens)
        head, tail = self.h.to_span(sentence), self.t.to_span(sentence)
        return [Pair("", sentence.text, head, tail, to_labels(self.relation))]


class OpenNreEntity(Struct):
    pos: tuple[int, int]
    name: str | None = None
    id: Name = None
    type: str | None = None


class OpenNre(Struct):
    h: OpenNreEntity
    t: OpenNreEntity
    token: list[str] | None = None
    text: str | None = None
    id: Name = None
    relation: Labels = None

    def to_pairs(self) -> list[Pair]:
        if self.token is not None:
            sentence = TokenizedSentence(self.token)
            text = sentence.text
            head, tail = (
                sentence.get_span(*entity.pos, entity.type, to_optional_string(entity.id))
                for entity in (self.h, self.t)
            )
        elif self.text is not None:
            text = self.text
            head, tail = (
                Mention(*entity.pos, entity.type, entity.id, entity.name).to_span(text, role)
                for role, entity in (("head", self.h), ("tail", self.t))
            )
        else:
            raise InvalidRowError("it has neither `token` nor `text`.")
        return [Pair(to_optional_string(self.id) or "", text, head, tail, to_labels(self.relation))]


class Tacred(Struct):
    token: list[str]
    subj_start: int
    subj_end: int
    obj_start: int
    obj_end: int
    subj_type: str | None = None
    obj_type: str | None = None
    id: Name = None
    docid: Name = None
    relation: Labels = None

    def to_pairs(self) -> list[Pair]:
        sentence = TokenizedSentence(self.token)
        # TACRED's ends are inclusive.
        head = sentence.get_span(self.subj_start, self.subj_end + 1, self.subj_type)
        tail = sentence.get_span(self.obj_start, self.obj_end + 1, self.obj_type)
        pair_id, labels = to_optional_string(self.id) or "", to_labels(self.relation)
        return [Pair(pair_id, sentence.text, head, tail, labels, to_optional_string(self.docid))]


class SpertEntity(Struct):
    start: int
    end: int
    type: str | None = None


class SpertRelation(Struct):
    head: int
    tail: int
    type: Labels = None


class Spert(Struct):
    tokens: list[str]
    entities: list[SpertEntity]
    relations: list[SpertRelation] | None = None

    def to_pairs(self) -> Iterable[ParsedItem]:
        sentence = TokenizedSentence(self.tokens)
        spans = [
            sentence.get_span(entity.start, entity.end, entity.type) for entity in self.entities
        ]
        links = [Link(link.head, link.tail, to_labels(link.type)) for link in self.relations or ()]
        return iter_linked_pairs(sentence.text, dict(enumerate(spans)), links, is_sentence=True)
